"""The entropy of a map, in bits over its features. Lower is sparser, not more faithful."""

import math

import torch

from dcapm.metrics import Case, Column, column

REVISION = 1
HIGHER_IS_BETTER = False
REMOVES = False


def score(case: Case) -> dict[str, Column]:
    weight = case.batch.features.magnitude(case.maps.attribution) * case.batch.present
    share = weight / weight.sum(1, keepdim=True)
    return {"entropy": column(torch.special.entr(share).sum(1) / math.log(2))}
