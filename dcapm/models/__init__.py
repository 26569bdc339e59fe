"""Models: one module here per `source` in `conf/model/`."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pickle import UnpicklingError
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from dcapm.errors import DcapmError, cause
from dcapm.hashing import digest
from dcapm.models.encoders import REVISION, Encoder
from dcapm.objective import Output


@dataclass
class Model:
    network: nn.Module
    encoder: Encoder
    classes: Sequence[str]  # their numbers, if the checkpoint has no names
    head: str = ""  # what its library calls the head; by default all of it is new
    design: Any = None  # what decides the function, besides the layers and their weights
    training: dict[str, Any] = field(default_factory=dict)  # the record of its fine-tuning
    output: Output = "softmax"
    code: str = ""  # for a user's own network: a hash of its source and of all that it imports
    lacking: Sequence[nn.Module] = ()  # layers for which the checkpoint had no weights

    @cached_property
    def fingerprint(self) -> str:
        """Of all that decides the logits for a given file. Read it once the weights are final."""
        layers = [(name, type(m).__name__) for name, m in self.network.named_modules()]
        tensors = (*self.network.parameters(), *self.network.buffers())
        return digest(layers, self.design, REVISION, self.encoder.describe(), *tensors)


# Called with the classes to build a new head for, or None to keep the checkpoint's. A model of
# tables is also told their number of `columns`, and for a user's own the `table` itself.
Builder = Callable[..., Model]


def recolour(network: nn.Module, mix: Tensor) -> None:
    """Have a network of BGR or grey pictures take RGB, as methods, metrics and sheets assume.

    `mix` has a row for each of its channels: the shares of red, green and blue, and a constant.
    A hook, because a wrapper would rename its layers and hide its config.
    """
    network.register_forward_pre_hook(partial(_mixed, mix.float()), with_kwargs=True)


def _mixed(mix: Tensor, network: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
    pictures = args[0] if args else kwargs.pop("pixel_values")
    mix = mix.to(pictures)
    mixed = torch.einsum("kc,nchw->nkhw", mix[:, :3], pictures) + mix[:, 3, None, None]
    return (mixed.contiguous(), *args[1:]), kwargs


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
