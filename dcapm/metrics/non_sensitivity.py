"""Modified Non-Sensitivity (Definition 6): do map and model agree on which groups are dummies?"""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from dcapm.metrics import Case, Column, column
from dcapm.metrics._removal import respond
from dcapm.options import Count, Positive

REVISION = 1
HIGHER_IS_BETTER = False


class Groups(NamedTuple):
    """Each (N, groups tried)."""

    least: Tensor  # the smallest importance in the group
    change: dict[str, Tensor]  # of the logit and of the probability, when the group is removed
    exists: Tensor  # a short text has fewer groups
    peak: Tensor  # (N, 1): the largest importance of the map

    def disagreement(self, eps: float, output: str, scaled: bool = True) -> Column:
        least, change = self.least / self.peak if scaled else self.least, self.change[output]
        disagree = ((least < eps) != (change < eps)) & self.exists
        share = disagree.sum(1).double() / self.exists.sum(1)
        return column(share.masked_fill(change.isnan().any(1), math.nan))


def removed_singly(case: Case, groups: int, every: int = 1) -> Groups:
    """Groups of rising importance. Of each `every`, the middle one is removed."""
    batch, features = case.batch, case.batch.features
    importance = features.magnitude(case.maps.attribution) * batch.present
    peak, size = importance.amax(1, keepdim=True), batch.removable.sum(1, keepdim=True)
    count = size.clamp(max=groups)
    most = int(count.max())
    # Features that must stay form group `most`, whose variant is the untouched input.
    group = (batch.ranks(importance / peak) * count // size).masked_fill(~batch.removable, most)
    tried = torch.tensor([*range(every // 2, most, every), most], device=group.device)

    def perturb(rows: Tensor, variant: Tensor) -> Tensor:
        removed = (group[rows] == tried[variant, None]) & batch.removable[rows]
        return torch.where(features.spread(removed), batch.reference[rows], batch.inputs[rows])

    logit, probability, _ = respond(case, len(tried), perturb)
    outputs = {"logit": logit, "probability": probability}
    change = {name: (each - each[:, -1:]).abs() for name, each in outputs.items()}
    least = logit.new_full((len(case), most + 1), math.inf)
    least = least.scatter_reduce(1, group, importance, "amin")
    return Groups(least[:, tried], change, tried < count, peak)


def score(
    case: Case, *, groups: Count, eps: Positive, output: Literal["probability", "logit"]
) -> dict[str, Column]:
    return {"non_sensitivity": removed_singly(case, groups).disagreement(eps, output)}
