"""From a dataset's config to its module."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from dcapm.data import Dataset
from dcapm.features import Kind
from dcapm.files import cache_dir
from dcapm.options import checked


def dataset_loader(conf: Mapping[str, Any], data_dir: str | None) -> Callable[[], Dataset]:
    """Check a dataset's options. Returns the call that opens it."""
    module = _module(conf)
    options = {key: v for key, v in conf.items() if key not in ("name", "source", "training")}
    root = Path(data_dir).expanduser() if data_dir else cache_dir() / "data"
    return partial(module.load, root, **checked(module.load, options, "dataset"))


def dataset_kind(conf: Mapping[str, Any]) -> Kind:
    kind: Kind = _module(conf).KIND
    return kind


def has_filler(conf: Mapping[str, Any]) -> bool:
    """Whether the dataset's items are `planted`, known without opening it."""
    return getattr(_module(conf), "HAS_FILLER", False)


def _module(conf: Mapping[str, Any]) -> ModuleType:
    return import_module(f"dcapm.data.{conf.get('source', conf['name'])}")
