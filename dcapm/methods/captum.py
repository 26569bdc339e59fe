"""Any input or layer attribution method of Captum, so that it is scored like ours."""

import inspect
from collections.abc import Mapping
from typing import Annotated, Any

from torch import Tensor
from torch.nn import functional

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier
from dcapm.errors import DcapmError, cause, out_of_memory, suggestion, unknown
from dcapm.options import Range
from dcapm.outside import Logits, mapped_alone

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

    if pool and batch.features.padded:
        raise DcapmError("method.pool does not apply to a text: texts have different lengths.")
    score = net.score(batch)  # first, as it checks the model
    explainer = _explainer(Logits(net, batch), attributor, layer)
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
        return _like(found, inputs, attributor).to(inputs)

    return maps(mapped_alone(batch, explained), score)


def _explainer(model: Logits, attributor: str, layer: str | None) -> Any:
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
