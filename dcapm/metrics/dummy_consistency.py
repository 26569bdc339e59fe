"""Dummy Consistency as listed in Appendix F. It scores the removed features, not the kept ones."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from dcapm.features import lower_quantile
from dcapm.metrics import Case, Column, column
from dcapm.options import Fraction

REVISION = 1
HIGHER_IS_BETTER = False


def explanations(options: Mapping[str, Any]) -> int:
    return 1


class Again(NamedTuple):
    """A map, the one made without its dummies, and those features. Each is (N, F)."""

    first: Tensor
    second: Tensor
    scored: Tensor

    def error(self, difference: Tensor, *undefined: tuple[str, Tensor]) -> Column:
        """The mean square, over the dummies, of the two maps' `difference`."""
        count = self.scored.sum(1)
        return column(
            (difference**2 * self.scored).sum(1) / count,
            ("no feature lies below the threshold", count == 0),
            ("the second map is empty", (self.second == 0).all(1)),
            *undefined,
        )


def explained_again(case: Case, tau: float) -> Again:
    batch, removable = case.batch, case.batch.removable
    if (key := (Again, tau, *batch.index)) not in case.shared:
        first = batch.features.signed(case.maps.attribution.double())
        threshold = lower_quantile(first, tau, removable)[:, None]
        scored, second = (first < threshold) & removable, torch.zeros_like(first)
        if (some := scored.any(1)).any():
            reduced = batch.without((first <= threshold) & removable)[some]
            again = case.method.explain(case.net, reduced).attribution
            second[some] = batch.features.signed(again.double())
        case.shared[key] = Again(first, second, scored)
    return cast(Again, case.shared[key])


def score(case: Case, *, tau: Fraction) -> dict[str, Column]:
    found, removable = explained_again(case, tau), case.batch.removable
    low = found.first.masked_fill(~removable, math.inf).amin(1, keepdim=True)
    high = found.first.masked_fill(~removable, -math.inf).amax(1, keepdim=True)
    # Both maps are scaled by the first one's range, so its minimum drops out of the difference.
    return {
        "dummy_consistency": found.error((found.first - found.second) / (high - low)),
        "dummy_consistency_scored": column(found.scored.sum(1)),
    }
