"""The routine that the removal metrics share: perturb each input many ways, and score."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dcapm.metrics import Case, Column, column
from dcapm.objective import pick, reading


class Response(NamedTuple):
    """The model's answers, each (samples, variants)."""

    logit: Tensor
    probability: Tensor
    predicted: Tensor


def respond(case: Case, variants: int, perturb: Callable[[Tensor, Tensor], Tensor]) -> Response:
    """`perturb(rows, variant)` gives that variant of each of those samples, a pass at a time."""
    batch, parts = case.batch, []
    for rows, variant in case.net.pairs(batch, variants):
        logits = case.net.logits(perturb(rows, variant), batch.context_of(rows)).double()
        target = batch.target[rows]
        parts.append(
            (pick(logits, target), reading(logits, target, case.net.output), logits.argmax(1))
        )
    return Response(*(torch.cat(part).view(-1, variants) for part in zip(*parts, strict=True)))


def no_classes(case: Case) -> tuple[str, Tensor]:
    """Why a column that rests on the predicted class may be missing."""
    lacking = not case.net.competing(case.batch)
    return "the outputs are no competing classes", torch.full((len(case),), lacking)


def both_orders(case: Case, scores: Tensor) -> Tensor:
    """Each feature's turn, (N, 2, F): most relevant first, then least relevant first.

    A feature that must stay has a turn that never comes.
    """
    rising, removable = case.batch.ranks(scores), case.batch.removable
    falling = removable.sum(1, keepdim=True) - 1 - rising
    return torch.stack([falling, rising], 1).masked_fill(~removable[:, None], scores.shape[1])


def curve(case: Case, name: str, start: Tensor, end: Tensor, steps: int) -> dict[str, Column]:
    """The area under the probability as features go from `start` to `end`, most relevant first."""
    batch, features = case.batch, case.batch.features
    turn = both_orders(case, features.signed(case.maps.attribution))[:, 0]
    size = batch.removable.sum(1, keepdim=True)
    parts = size.clamp(max=steps)  # a short text has fewer steps, and its curve then stays flat
    step = torch.arange(int(parts.max()) + 1, device=size.device)
    counts = torch.minimum(step, parts) * size // parts

    def perturb(rows: Tensor, variant: Tensor) -> Tensor:
        changed = features.spread(turn[rows] < counts[rows, variant, None])
        points = torch.where(changed, end[rows], start[rows])
        return torch.where(features.spread(batch.removable[rows]), points, batch.inputs[rows])

    values = respond(case, len(step), perturb).probability
    area = ((values[:, 1:] + values[:, :-1]) / 2 * (step[1:] <= parts)).sum(1) / parts[:, 0]
    values = values[:, torch.arange(steps + 1).clamp(max=len(step) - 1)]
    return {name: column(area), f"{name}_curve": column(values)}
