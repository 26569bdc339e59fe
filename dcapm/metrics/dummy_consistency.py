"""Dummy Consistency as listed in Appendix F. It scores the removed features, not the kept ones."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from dcapm.features import lower_quantile
from dcapm.metrics import Case, Column, column
from dcapm.options import Fraction

REVISION = 1
HIGHER_IS_BETTER = False


def explanations(options: Mapping[str, Any]) -> int:
    return 1


def score(case: Case, *, tau: Fraction) -> dict[str, Column]:
    batch, removable = case.batch, case.batch.removable
    first = batch.features.signed(case.maps.attribution.double())
    low = first.masked_fill(~removable, math.inf).amin(1, keepdim=True)
    high = first.masked_fill(~removable, -math.inf).amax(1, keepdim=True)
    threshold = lower_quantile(first, tau, removable)[:, None]
    scored = (first < threshold) & removable
    count = scored.sum(1)

    second = torch.zeros_like(first)
    if count.any():
        reduced = batch.without((first <= threshold) & removable)[count > 0]
        again = case.method.explain(case.net, reduced).attribution
        second[count > 0] = batch.features.signed(again.double())
    # Both maps are scaled by the first one's range, so its minimum drops out of the difference.
    error = (((first - second) / (high - low)) ** 2 * scored).sum(1) / count
    return {
        "dummy_consistency": column(
            error,
            ("no feature lies below the threshold", count == 0),
            ("the second map is empty", (second == 0).all(1)),
        ),
        "dummy_consistency_scored": column(count),
    }
