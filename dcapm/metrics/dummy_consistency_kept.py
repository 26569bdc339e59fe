"""The axiom (I.6): with the dummies gone, do the other features keep their attribution?"""

from collections.abc import Mapping
from typing import Any

from dcapm.features import whole
from dcapm.metrics import Case, Column, column
from dcapm.metrics._agreement import UNDEFINED, rank_correlation
from dcapm.options import Fraction

REVISION = 1
HIGHER_IS_BETTER = True


def explanations(options: Mapping[str, Any]) -> int:
    return 1


def score(case: Case, *, tau: Fraction) -> dict[str, Column]:
    batch, first = case.batch, case.maps.attribution
    # The largest channel, unlike their sum, ranks features the same under any power of the map.
    ranks = batch.ranks(batch.features.grouped(first).abs().amax(2))
    count = whole(tau, batch.removable.sum(1, keepdim=True)).clamp(min=1)
    dummies = batch.removable & (ranks < count)
    second = case.method.explain(case.net, batch.without(dummies)).attribution
    agreement = rank_correlation(batch, first, second, batch.present & ~dummies)
    return {"dummy_consistency_kept": column(agreement, (UNDEFINED, agreement.isnan()))}
