"""Guided IG: from r to x, moving first the elements whose gradients are smallest."""

import math

import torch
from torch import Tensor

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier
from dcapm.options import Count, Share

REVISION = 1
TOLERANCE = 1e-9


def attribute(
    net: Classifier, batch: Batch, *, steps: Count, fraction: Share, max_dist: Share
) -> Maps:
    start = batch.reference.double()
    span = batch.inputs.double() - start
    real = batch.features.spread(batch.present).expand_as(span)
    # Each element's share of its way, in float64 so that "has arrived" is exact.
    progress, total = torch.zeros_like(span), torch.zeros_like(span)
    for step in range(1, steps + 1):
        _, gradient = net.gradient(batch, torch.addcmul(start, progress, span).to(batch.inputs))
        before = progress.clone()
        for row, keep in enumerate(real):
            part = keep if batch.attention_mask is not None else ...
            state = (values[row][part].flatten() for values in (progress, span, gradient))
            moved = _advance(*state, goal=step / steps, fraction=fraction, slack=max_dist)
            progress[row][part] = moved.view_as(progress[row][part])
        total.addcmul_((progress - before) * span, gradient)
    end = net.score(batch, batch.reference)
    return maps(total.to(batch.inputs), net.score(batch), steps, score_end=end)


def _advance(
    progress: Tensor, span: Tensor, gradient: Tensor, *, goal: float, fraction: float, slack: float
) -> Tensor:
    """Move elements until `goal` of the L1 distance is covered, each within `slack` of the line."""
    length, limit = span.abs(), min(goal + slack, 1)
    progress = progress.clamp(min=goal - slack)
    remaining = (1 - goal) * float(length.sum())
    cost = gradient.abs().nan_to_num().masked_fill(length == 0, math.inf)
    while (excess := float(length @ (1 - progress)) - remaining) > TOLERANCE * max(remaining, 1):
        cost = cost.masked_fill(progress >= limit, math.inf)
        threshold = cost.kthvalue(int(fraction * (len(cost) - 1)) + 1).values
        chosen = (cost <= threshold) & cost.isfinite()
        room = (limit - progress) * chosen
        if not (available := float(length @ room)):
            break
        if excess <= available:
            return progress + room * (excess / available)
        progress = progress.masked_fill(chosen, limit)
    return progress
