"""The code, libraries and hardware behind a result."""

import platform
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

import dcapm
from dcapm.hashing import digest

LIBRARIES = ("torch", "torchvision", "timm", "transformers", "pillow", "numpy", "pandas", "pyarrow")


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    features = torch.backends.cpu.get_cpu_capability()
    return f"{platform.machine()} CPU ({features}), {torch.get_num_threads()} threads"


@cache
def environment(device: torch.device) -> dict[str, Any]:
    sources = sorted(Path(dcapm.__file__).parent.rglob("*.py"))
    installed = {name: next(iter(metadata.distributions(name=name)), None) for name in LIBRARIES}
    record = {
        "dcapm": dcapm.__version__,
        "code": digest(*(path.read_bytes() for path in sources))[:12],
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
