"""Modified Non-Sensitivity (Definition 6): do map and model agree on which groups are dummies?"""

import math
from typing import Literal

import torch
from torch import Tensor

from dcapm.metrics import Case, Column, column
from dcapm.metrics._removal import respond
from dcapm.options import Count, Positive

REVISION = 1
HIGHER_IS_BETTER = False


def score(
    case: Case, *, groups: Count, eps: Positive, output: Literal["probability", "logit"]
) -> dict[str, Column]:
    batch, features = case.batch, case.batch.features
    importance = features.magnitude(case.maps.attribution) * batch.present
    importance = importance / importance.amax(1, keepdim=True)
    size = batch.removable.sum(1, keepdim=True)
    count = size.clamp(max=groups)
    most = int(count.max())
    # Features that must stay form group `most`. Variant `most` is the untouched input.
    group = (batch.ranks(importance) * count // size).masked_fill(~batch.removable, most)

    def perturb(rows: Tensor, variant: Tensor) -> Tensor:
        removed = (group[rows] == variant[:, None]) & batch.removable[rows]
        return torch.where(features.spread(removed), batch.reference[rows], batch.inputs[rows])

    outputs = getattr(respond(case, most + 1, perturb), output)
    change = (outputs - outputs[:, -1:]).abs()
    least = torch.full_like(outputs, math.inf).scatter_reduce(1, group, importance, "amin")
    exists = torch.arange(most + 1, device=group.device) < count
    disagree = ((least < eps) != (change < eps)) & exists
    share = disagree.sum(1).double() / count[:, 0]
    return {"non_sensitivity": column(share.masked_fill(change.isnan().any(1), math.nan))}
