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


def known_of(conf: Mapping[str, Any]) -> tuple[str, ...]:
    """Which of the things that a metric `NEEDS` its items have, known without opening it."""
    filler, region = (getattr(_module(conf), fact, False) for fact in ("HAS_FILLER", "HAS_REGION"))
    return ("filler", "redrawn") * filler + ("region",) * region


def _module(conf: Mapping[str, Any]) -> ModuleType:
    return import_module(f"dcapm.data.{conf.get('source', conf['name'])}")
