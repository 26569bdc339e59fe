"""How DCAPM+ credits a stretch of a path, and how it makes one map of several layers' credit."""

import torch
from torch import Tensor

from dcapm.features import Features, blur, per_sample
from dcapm.methods._points import Points
from dcapm.network.stages import Stage

REGION = 18  # pixels at 224: the blur that turns a picture's last layer into regions
FINER = 0.5  # the weight of the earlier layers, where the last one's credit is highest
SPILL = 1e-5  # of the largest gradient: what a fast convolution's rounding leaves beside it


def has_gradient(features: Features, gradient: Tensor) -> Tensor:
    """Which features show a gradient, (N, F)."""
    size = features.signed(gradient.abs())
    return size > (SPILL * size.amax(1, keepdim=True) if features.spatial else 0)


def conducted(before: Points, after: Points, name: str) -> Tensor:
    """By a stage's positions, (N, 1, h, w): the mean gradient times the change."""
    change = after.values[name] - before.values[name]
    terms = change.mul_(after.gradients[name] + before.gradients[name])
    return terms.sum(1, keepdim=True, dtype=after.score.dtype) / 2


def shared(
    features: Features, before: Points, after: Points, span: Tensor, moved: Tensor, live: Tensor
) -> Tensor:
    """By feature: the same, plus a share of what that misses of the measured change."""
    change, own, weight = (after.score - before.score)[:, None], 0 * moved, 0 * moved
    for gradient in (each.gradient for each in (before, after) if each.gradient is not None):
        slope = features.signed(gradient * span) * moved
        own, weight = own + slope / 2, weight + slope.abs()
    # Passes of different sizes round differently, which must not be credited to a dummy.
    rounding = 4 * torch.finfo(change.dtype).eps * after.score.abs()[:, None]
    change = change.masked_fill((change.abs() <= rounding) & (total(weight) == 0), 0)
    for suspects in (moved * live, moved):  # for a change that no gradient shows
        weight = weight.where(total(weight) > 0, suspects)
    return features.spread(own + (change - total(own)) * ratio(weight, total(weight)))


def placed(features: Features, stages: list[Stage], credits: list[Tensor]) -> Tensor:
    """The last layer says how much a region gets, and the earlier ones where within it."""
    if stages:
        credits = [
            grid.enlarged(each, features.shape[1:]) * each[0].numel() / grid.share / features.count
            for (_, grid, _), each in zip(stages, credits, strict=True)
        ]
        if not stages[-1].grid.whole:  # by then a class token holds most of the credit
            return torch.stack(credits).mean(0)
    *earlier, region = credits
    region = blur(region, REGION) if features.coloured else region
    if not earlier:
        return region
    heed = ratio(region.abs(), per_sample(region.abs().flatten(1).amax(1), region))
    return region + FINER * heed * torch.stack(earlier).mean(0)


def scaled_to_sum(found: Tensor, change: Tensor, live: Tensor) -> Tensor:
    """One side times s and the other over s, so that the sum is `change`.

    That keeps every sign and the order. If no credit has the sign of the change, all that is
    `live` shares it.
    """
    sign = per_sample(torch.ones_like(change).copysign(change), found)
    own, other = (sign * found).relu(), (-sign * found).relu()
    wanted = per_sample(change.abs(), found)
    gain = (wanted + wanted.hypot(2 * total(own).sqrt() * total(other).sqrt())) / 2
    own = own.where(total(own) > 0, live.to(own))
    return sign * (gain * ratio(own, total(own)) - (gain - wanted) * ratio(other, total(other)))


def total(values: Tensor) -> Tensor:
    """Each row's sum, in a shape that broadcasts over it."""
    return per_sample(values.flatten(1).sum(1), values)


def ratio(values: Tensor, size: Tensor) -> Tensor:
    """Zero where `size` is."""
    return values / size.masked_fill(size == 0, torch.inf)
