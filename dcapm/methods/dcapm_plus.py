"""DCAPM+: short, steered paths between the input and its references. See docs/dcapm-plus.md."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Literal

import torch
from torch import Tensor

from dcapm.batch import Batch, Maps, Rows, maps
from dcapm.classifier import Classifier, pick
from dcapm.errors import DcapmError
from dcapm.features import Features, blur, per_sample
from dcapm.options import NonNegative, Range, Share

REVISION = 1
CELLS = 56  # per side of a picture, at most
FIRST_STRETCH = 0.1  # of a path that fades in: the gradient at a blank input is a poor guide
Reference = Literal["given", "mean", "blur"]


@dataclass
class Points(Rows):
    """One point on each path. All but the score are per cell."""

    left: Tensor  # the share of its way that a cell has still to go
    score: Tensor
    slope: Tensor  # g * (x - r)
    energy: Tensor  # |g|


def centred(logits: Tensor, target: Tensor) -> Tensor:
    """The score: the target's logit less the mean of all logits."""
    return pick(logits, target) - logits.mean(1)


def attribute(
    net: Classifier,
    batch: Batch,
    *,
    references: list[Reference],
    directions: list[Literal["out", "in"]],
    rounds: Annotated[int, Range(1, 100)],
    steps: Annotated[int, Range(1, 1000)],
    reach: Share,
    steering: NonNegative,
    width: Share,
    credit: Literal["evidence", "slope"],
) -> Maps:
    features, inputs, count = batch.features, batch.inputs, len(batch)
    ends = torch.stack([_reference(batch, name) for name in references], 1)
    mask = Features(features.kind, features.map_shape).mask(inputs, min(CELLS, *inputs.shape[-2:]))
    smooth = _smoother(features, mask.shape[-1], width, inputs)

    # The paths of one round, by sample, then reference, then direction.
    paths = len(references) * len(directions)
    number = torch.arange(count * paths, device=inputs.device)
    sample, end = number // paths, number // len(directions)
    fades_in = (
        number.new_tensor([way == "in" for way in directions]).bool().repeat(ends.shape[:2].numel())
    )
    reference = ends.flatten(0, 1)[end]
    span = (inputs[sample] - reference) * features.spread(batch.present)[sample]
    live = torch.zeros_like(features.spread(batch.present)[sample])  # has had a slope so far

    def read(left: Tensor, score: Tensor, gradient: Tensor) -> Points:
        slope = gradient * span
        size = features.spread(features.signed(gradient.abs() * (span != 0)))
        live.logical_or_(size > 0)
        return Points(
            left, score, mask.down(features.spread(features.signed(slope))), mask.down(size)
        )

    def visit(left: Tensor) -> Points:
        fade = mask.up(torch.where(per_sample(fades_in, left), 1 - left, left))
        return read(
            left, *net.gradient(batch, torch.addcmul(reference, fade, span), sample, centred)
        )

    # All paths share their ends, which are therefore visited once.
    whole = inputs.new_ones(len(number), *mask.shape)
    owners = torch.arange(count, device=inputs.device).repeat_interleave(len(references))
    at_input = net.gradient(batch, inputs, of=centred)
    at_ends = net.gradient(batch, ends.flatten(0, 1), owners, centred)
    both = Points.join(
        [read(whole, *(v[sample] for v in at_input)), read(whole, *(v[end] for v in at_ends))]
    )
    first = both[number + len(number) * fades_in]
    last = both[number + len(number) * ~fades_in].replace(left=0 * whole)
    real = first.energy + last.energy > 0

    def unit(values: Tensor, power: int, weight: Tensor = real) -> Tensor:
        return _ratio(
            values, _ratio(_sum(values.abs() ** power * weight), _sum(weight)) ** (1 / power)
        )

    def pull(point: Points) -> Tensor:
        return unit(smooth(point.slope, 2), 2) + unit(smooth(point.energy, 2), 2) / 2

    def shares(before: Points, after: Points) -> Tensor:
        """One stretch's change in score, shared among the features."""
        change = per_sample((before.score - after.score) * (1 - 2 * fades_in.long()), whole)
        moved, slope = before.left - after.left, (before.slope + after.slope) / 2
        weight = unit(smooth(before.energy + after.energy, 0.8), 1)
        if credit == "slope":
            plain = smooth(slope * moved, 1)
            weight = weight * moved
        else:
            plain = 0 * slope
            weight = weight * moved.sqrt() * (unit(smooth(slope, 1.6), 1).relu() + 0.5)
        plain, weight = (mask.up(part) * live for part in (plain, smooth(weight, 1)))
        # Where the score changed with no gradient to show for it, all that moved share alike.
        blind = mask.up(moved) * features.spread(features.signed(span.abs()) > 0)
        weight = weight.where(_sum(weight) > 0, blind)
        return plain + (change - _sum(plain)) * _ratio(weight, _sum(weight))

    total, evidence = torch.zeros_like(live, dtype=inputs.dtype), 0 * whole
    for _ in range(rounds):
        point, earlier = first, unit(evidence, 2)
        for step in range(steps):
            drive = unit(unit(pull(point), 2) + earlier, 2, point.left * real)
            speed = drive.relu() ** steering * real
            left = _advanced(point.left, speed, reach / steps * _sum(real * whole))
            if step == 0:
                left = left.where(~per_sample(fades_in, left), 1 - FIRST_STRETCH * real.to(left))
            before, point = point, visit(left)
            real |= point.energy > 0
            total += shares(before, point)
            evidence += pull(point).unflatten(0, (count, paths)).mean(1)[sample]
        total += shares(point, last)

    return maps(
        total.unflatten(0, (count, paths)).mean(1) / rounds,
        at_input[0],
        rounds * paths * steps + len(references) + 1,
        score_end=at_ends[0].view(count, -1).mean(1),
        trace=[{"references": own} for own in ends.cpu()]
        if batch.setting.trace
        else [None] * count,
    )


def _reference(batch: Batch, name: Reference) -> Tensor:
    if name == "given":
        return batch.reference
    if batch.features.kind != "picture":
        raise DcapmError(f"The reference {name!r} is for pictures. Use references=[given].")
    if name == "blur":
        return blur(batch.inputs)
    return batch.inputs.mean((2, 3), keepdim=True).expand_as(batch.inputs)


def _smoother(
    features: Features, cells: int, width: float, like: Tensor
) -> Callable[[Tensor, float], Tensor]:
    if features.kind != "picture" or not width:
        return lambda values, times: values

    @cache
    def matrix(times: float) -> Tensor:
        place = torch.arange(cells).to(like) / (times * width * cells)
        return (-((place[:, None] - place) ** 2) / 2).softmax(0)

    return lambda values, times: matrix(times) @ values @ matrix(times).T


def _advanced(left: Tensor, speed: Tensor, amount: Tensor) -> Tensor:
    """Let each cell's `left` decay at its `speed` until their sum has fallen by `amount`."""
    amount = torch.minimum(amount, 0.9 * _sum(left * (speed > 0)))
    time = torch.zeros_like(amount)
    for _ in range(8):  # Newton's method, which approaches from below
        rest = left * torch.exp(-time * speed)
        time += _ratio(amount - _sum(left - rest), _sum(rest * speed))
    return left * torch.exp(-time * speed)


def _sum(values: Tensor) -> Tensor:
    return per_sample(values.flatten(1).sum(1), values)


def _ratio(values: Tensor, size: Tensor) -> Tensor:
    return values / size.to(values).masked_fill(size == 0, math.inf)
