"""The code, libraries and hardware behind a result."""

import platform
from functools import cache
from importlib import metadata
from typing import Any

import torch

from dcapm.hashing import digest
from dcapm.network.devices import hardware
from dcapm.options import CONF, PACKAGE
from dcapm.version import __version__

LIBRARIES: tuple[str, ...] = (
    "torch",
    "torchvision",
    "timm",
    "transformers",
    "captum",
    "pillow",
    "numpy",
)
LIBRARIES += ("pandas", "pyarrow", "scipy", "scikit-learn")


def code_hash() -> str:
    """The same in a checkout and in its wheel, which holds `conf` and `experiments` inside."""
    roots = (PACKAGE, CONF, CONF.with_name("experiments"))
    files = {
        path.relative_to(root if root == PACKAGE else root.parent).as_posix(): path
        for root in roots
        for path in (*root.rglob("*.py"), *root.rglob("*.yaml"))
    }
    return digest({name: path.read_text("utf-8") for name, path in files.items()})[:12]


@cache
def environment(device: torch.device) -> dict[str, Any]:
    installed = {name: next(iter(metadata.distributions(name=name)), None) for name in LIBRARIES}
    record = {
        "dcapm": __version__,
        "code": code_hash(),
        "python": platform.python_version(),
        "libraries": {name: found.version for name, found in installed.items() if found},
        "platform": platform.platform(),
        "hardware": hardware(device),
    }
    if device.type == "cuda":
        backends = torch.backends
        tf32 = {"matmul": backends.cuda.matmul.allow_tf32, "conv": backends.cudnn.allow_tf32}
        return record | {"tf32": tf32}
    return record
