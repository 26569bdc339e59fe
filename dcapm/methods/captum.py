"""Any input or layer attribution method of Captum, so that it is scored like ours."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier
from dcapm.errors import DcapmError, cause, out_of_memory, unknown
from dcapm.features import SPATIAL
from dcapm.network.geometry import Geometry
from dcapm.network.grid import Grid
from dcapm.network.layers import layer_named, replacing
from dcapm.options import Range
from dcapm.outside import Logits, mapped_alone

REVISION = 2
UNCHANGED_ON = {  # all their layers with positions are (N, C, h, w)
    "timm/resnet18.tv_in1k": 1,
    "timm/resnet50.tv_in1k": 1,
    "timm/vgg16.tv_in1k": 1,
    "timm/inception_v3.tv_in1k": 1,
}
ONLY_FOR = {"cells": SPATIAL}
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

    if pool and batch.features.padded:
        raise DcapmError("method.pool does not apply to a text: texts have different lengths.")
    score = net.score(batch)  # first, as it checks the model
    kind, model = _explainer(attributor, layer), Logits(net, batch)
    module = None if layer is None else layer_named(net.network, layer, f"Captum's {attributor}")
    grid, turned = None, nullcontext[Any]()
    if module is not None and batch.features.spatial:
        before = bool(arguments.get("attribute_to_layer_input"))
        grid, upright = _layout(net, batch, module, before)
        if grid is None:
            raise DcapmError(
                f"A map of {layer!r} does not fit an input: the layer cannot be traced to one grid "
                "on the picture. Name a layer that keeps the input's positions."
            )
        if not upright:
            module, turned = _stand_in(module, grid, before)
    explainer = kind(model) if module is None else kind(model, module)
    if isinstance(explainer, GradientAttribution):
        net.gradient(batch[:1], batch.inputs[:1])  # says so if the model has none
    takes = inspect.signature(explainer.attribute).parameters
    explainer = NoiseTunnel(explainer) if noise_tunnel else explainer
    # YAML has no tuples, and Captum takes no lists for shapes.
    given = {name: tuple(v) if isinstance(v, list) else v for name, v in arguments.items()}

    def explained(sample: Batch) -> Tensor:
        inputs = sample.inputs.requires_grad_()
        offered = {
            "target": int(sample.target),
            "baselines": batch.setting.pool if pool else sample.reference,
            "feature_mask": sample.features.groups(cells)[None].to(inputs.device),
        }
        keywords = {name: value for name, value in offered.items() if name in takes} | given
        try:
            found = explainer.attribute(inputs, **keywords).detach()
        except (AssertionError, AttributeError, TypeError, RuntimeError) as error:
            if out_of_memory(error):
                raise
            raise DcapmError(
                f"Captum's {attributor} failed ({cause(error)}). If its `attribute` lacks an "
                "argument, add +method.arguments.<name>=..., or in Python arguments={...}."
            ) from error
        if "feature_mask" in takes:  # Captum repeats a column's value in slots that we then add up
            found = found / (found.numel() // sample.features.reported(found).numel())
        return _like(found, inputs, grid, attributor).to(inputs)

    with turned:
        return maps(mapped_alone(batch, explained), score)


def _explainer(attributor: str, layer: str | None) -> Any:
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
    elif layer is None:
        raise DcapmError(f"Captum's {attributor} needs a layer: add method.layer=<its name>.")
    return classes[attributor]


def _layout(
    net: Classifier, batch: Batch, layer: nn.Module, before: bool
) -> tuple[Grid | None, bool]:
    """The layer's grid, and whether it is (N, C, h, w) as it stands."""

    def watch(report: Callable[[Tensor], None]) -> AbstractContextManager[None]:
        def keep(values: Tensor) -> Tensor:
            report(values)
            return values

        return replacing(layer, keep, before)

    geometry = Geometry(net, batch, ("captum", layer, before), watch)
    with torch.enable_grad(), geometry.watching(lambda _: None):
        net.plain_logits(batch.inputs[:1].detach().requires_grad_(), batch.context_of([0]))
    if not geometry.reported:
        return None, False
    return geometry.grid(-1, 2), geometry.upright(-1)  # two, as Captum stacks its path's points


def _stand_in(layer: nn.Module, grid: Grid, before: bool) -> tuple[nn.Module, Any]:
    """A layer through which the values pass as (N, C, h, w), which Captum takes for granted."""
    shown = nn.Identity()
    return shown, replacing(layer, lambda v: grid.written(v, shown(grid.read(v))), before)


def _like(found: Tensor, inputs: Tensor, grid: Grid | None, attributor: str) -> Tensor:
    """A layer's map is summed over channels, resized, and shared among the input's channels."""
    if found.shape == inputs.shape:
        return found
    if grid and found.ndim == inputs.ndim:
        summed = found.sum(1, keepdim=True) / inputs.shape[1]
        return grid.enlarged(summed, inputs.shape[2:]).expand_as(inputs)
    raise DcapmError(
        f"Captum's {attributor} gave a map of shape {tuple(found.shape)}, which does not fit an "
        f"input of shape {tuple(inputs.shape)}. Name a layer that keeps the input's positions."
    )
