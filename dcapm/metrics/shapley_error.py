"""A map's distance from the exact Shapley values of the score that it explains, over their norm."""

import math
from collections.abc import Callable
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from dcapm.batch import Batch
from dcapm.classifier import Classifier
from dcapm.hashing import digest
from dcapm.metrics import Case, Column, column
from dcapm.objective import contested, pick, score_for

REVISION = 1
HIGHER_IS_BETTER = False
KINDS = ("text", "table")
REMOVES = False
MOST = 12  # features: all their subsets take 4,096 passes
SCORES: tuple[Callable[[Tensor, Tensor], Tensor], ...] = (pick, contested)
# By network and sample, so that the methods of a sweep or a comparison share those passes.
_found: WeakKeyDictionary[Classifier, dict[str, Tensor]] = WeakKeyDictionary()


def score(case: Case) -> dict[str, Column]:
    batch, net, features = case.batch, case.net, case.batch.features
    batch = batch if batch.origin is None else batch.replace(reference=batch.origin)
    # A feature that equals its reference has the value 0, and changes no other's.
    players = features.grouped(batch.inputs != batch.reference).any(2) & batch.present
    many, which = players.sum(1) > MOST, SCORES.index(score_for(net.output, case.method.centres))
    exact, known = torch.zeros_like(players, dtype=torch.float64), _found.setdefault(net, {})
    for row in (~many).nonzero()[:, 0].tolist():
        if (key := _key(sample := batch[[row]])) not in known:
            known[key] = shapley_values(net, sample, players[row])
        exact[row, players[row]] = known[key][which]
    error = (features.signed(case.maps.attribution.double()) - exact).norm(dim=1)
    return {
        "shapley_error": column(
            error / exact.norm(dim=1),
            (f"more than {MOST} features differ from the reference", many),
            ("no feature changes the score", (exact == 0).all(1)),
        )
    }


def shapley_values(net: Classifier, sample: Batch, players: Tensor) -> Tensor:
    """Of one sample, for each of `SCORES`: (scores, players)."""
    count, device = int(players.sum()), players.device
    subsets = torch.arange(2**count, device=device)
    member = (subsets[:, None] >> torch.arange(count, device=device)) & 1 == 1
    parts = []
    for rows, subset in net.pairs(sample, len(subsets)):
        removed = players.repeat(len(rows), 1)
        removed[:, players] = ~member[subset]
        points = torch.where(sample.features.spread(removed), sample.reference, sample.inputs)
        logits = net.logits(points, sample.context_of(rows)).double()
        parts.append(torch.stack([of(logits, sample.target[rows]) for of in SCORES]))
    worth = torch.cat(parts, 1)
    # The chance that, in a random order, just these others come before a player.
    chance = worth.new_tensor([1 / (count * math.comb(count - 1, size)) for size in range(count)])
    values = worth.new_zeros(len(SCORES), count)
    for player in range(count):
        others = subsets[~member[:, player]]
        gain = worth[:, others + 2**player] - worth[:, others]
        values[:, player] = gain @ chance[member[others].sum(1)]
    return values


def _key(sample: Batch) -> str:
    """Of all that decides its outputs on one network."""
    context, parts = sample.context, [sample.inputs, sample.reference, sample.target]
    if context is not None:
        more = (context.mask, context.ids, context.against, *context.keywords.values())
        return digest(*parts, *(each if isinstance(each, Tensor) else repr(each) for each in more))
    return digest(*parts)
