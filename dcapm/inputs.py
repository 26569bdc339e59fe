"""From a caller's tensors to a checked `Batch`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dcapm.batch import NO_LABEL, Batch, Chance, Context, Setting
from dcapm.classifier import Classifier
from dcapm.errors import DcapmError
from dcapm.features import KINDS, Kind
from dcapm.network.embeddings import OnEmbeddings, parameters, takes
from dcapm.network.wrappers import plainly

Classes = int | Sequence[int] | Tensor | None


class Further(NamedTuple):
    """What a sample may bring besides its input."""

    attention_mask: Tensor | None = None
    special_tokens_mask: Tensor | None = None
    keywords: Mapping[str, Any] = {}  # the model's other inputs, by sample
    fixed: Mapping[str, Any] = {}  # and those that all share
    against: Classes = None

    def of_first(self) -> dict[str, Any]:
        """The model's other inputs for a pass on the first sample."""
        return {**self.fixed, **{name: value[:1] for name, value in self.keywords.items()}}


def kind_of(net: Classifier, inputs: Tensor, attention_mask: Tensor | None) -> Kind:
    if attention_mask is not None or isinstance(net.network, OnEmbeddings):
        return "text"
    return "picture" if inputs.ndim == 4 else "table"


def make_batch(
    net: Classifier,
    inputs: Tensor,
    setting: Setting,
    target: Classes = None,
    reference: Tensor | float | None = None,
    labels: Classes = None,
    further: Further | None = None,
    kind: Kind | None = None,
) -> Batch:
    """A `target` of None is the predicted class."""
    further = further or Further()
    shaped = KINDS[kind or kind_of(net, inputs, further.attention_mask)]
    if inputs.ndim < 2 or not inputs.numel():
        raise DcapmError(
            f"inputs must be a batch, one input per row; its shape is {tuple(inputs.shape)}."
        )
    given = inputs.detach()
    # A tensor made under inference_mode cannot enter a graph.
    inputs = given.to(net.device or given.device, copy=given.is_inference())
    context = _context(net, inputs, further)
    if shaped.padded:
        inputs, context, special = _texts(net, inputs.to(net.home), context, further)
        inputs, special = inputs.to(net.device), special.to(net.device)
        if reference is None and isinstance(net.network, OnEmbeddings):
            neutral = net.network.neutral(context.mask.device).to(inputs)
            reference = inputs.where(special[..., None], neutral)
    if not inputs.is_floating_point():
        raise DcapmError(f"inputs must be floating-point numbers, not {inputs.dtype}.")
    inputs = inputs.to(torch.promote_types(inputs.dtype, torch.float32))
    features = getattr(net.network, "FEATURES", shaped)(tuple(inputs.shape[1:]))
    present = removable = inputs.new_ones((), dtype=torch.bool).expand(len(inputs), features.count)
    if shaped.padded:
        present = context.mask.to(inputs.device)
        removable = present & ~special
    channels = {len(setting.normalisation.mean), len(setting.normalisation.std)}
    if shaped.spatial and not channels <= {1, features.colours}:
        raise DcapmError(f"normalisation needs a mean and a std for {features.colours} channels.")
    needed = shaped.padded or context.arguments or context.against is not None

    if target is None:
        target = net.logits(inputs, context if needed else None).argmax(1)

    def content(row: int) -> Tensor:  # as given, because the runner's are still on the CPU
        return inputs[row][present[row]] if shaped.padded else given[row]

    return Batch(
        inputs=inputs,
        reference=_reference(reference, inputs),
        target=_classes(net, "target", target, inputs, 0),
        label=_classes(net, "labels", NO_LABEL if labels is None else labels, inputs, NO_LABEL),
        present=present,
        removable=removable,
        chances=[Chance(setting.seed, partial(content, row)) for row in range(len(inputs))],
        index=list(range(len(inputs))),
        features=features,
        setting=setting,
        context=context if needed else None,
    )


def with_filler(batch: Batch, filler: Any, redrawn: Any) -> Batch:
    """With a caller's mask of known dummies, and inputs in which those are drawn again."""
    if filler is None:
        if redrawn is not None:
            raise DcapmError("redrawn= needs filler=, the mask of the features that were redrawn.")
        return batch
    inputs, features = batch.inputs, batch.features
    mask, shape = torch.as_tensor(filler, device=inputs.device), (len(batch), *features.map_shape)
    if features.spatial and mask.ndim == len(features.shape):
        mask = mask[:, None]
    if not ((mask == 0) | (mask == 1)).all():
        raise DcapmError("filler must be true on the dummies and false elsewhere.")
    try:
        mask = mask.bool().expand(shape).flatten(1)
    except RuntimeError:
        raise DcapmError(
            f"filler needs one value per feature, as in shape {shape}, not {tuple(mask.shape)}."
        ) from None
    if redrawn is not None:
        if not isinstance(redrawn, Tensor) or redrawn.shape != inputs.shape:
            raise DcapmError(f"redrawn must be a tensor like inputs, {tuple(inputs.shape)}.")
        # Only the filler is taken, so that nothing else can differ between the two.
        redrawn = torch.where(features.spread(mask), redrawn.detach().to(inputs), inputs)
    return batch.replace(filler=mask, redrawn=redrawn)


def _context(net: Classifier, inputs: Tensor, further: Further) -> Context:
    home = net.home or inputs.device

    def moved(values: Mapping[str, Any]) -> dict[str, Any]:
        tensors = {name: v for name, v in values.items() if isinstance(v, Tensor)}
        floats = {name: net.dtype for name, v in tensors.items() if v.is_floating_point()}
        return {**values} | {
            name: v.detach().to(home, floats.get(name), copy=True) for name, v in tensors.items()
        }

    against = further.against
    against = None if against is None else _classes(net, "against", against, inputs, 0).to(home)
    nothing = torch.ones(len(inputs), 0, dtype=torch.bool, device=home)
    return Context(nothing, None, moved(further.keywords), moved(further.fixed), against)


def _texts(
    net: Classifier, inputs: Tensor, context: Context, further: Further
) -> tuple[Tensor, Context, Tensor]:
    """Their embeddings, what else the model is called with, and where the special tokens are."""
    network: Any = net.network
    attention, special = further[:2]
    ids = None if inputs.is_floating_point() else inputs
    if inputs.ndim != (3 if ids is None else 2):
        raise DcapmError("Texts must be token ids (N, T) or embeddings (N, T, D).")
    shape = inputs.shape[:2]
    for name, mask in (("attention_mask", attention), ("special_tokens_mask", special)):
        if mask is not None and mask.shape != shape:
            raise DcapmError(f"{name} must have shape {tuple(shape)}, not {tuple(mask.shape)}.")
    present = (torch.ones(shape) if attention is None else attention).to(inputs.device) != 0
    if not present.any(1).all():
        raise DcapmError("attention_mask leaves a text with no token.")
    context, on_ids = context.replace(mask=present, ids=ids), isinstance(network, OnEmbeddings)
    named = parameters(network.model) if on_ids and not (network.alone or present.all()) else {}
    masks = [name for name in named if "mask" in name]
    if masks and not {"attention_mask", *context.arguments} & {*masks}:
        raise DcapmError(
            f"The model takes no attention_mask, so it would read the padding. Give it its own "
            f'mask as well: model_kwargs={{"{masks[0]}": ...}}.'
        )
    if attention is not None and on_ids and takes(network.model, "attention_mask"):
        context.keywords["attention_mask"] = attention.to(inputs.device, copy=True)
    if ids is not None:
        with torch.no_grad(), plainly():
            inputs = network.embedded(context) if on_ids else network.get_input_embeddings()(ids)
        inputs = inputs.to(torch.promote_types(inputs.dtype, torch.float32))
    if special is None:
        special = network.special(context, inputs) if on_ids else ~present
    return inputs, context, special.to(inputs.device) != 0


def _reference(reference: Tensor | float | None, inputs: Tensor) -> Tensor:
    values = torch.as_tensor(0 if reference is None else reference, dtype=inputs.dtype)
    if not values.isfinite().all():
        raise DcapmError("reference holds NaN or infinite values.")
    try:
        return values.detach().to(inputs.device).expand_as(inputs)
    except RuntimeError:
        raise DcapmError(
            f"A reference of shape {tuple(values.shape)} does not broadcast to inputs of shape "
            f"{tuple(inputs.shape)}."
        ) from None


def _classes(net: Classifier, name: str, given: Any, inputs: Tensor, lowest: int) -> Tensor:
    count = len(inputs)
    try:
        values = torch.as_tensor(given, device=inputs.device)
    except (TypeError, ValueError, RuntimeError):
        values = None
    if values is None or values.is_floating_point() or values.shape not in ((), (count,)):
        raise DcapmError(f"{name} must be one class, or {count}: one for each input.")
    if values.min() < lowest:
        raise DcapmError(f"{name} holds {int(values.min())}, but classes are counted from 0.")
    net.expect_class(name, int(values.max()))
    return values.long().expand(count).clone()
