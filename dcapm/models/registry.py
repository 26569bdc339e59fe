"""From a model's config to its module."""

from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import Any

from dcapm.errors import DcapmError
from dcapm.features import Kind
from dcapm.models import Builder
from dcapm.options import checked, choices, read_conf


def model_builder(conf: Mapping[str, Any], kind: Kind) -> Builder:
    """Check a model's options, and that it takes this kind of input."""
    if kind not in conf["takes"]:
        fitting = [name for name in choices("model") if kind in read_conf(f"model/{name}")["takes"]]
        raise DcapmError(
            f"model={conf['name']} does not take a {kind}, which is what the dataset holds. "
            f"These models do: {', '.join(fitting)}."
        )
    module = import_module(f"dcapm.models.{conf['source']}")
    options = {k: v for k, v in conf.items() if k not in ("name", "source", "takes", "fine_tune")}
    return partial(module.load, kind, **checked(module.load, options, "model"))
