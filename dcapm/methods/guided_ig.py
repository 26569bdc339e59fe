"""Guided IG: from r to x, moving first the elements whose gradients are smallest."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier
from dcapm.features import lower_quantile
from dcapm.methods._refine import refined
from dcapm.options import Count, Share

REVISION = 1
SIGNED = True
LADDER = (200, 800)
TOLERANCE = 1e-9


def complete(options: Mapping[str, Any]) -> bool:
    return True


def attribute(
    net: Classifier,
    batch: Batch,
    *,
    steps: Count | Literal["auto"],
    fraction: Share,
    max_dist: Share,
) -> Maps:
    walk = partial(_walk, net, fraction, max_dist)
    return refined(net, batch, LADDER if steps == "auto" else [steps], walk)


def _walk(net: Classifier, fraction: float, max_dist: float, batch: Batch, steps: int) -> Maps:
    start = batch.reference.double()
    real = batch.features.spread(batch.present).expand_as(start)
    span = (batch.inputs.double() - start) * real
    # Each element's share of its way, in float64 so that "has arrived" is exact.
    progress, total = torch.zeros_like(span), torch.zeros_like(span)
    for step in range(1, steps + 1):
        _, gradient = net.gradient(batch, torch.addcmul(start, progress, span).to(batch.inputs))
        state = (values.flatten(1) for values in (progress, span, gradient, real))
        moved = _advance(*state, goal=step / steps, fraction=fraction, slack=max_dist).view_as(span)
        total.addcmul_((moved - progress) * span, gradient)
        progress = moved
    end = net.score(batch, batch.reference)
    return maps(total.to(batch.inputs), net.score(batch), steps, score_end=end)


def _advance(
    progress: Tensor,
    span: Tensor,
    gradient: Tensor,
    real: Tensor,
    *,
    goal: float,
    fraction: float,
    slack: float,
) -> Tensor:
    """Move elements until `goal` of the L1 distance is covered, each within `slack` of the line."""
    length, limit = span.abs(), min(goal + slack, 1)
    progress = progress.clamp(min=goal - slack)
    remaining = (1 - goal) * length.sum(1)
    excess = (length * (1 - progress)).sum(1) - remaining
    cost = gradient.abs().nan_to_num().masked_fill((length == 0) | (progress >= limit), math.inf)
    while (going := excess > TOLERANCE * remaining.clamp(min=1)).any():
        chosen = (cost <= lower_quantile(cost, fraction, real)[:, None]) & cost.isfinite()
        room = (limit - progress) * chosen
        available = (length * room).sum(1)
        share = (excess / available).clamp(max=1).where(going & (available > 0), 0)[:, None]
        progress = progress.addcmul_(room, share).masked_fill_(chosen & (share == 1), limit)
        cost.masked_fill_(chosen, math.inf)
        excess = (excess - available).where(available > 0, 0)
    return progress
