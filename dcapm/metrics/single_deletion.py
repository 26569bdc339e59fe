"""Does a map rank regions as their removal, one at a time, does? After Hesse and colleagues."""

import torch
from torch import Tensor

from dcapm.metrics import Case, Column, column
from dcapm.metrics._agreement import spearman
from dcapm.metrics._groups import summed
from dcapm.metrics._removal import respond
from dcapm.options import Count

REVISION = 1
HIGHER_IS_BETTER = True


def score(case: Case, *, cells: Count) -> dict[str, Column]:
    batch, features = case.batch, case.batch.features
    group = features.groups(cells).flatten().to(batch.inputs.device)
    credit = summed(features.signed(case.maps.attribution), group)
    exists = summed(batch.removable, group) > 0
    used = exists.any(0).nonzero()[:, 0]  # no pass for padding that all texts share
    credit, exists, fill = credit[:, used], exists[:, used], features.deleted(batch.reference)

    def perturb(rows: Tensor, variant: Tensor) -> Tensor:
        removed = (group == used[variant, None]) & batch.removable[rows]
        return torch.where(features.spread(removed), fill[rows], batch.inputs[rows])

    def agreement(left: Tensor) -> Column:
        """The less is left of the score, the further it fell."""
        values = spearman(credit, -left, exists)
        broken = ("the model's output was NaN or infinite", (exists & ~left.isfinite()).any(1))
        return column(values, broken, ("all regions tie in the map or in effect", values.isnan()))

    logit, probability, _ = respond(case, len(used), perturb)
    return {
        "single_deletion": agreement(logit),
        "single_deletion_probability": agreement(probability),
    }
