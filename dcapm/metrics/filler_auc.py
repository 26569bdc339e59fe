"""The chance that a known dummy outranks a real feature. Ties count half, so a flat map has 0.5."""

import math

import torch
from torch import Tensor

from dcapm.features import UNPADDED
from dcapm.metrics import Case, Column, column

REVISION = 1
HIGHER_IS_BETTER = False
KINDS = UNPADDED
NEEDS = ("filler",)


def strength(case: Case, attribution: Tensor) -> Tensor:
    """Each feature's largest channel, which unlike their sum ranks the same under any power."""
    return case.batch.features.grouped(attribution).abs().amax(2)


def score(case: Case) -> dict[str, Column]:
    assert case.batch.filler is not None
    values, filler = strength(case, case.maps.attribution).contiguous(), case.batch.filler
    real = values.masked_fill(filler, math.inf).sort(1).values
    below, up_to = (torch.searchsorted(real, values, right=right) for right in (False, True))
    wins = ((below + up_to) * filler).sum(1).double() / 2
    pairs = filler.sum(1) * (~filler).sum(1)
    return {"filler_auc": column(wins / pairs, ("all or none of it is filler", pairs == 0))}
