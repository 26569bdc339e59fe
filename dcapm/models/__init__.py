"""Models: one module here per `source` in `conf/model/`."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib import import_module
from pickle import UnpicklingError
from typing import Any
from unittest import mock

from torch import nn

from dcapm.errors import DcapmError, cause
from dcapm.features import Kind
from dcapm.hashing import digest
from dcapm.models import encoders
from dcapm.options import checked, choices, read_conf


@dataclass
class Model:
    network: nn.Module
    encoder: encoders.Encoder
    classes: Sequence[str]  # their numbers, if the checkpoint has no names
    head: str = ""  # the submodule that is new when the model is built for fine-tuning
    design: Any = None  # what decides the function, besides the layers and their weights
    training: dict[str, Any] = field(default_factory=dict)  # the record of its fine-tuning

    @cached_property
    def fingerprint(self) -> str:
        """Of all that decides the logits for a given file. Read it once the weights are final."""
        layers = [(name, type(m).__name__) for name, m in self.network.named_modules()]
        tensors = (*self.network.parameters(), *self.network.buffers())
        return digest(layers, self.design, encoders.REVISION, self.encoder.describe(), *tensors)


# Called with the classes to build a new head for, or None to keep the checkpoint's. A model of
# tables is also told their number of `columns`.
Builder = Callable[..., Model]


def model_builder(conf: Mapping[str, Any], kind: Kind) -> Builder:
    """Check a model's options, and that it takes this kind of input."""
    if kind not in conf["takes"]:
        fitting = [name for name in choices("model") if kind in read_conf(f"model/{name}")["takes"]]
        raise DcapmError(
            f"model={conf['name']} does not take a {kind}, which is what the dataset holds. "
            f"These models do: {', '.join(fitting)}."
        )
    module = import_module(f"{__name__}.{conf['source']}")
    options = {k: v for k, v in conf.items() if k not in ("name", "source", "takes", "fine_tune")}
    return partial(module.load, kind, **checked(module.load, options, "model"))


@contextmanager
def loading(checkpoint: str, remedy: str = "") -> Iterator[None]:
    try:
        # Some releases of timm would unpickle anything in a folder's or a repository's .bin file.
        with mock.patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"):
            yield
    except DcapmError:
        raise
    except Exception as error:  # the hub client and each library have their own families of errors
        if any(isinstance(each, UnpicklingError) for each in (error, error.__cause__)):
            raise DcapmError(
                f"The weights of {checkpoint!r} are damaged or hold pickled objects, which are "
                "never run. Use a checkpoint with a model.safetensors."
            ) from error
        raise DcapmError(
            f"Could not load {checkpoint!r} ({cause(error)}). Check the name and your access to "
            f"huggingface.co, or give a local folder as model.checkpoint.{remedy}"
        ) from error
