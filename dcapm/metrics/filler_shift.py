"""How much the ranking of the real features changes when the known dummies are drawn again."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from dcapm.features import UNPADDED
from dcapm.metrics import Case, Column, column
from dcapm.metrics._agreement import UNDEFINED, rank_correlation
from dcapm.metrics._removal import no_classes
from dcapm.metrics.filler_auc import strength
from dcapm.objective import pick, reading

REVISION = 1
HIGHER_IS_BETTER = False
KINDS = UNPADDED
NEEDS = ("filler", "redrawn")


def explanations(options: Mapping[str, Any]) -> int:
    return 1


def score(case: Case) -> dict[str, Column]:
    batch = case.batch
    assert batch.filler is not None and batch.redrawn is not None
    again = case.method.explain(case.net, batch.replace(inputs=batch.redrawn)).attribution
    first, second = (
        batch.features.spread(strength(case, m)) for m in (case.maps.attribution, again)
    )
    agreement = rank_correlation(batch, first, second, ~batch.filler)

    # The filler is a dummy only as far as the model's answer stays the same.
    before, after = (
        case.net.logits(points, batch.context).double() for points in (batch.inputs, batch.redrawn)
    )
    read = partial(reading, classes=batch.target, output=case.net.output)
    changed = (before.argmax(1) != after.argmax(1)).double()
    return {
        "filler_shift": column(1 - agreement, (UNDEFINED, agreement.isnan())),
        "filler_shift_probability": column((read(after) - read(before)).abs()),
        "filler_shift_logit": column(pick(after - before, batch.target).abs()),
        "filler_shift_prediction": column(
            changed.where(after.isfinite().all(1), float("nan")), no_classes(case)
        ),
    }
