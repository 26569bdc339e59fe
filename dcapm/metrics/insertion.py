"""Insertion: the area under the probability as the most relevant features are restored first."""

from dcapm.metrics import Case, Column
from dcapm.metrics._removal import curve
from dcapm.options import Count

REVISION = 1
HIGHER_IS_BETTER = True


def score(case: Case, *, steps: Count) -> dict[str, Column]:
    batch = case.batch
    start = batch.features.hidden(batch.inputs, batch.reference)
    return curve(case, "insertion", start, batch.inputs, steps)
