"""The routine that the removal metrics share: perturb each input many ways, and score."""

import math
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from dcapm.batch import Batch
from dcapm.classifier import Classifier
from dcapm.hashing import digest
from dcapm.metrics import Case, Column, column
from dcapm.objective import pick, reading

MOST_RESPONSES = 2**18  # about 70 MB
# Hashing a point costs about a fiftieth of a pass of ResNet18, which has 78 weights to each value.
LEAST_WEIGHTS, WEIGHTS_PER_VALUE = 1_000_000, 32


class Response(NamedTuple):
    """The model's answers, each (samples, variants)."""

    logit: Tensor
    probability: Tensor
    predicted: Tensor


def respond(case: Case, variants: int, perturb: Callable[[Tensor, Tensor], Tensor]) -> Response:
    """`perturb(rows, variant)` gives that variant of each of those samples, a pass at a time."""
    batch, net = case.batch, case.net
    known = batch.setting.cache.get(net, {}).get(Responses)
    answer = known.answer if known else partial(_answer, net)
    parts = [answer(batch, rows, perturb(rows, each)) for rows, each in net.pairs(batch, variants)]
    logit, probability, predicted = torch.cat(parts).T.reshape(3, -1, variants).contiguous()
    return Response(logit, probability, predicted.long())


def _answer(net: Classifier, batch: Batch, rows: Tensor, points: Tensor) -> Tensor:
    """The fields of a `Response`, (points, 3)."""
    logits, target = net.logits(points, batch.context_of(rows)).double(), batch.target[rows]
    fields = pick(logits, target), reading(logits, target, net.output), logits.argmax(1).double()
    return torch.stack(fields, 1)


class Responses:
    """One network's latest answers, by content, so that metrics and runs share equal points."""

    def __init__(self, net: Classifier) -> None:
        self.net = net
        self.known: OrderedDict[str, list[float]] = OrderedDict()

    def answer(self, batch: Batch, rows: Tensor, points: Tensor) -> Tensor:
        context = batch.context
        if context is not None and context.arguments:  # they need not be tensors
            return _answer(self.net, batch, rows, points)
        given = [batch.target, *([context.mask, context.ids, context.against] if context else [])]
        keys = [
            digest(point, *(None if each is None else each[row] for each in given))
            for row, point in zip(rows.tolist(), points, strict=True)
        ]
        if new := [place for place, key in enumerate(keys) if key not in self.known]:
            asked = slice(None) if len(new) == len(keys) else new
            found = _answer(self.net, batch, rows[asked], points[asked]).tolist()
            self.known.update(zip((keys[place] for place in new), found, strict=True))
        answers = points.new_tensor([self.known[key] for key in keys], dtype=torch.float64)
        while len(self.known) > MOST_RESPONSES:
            self.known.popitem(last=False)
        return answers


def responses_of(net: Classifier, shape: tuple[int, ...]) -> Responses | None:
    """None where hashing would not pay: for a small network, or with the points on a GPU."""
    weights = list(net.network.parameters())
    enough = max(LEAST_WEIGHTS, WEIGHTS_PER_VALUE * math.prod(shape))
    return Responses(net) if sum(w.numel() for w in weights if w.is_cpu) >= enough else None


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
