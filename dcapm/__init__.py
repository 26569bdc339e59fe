"""DCAPM, its baselines and the metrics that compare them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dcapm.errors import DcapmError as DcapmError
from dcapm.version import __version__ as __version__

if TYPE_CHECKING:
    from dcapm.api import evaluate as evaluate
    from dcapm.api import explain as explain
    from dcapm.comparison import compare as compare
    from dcapm.result import Result as Result
    from dcapm.store.maps import load_attribution as load_attribution
    from dcapm.study.stored import load_results as load_results

_HOMES = {"explain": "api", "evaluate": "api", "compare": "comparison", "Result": "result"}
_HOMES |= {"load_attribution": "store.maps", "load_results": "study.stored"}
__all__ = ["DcapmError", *_HOMES]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `dcapm --help` does not wait for torch.
    if name not in _HOMES:
        raise AttributeError(f"module 'dcapm' has no attribute {name!r}")
    return getattr(import_module(f"dcapm.{_HOMES[name]}"), name)
