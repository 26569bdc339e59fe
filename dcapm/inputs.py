"""From a caller's tensors to a checked `Batch`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dcapm.batch import NO_LABEL, Batch, Chance, Setting
from dcapm.classifier import Classifier
from dcapm.errors import DcapmError
from dcapm.features import KINDS, Kind
from dcapm.network.embeddings import OnEmbeddings

Classes = int | Sequence[int] | Tensor | None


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
    attention_mask: Tensor | None = None,
    special_tokens_mask: Tensor | None = None,
) -> Batch:
    """A `target` of None is the predicted class."""
    kind = KINDS[kind_of(net, inputs, attention_mask)]
    given, inputs = inputs.detach(), _floats(net, inputs, kind.padded)
    features = kind(tuple(inputs.shape[1:]))
    every = inputs.new_ones((), dtype=torch.bool).expand(len(inputs), features.count)
    present, removable = features.roles(every, attention_mask, special_tokens_mask)
    channels = {len(setting.normalisation.mean), len(setting.normalisation.std)}
    if kind.spatial and not channels <= {1, features.colours}:
        raise DcapmError(f"normalisation needs a mean and a std for {features.colours} channels.")

    if target is None:
        target = net.logits(inputs, present if kind.padded else None).argmax(1)

    def content(row: int) -> Tensor:  # as given, because the runner's are still on the CPU
        return inputs[row][present[row]] if kind.padded else given[row]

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
    )


def with_filler(batch: Batch, filler: Any, redrawn: Any) -> Batch:
    """With a caller's mask of known dummies, and inputs in which those are drawn again."""
    if filler is None:
        if redrawn is not None:
            raise DcapmError("redrawn= needs filler=, the mask of the features that were redrawn.")
        return batch
    inputs, features = batch.inputs, batch.features
    mask, shape = torch.as_tensor(filler, device=inputs.device), (len(batch), *features.map_shape)
    if features.spatial and mask.ndim == 3:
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


def _floats(net: Classifier, inputs: Tensor, may_be_ids: bool) -> Tensor:
    if inputs.ndim < 2 or not inputs.numel():
        raise DcapmError(
            f"inputs must be a batch, one input per row; its shape is {tuple(inputs.shape)}."
        )
    inputs = inputs.detach().to(net.device or inputs.device)
    if may_be_ids and inputs.ndim == 2 and not inputs.is_floating_point():
        inputs = net.embedded(inputs)
    if inputs.dtype not in (torch.float32, torch.float64):
        raise DcapmError(f"inputs must be float32 or float64, not {inputs.dtype}.")
    # A tensor made under inference_mode cannot enter a graph.
    return inputs.clone() if inputs.is_inference() else inputs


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
        raise DcapmError(f"{name} must be one class number, or {count}: one for each input.")
    if values.min() < lowest:
        raise DcapmError(f"{name} holds {int(values.min())}, but classes are counted from 0.")
    net.expect_class(name, int(values.max()))
    return values.long().expand(count).clone()
