"""Any input or layer attribution method of Captum, so that it is scored like ours."""

import inspect
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier
from dcapm.errors import DcapmError, cause, suggestion, unknown
from dcapm.options import Range

REVISION = 1
ONE_PASS = True  # Captum hooks the plain network, and has no use for a faster copy
# Base classes, a wrapper that has its own option, and methods that swap values between samples.
NOT_OFFERED = ("Attribution", "LimeBase", "NoiseTunnel", "FeaturePermutation")


def needs_pool(options: Mapping[str, Any]) -> bool:
    return bool(options["pool"])


def attribute(
    net: Classifier,
    batch: Batch,
    *,
    attributor: str,
    arguments: dict[str, Any],
    layer: str | None,
    noise_tunnel: bool,
    pool: bool,
    cells: Annotated[int, Range(1, 1024)],
) -> Maps:
    from captum.attr import GradientAttribution, NoiseTunnel

    if pool and batch.features.kind == "text":
        raise DcapmError("method.pool does not apply to a text: texts have different lengths.")
    score = net.score(batch)  # first, as it checks the model
    explainer = _explainer(_Logits(net, batch.features.kind == "text"), attributor, layer)
    if isinstance(explainer, GradientAttribution):
        net.gradient(batch[:1], batch.inputs[:1])  # says so if the model has none
    takes = inspect.signature(explainer.attribute).parameters
    explainer = NoiseTunnel(explainer) if noise_tunnel else explainer
    # YAML has no tuples, and Captum takes no lists for shapes.
    given = {name: tuple(v) if isinstance(v, list) else v for name, v in arguments.items()}
    found = torch.zeros_like(batch.inputs)
    # One sample at a time and without padding, so that none depends on its batch.
    for row in range(len(batch)):
        real = slice(None) if batch.attention_mask is None else batch.attention_mask[row]
        inputs = batch.inputs[row, real][None].clone().requires_grad_()
        offered = {
            "target": int(batch.target[row]),
            "baselines": batch.setting.pool if pool else batch.reference[row, real][None],
            "feature_mask": _groups(batch, inputs, cells),
        }
        keywords = {name: value for name, value in offered.items() if name in takes} | given
        try:
            with _seeded(batch.chances[row].seed, inputs.device), torch.enable_grad():
                own = explainer.attribute(inputs, **keywords).detach()
        except (AssertionError, AttributeError, TypeError, RuntimeError) as error:
            raise DcapmError(
                f"Captum's {attributor} failed ({cause(error)}). If its `attribute` lacks an "
                "argument, add +method.arguments.<name>=..., or in Python arguments={...}."
            ) from error
        found[row, real] = _like(own, inputs, attributor)[0].to(found)
    return maps(found, score)


class _Logits(nn.Module):
    """The classifier as Captum calls it. The network is a submodule, for Captum's hooks."""

    def __init__(self, net: Classifier, text: bool) -> None:
        super().__init__()
        self.net, self.network, self.text = net, net.network, text

    def forward(self, inputs: Tensor) -> Tensor:
        mask = inputs.new_ones(inputs.shape[:2], dtype=torch.bool) if self.text else None
        return self.net.plain_logits(inputs, mask)


def _explainer(model: _Logits, attributor: str, layer: str | None) -> Any:
    import captum.attr

    classes = {
        name: value
        for name, value in vars(captum.attr).items()
        if isinstance(value, type)
        and issubclass(value, captum.attr.Attribution)
        and not issubclass(value, captum.attr.NeuronAttribution)
        and not name.endswith(NOT_OFFERED)
    }
    if attributor not in classes:
        raise unknown("method.attributor", attributor, sorted(classes))
    if "layer" not in inspect.signature(classes[attributor]).parameters:
        if layer is not None:
            raise DcapmError(f"Captum's {attributor} takes no layer: drop method.layer.")
        return classes[attributor](model)
    if layer is None:
        raise DcapmError(f"Captum's {attributor} needs a layer: add method.layer=<its name>.")
    named = dict(model.network.named_modules())
    if layer not in named:
        raise DcapmError(f"method.layer: the model has no {layer!r}.{suggestion(layer, named)}")
    return classes[attributor](model, named[layer])


def _groups(batch: Batch, inputs: Tensor, cells: int) -> Tensor:
    """What perturbation methods remove at once: a picture's cell, a token, a table's element."""
    if batch.features.kind == "picture":
        down, across = (min(cells, side) for side in inputs.shape[2:])
        numbers = torch.arange(down * across, device=inputs.device).view(1, 1, down, across)
        return functional.interpolate(numbers.double(), inputs.shape[2:]).long()
    shape = (*inputs.shape[:2], 1) if batch.features.kind == "text" else inputs.shape
    return torch.arange(torch.Size(shape).numel(), device=inputs.device).view(shape)


def _like(found: Tensor, inputs: Tensor, attributor: str) -> Tensor:
    """A layer's map is summed over channels, resized, and shared among the input's channels."""
    if found.shape == inputs.shape:
        return found
    if found.ndim == inputs.ndim == 4:
        summed = found.sum(1, keepdim=True) / inputs.shape[1]
        return functional.interpolate(summed, inputs.shape[2:], mode="bilinear").expand_as(inputs)
    raise DcapmError(
        f"Captum's {attributor} gave a map of shape {tuple(found.shape)}, which does not fit an "
        f"input of shape {tuple(inputs.shape)}. Name a layer that keeps the input's positions."
    )


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Captum draws from the global generators: seed them, and put them back afterwards."""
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
