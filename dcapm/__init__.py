"""DCAPM, its baselines and the metrics that compare them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dcapm.errors import DcapmError

if TYPE_CHECKING:
    from dcapm.api import evaluate, explain
    from dcapm.result import Result
    from dcapm.store import load_attribution, load_results

__version__ = "0.1.0"
__all__ = ["DcapmError", "Result", "evaluate", "explain", "load_attribution", "load_results"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `dcapm --help` does not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module 'dcapm' has no attribute {name!r}")
    module = "dcapm.store" if name.startswith("load_") else "dcapm.api"
    return getattr(import_module(module), name)
