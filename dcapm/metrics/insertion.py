"""Insertion: the area under the probability as the most relevant features are restored first."""

import torch
from torch import Tensor

from dcapm.features import smooth
from dcapm.metrics import Case, Column
from dcapm.metrics._removal import curve
from dcapm.options import Count

REVISION = 1
HIGHER_IS_BETTER = True


def score(case: Case, *, steps: Count) -> dict[str, Column]:
    batch = case.batch
    picture = batch.features.kind == "picture"
    start = smooth(batch.inputs, rise_kernel(), "constant") if picture else batch.reference
    return curve(case, "insertion", start, batch.inputs, steps)


def rise_kernel() -> Tensor:
    """A Gaussian of sigma 5, cut at 4 sigma and folded into 11 taps by reflection: nearly flat."""
    offsets = torch.arange(-20, 21)
    bell = torch.exp(-0.5 * (offsets.double() / 5) ** 2)
    return bell.new_zeros(11).index_add_(0, (offsets + 5) % 11, bell / bell.sum())
