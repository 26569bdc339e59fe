"""Running code that is not ours, such as a user's function or Captum, on equal terms."""

import inspect
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dcapm.batch import Batch
from dcapm.classifier import Classifier
from dcapm.errors import DcapmError
from dcapm.network.embeddings import OnEmbeddings
from dcapm.network.hooks import lent
from dcapm.network.wrappers import ChannelsLast, plainly
from dcapm.sources import imported, name_of, open_parameters

_sample: ContextVar[Batch] = ContextVar("sample")  # the one that `alone` is at, with its padding


class Logits(nn.Module):
    """The classifier as a module that takes inputs without padding and returns a tensor."""

    def __init__(self, net: Classifier, batch: Batch) -> None:
        super().__init__()
        self.net, self.network, self.plain = net, net.network, batch.context is None

    def forward(self, inputs: Tensor) -> Tensor:
        if self.plain:
            return self.net.plain_logits(inputs, None)
        sample = _sample.get()[[0] * len(inputs)]
        if sample.features.padded:  # the model gets the padding back, as it may count
            inputs = sample.inputs.to(inputs).masked_scatter(sample.present[..., None], inputs)
        return self.net.plain_logits(inputs, sample.context)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:  # a layer, by the name that it has in the user's network
            return getattr(_inner(super().__getattr__("network")), name)

    def named_modules(self, *arguments: Any, **options: Any) -> Any:
        return _inner(self.network).named_modules(*arguments, **options)


def _inner(network: Any) -> Any:
    return network.model if isinstance(network, OnEmbeddings | ChannelsLast) else network


@contextmanager
def users(
    function: Any, setting: str, net: Classifier, batch: Batch, options: Mapping[str, Any]
) -> Iterator[Callable[..., Any]]:
    """`call(sample, *maps)` for `function(model, inputs, *maps, target, **options)`."""
    function = imported(function, setting)
    signature, unset = inspect.signature(function), open_parameters(function)
    if setting == "method.function" and "power" in unset:
        raise DcapmError("The option `power` raises any method's map. Rename your function's.")
    net.score(batch[:1])  # checks the model, and finds out whether it needs a wrapper
    model = net.network if net.bare else Logits(net, batch).eval()

    def call(sample: Batch, *maps: Tensor) -> Any:
        offered = {"reference": sample.reference, "seed": sample.setting.seed}
        keywords = {k: v for k, v in offered.items() if k in unset} | dict(options)
        arguments = (model, sample.inputs, *maps, sample.target)
        try:
            signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise DcapmError(
                f"{name_of(function)}{signature} cannot be called as (model, inputs, "
                f"{'maps, ' * len(maps)}target, **options): {error}."
            ) from None
        return function(*arguments, **keywords)

    with lent(net.network, function), plainly():
        yield call


def alone(batch: Batch, work: Callable[[Batch, int], Any]) -> list[Any]:
    """`work(sample, row)` on a copy of each sample, without its padding and with gradients on.

    Other code draws from the global generators and may scale over its batch. One sample at a time,
    seeded by its content, no result depends on the batch.
    """
    found = []
    for row, sample in enumerate(batch.split(1)):
        real, outer = batch.features.real(batch.present[row]), _sample.set(sample)
        fields = ("inputs", "reference", "present", "removable")
        sample = sample.replace(**{n: getattr(sample, n)[:, real].clone() for n in fields})
        features = type(batch.features)(tuple(sample.inputs.shape[1:]))
        with _seeded(batch.chances[row].seed, batch.inputs.device), torch.enable_grad():
            found.append(work(sample.replace(features=features, target=sample.target.clone()), row))
        _sample.reset(outer)
    return found


def mapped_alone(batch: Batch, work: Callable[[Batch], Tensor]) -> Tensor:
    """The maps of `alone`, with their padding back."""
    parts = alone(batch, lambda sample, _: work(sample).detach())
    whole = parts[0][0].numel() > int(batch.present[0].sum())  # a value for each channel
    shape = batch.features.shape if whole else batch.features.map_shape
    found = parts[0].new_zeros(len(batch), *shape)
    for row, part in enumerate(parts):
        found[row, batch.features.real(batch.present[row])] = part[0]
    return found


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.default_generator.manual_seed(seed)
            if device.type == "cuda":
                torch.cuda.default_generators[device.index].manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed % 2**32)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
