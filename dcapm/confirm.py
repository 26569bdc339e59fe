"""What is inferred about a caller's model and inputs, confirmed by measuring."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from dcapm.batch import Batch
from dcapm.classifier import Classifier
from dcapm.errors import DcapmError, cause, out_of_memory
from dcapm.features import KINDS, Kind, Pixels, Signal, Volume
from dcapm.inputs import Further, kind_of
from dcapm.network.hooks import watching
from dcapm.network.layers import CONVOLUTIONS
from dcapm.network.wrappers import plainly
from dcapm.objective import agree

COLOURS = (1, 3, 4)


def check_separate(net: Classifier, batch: Batch) -> None:
    """Passes hold other rows than the caller's batch, so a row's place must not matter."""
    pair = batch[[0, len(batch) - 1]]
    pair.inputs = torch.stack([pair.inputs[0], (pair.inputs[1] + pair.reference[1]) / 2])
    problem = (
        "An input's output depends on the other inputs of its batch. The target function must "
        "treat every row alike, and a tensor in model_kwargs that all inputs share must not have "
        f"{len(batch)} rows: give it a first axis of length 1."
    )
    try:
        parts = [pair, pair[[1, 0, 1]], pair[:1]]
        both, turned, alone = (net.logits(part.inputs, part.context) for part in parts)
    except (RuntimeError, IndexError) as error:
        if out_of_memory(error):
            raise
        raise DcapmError(
            f"The model failed on a part of the batch ({cause(error)}). {problem}"
        ) from error
    if not agree(both[[1, 0, 1, 0]], torch.cat([turned, alone]), net.coarse):
        raise DcapmError(problem)


def first_pass(network: nn.Module, given: Tensor, further: Further) -> torch.Size | None:
    """The shape that the model's first convolution over as many axes sees of one input."""
    like = next((weight for weight in network.parameters() if weight.is_floating_point()), given)
    more = further.of_first()
    for name, value in more.items():
        if isinstance(value, Tensor):
            more[name] = value.to(like if value.is_floating_point() else like.device)
    seen: list[torch.Size] = []
    layers = [m for m in network.modules() if isinstance(m, CONVOLUTIONS[given.ndim - 3])]
    if layers or given.ndim == Pixels.axes:
        with watching(layers, before=lambda _, args: seen.append(args[0].shape)), plainly():
            network(given[:1].detach().to(like, copy=True), **more)
    return seen[0] if seen else None


def is_channels_last(given: Tensor, first: Callable[[], torch.Size | None]) -> bool:
    """By the shape, if the model's first convolution does not take the pictures as they are."""
    if given.ndim != 4 or given.shape[3] not in COLOURS or given.shape[1] in COLOURS:
        return False
    try:
        seen = first() if len(given) else None
    except (RuntimeError, ValueError, AssertionError) as error:
        if out_of_memory(error):
            raise
        raise DcapmError(
            f"These pictures, {tuple(given.shape)}, seem to have their channels last, and the "
            f"model does not take them ({cause(error)}). Pass inputs.permute(0, 3, 1, 2)."
        ) from error
    if seen is None:  # then the shape must leave no doubt
        return min(given.shape[1:3]) > max(COLOURS)
    return seen[1] != given.shape[1]


def settled_kind(
    net: Classifier, given: Tensor, extras: dict[str, Any], told: Kind | None, first: Any
) -> Kind:
    """A signal or a volume is what a convolution of its own takes with the same channels."""
    shaped = found = KINDS[kind_of(net, given, extras["attention_mask"])]
    if told:
        shaped = KINDS[told]
    elif not found.padded and given.is_floating_point() and given.numel():
        for each in (each for each in (Signal, Volume) if each.axes == given.ndim):
            with suppress(RuntimeError, ValueError):  # the first real pass says why
                shaped = each if (first() or ())[:2] == (1, given.shape[1]) else shaped
    if shaped.axes not in (0, given.ndim) or (found.padded and not shaped.padded):
        wanted = (
            "no attention_mask or text model"
            if found.padded
            else f"{shaped.axes} dimensions, batch and channels first"
        )
        raise DcapmError(f"A {told} has {wanted}. The inputs' shape is {tuple(given.shape)}.")
    for name, fits in (("normalisation", shaped.coloured), ("special_tokens_mask", shaped.padded)):
        if extras[name] is not None and not fits:
            raise DcapmError(f"{name}= does not apply to a {shaped.kind}: drop it.")
    return shaped.kind


def check_range(batch: Batch) -> None:
    """Noise and resampling overshoot a little, but another normalisation does by far."""
    pictures = batch.setting.normalisation.undo(batch.inputs)
    low, high = map(float, batch.inputs.aminmax())
    squeezed = float(pictures.max() - pictures.min()) < 0.6
    if 0 <= low < 0.1 and 0.9 < high <= 1 and squeezed:
        raise DcapmError(
            "These pictures span 0 to 1, so they do not seem to have the normalisation= that is "
            "given. Apply it to them, or leave it out if the model takes them as they are."
        )
    if ((pictures - 0.5).abs() > 0.75).float().mean() > 0.01:
        raise DcapmError(
            f"With normalisation= undone, these pictures span {pictures.min():.3g} to "
            f"{pictures.max():.3g}, not 0 to 1. Give the mean and std that they were made with, "
            "for a picture in [0, 1]: values up to 255 have normalisation=([0], [1 / 255])."
        )
