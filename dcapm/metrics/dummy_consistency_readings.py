"""Dummy Consistency under each scaling that the paper's undefined `minmax_scale` may mean."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dcapm.features import lower_quantile
from dcapm.metrics import Case, Column
from dcapm.metrics._readings import columns
from dcapm.metrics.dummy_consistency import explained_again
from dcapm.options import Fraction

REVISION = 1
HIGHER_IS_BETTER = False
KINDS = ("picture",)
CLIPPED = {"clipped": 0.0, "clipped at 1%": 0.01, "clipped at 5%": 0.05}
CHOICES = {"scaling": ("first range", "own ranges", *CLIPPED, "none")}


def explanations(options: Mapping[str, Any]) -> int:
    return 1


def score(case: Case, *, tau: Fraction) -> dict[str, Column]:
    found = explained_again(case, tau)

    def span(values: Tensor, tail: float = 0) -> tuple[Tensor, Tensor]:
        low, high = (lower_quantile(values, q, case.batch.removable) for q in (tail, 1 - tail))
        return low[:, None], (high - low)[:, None]

    def read(scaling: str) -> Column:
        maps, flat = [], torch.zeros_like(found.scored[:, 0])
        for values in (found.first, found.second):
            source = values if scaling == "own ranges" else found.first
            if scaling != "none":
                low, width = span(source, CLIPPED.get(scaling, 0))
                values, flat = (values - low) / width, flat | (width[:, 0] == 0)
            maps.append(values.clamp(0, 1) if scaling in CLIPPED else values)
        return found.error(maps[0] - maps[1], ("the map is flat over that range", flat))

    return columns("dummy_consistency", CHOICES, read)
