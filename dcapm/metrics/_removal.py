"""The routine that the removal metrics share: perturb each input many ways, and score."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dcapm.classifier import pick
from dcapm.metrics import Case


class Response(NamedTuple):
    """The model's answers, each (samples, variants)."""

    logit: Tensor
    probability: Tensor
    predicted: Tensor


def respond(case: Case, variants: int, perturb: Callable[[Tensor, Tensor], Tensor]) -> Response:
    """`perturb(rows, variant)` gives that variant of each of those samples, a pass at a time."""
    batch, parts = case.batch, []
    for rows, variant in case.net.pairs(batch, variants):
        mask = None if batch.attention_mask is None else batch.attention_mask[rows]
        logits = case.net.logits(perturb(rows, variant), mask).double()
        target = batch.target[rows]
        parts.append((pick(logits, target), pick(logits.softmax(1), target), logits.argmax(1)))
    return Response(*(torch.cat(part).view(-1, variants) for part in zip(*parts, strict=True)))


def both_orders(case: Case, scores: Tensor) -> Tensor:
    """Each feature's turn, (N, 2, F): most relevant first, then least relevant first.

    A feature that must stay has a turn that never comes.
    """
    rising, removable = case.batch.ranks(scores), case.batch.removable
    falling = removable.sum(1, keepdim=True) - 1 - rising
    return torch.stack([falling, rising], 1).masked_fill(~removable[:, None], scores.shape[1])
