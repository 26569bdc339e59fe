"""Deletion: the area under the probability as the most relevant features are removed first."""

from dcapm.metrics import Case, Column
from dcapm.metrics._removal import curve
from dcapm.options import Count

REVISION = 1
HIGHER_IS_BETTER = False


def score(case: Case, *, steps: Count) -> dict[str, Column]:
    batch = case.batch
    return curve(case, "deletion", batch.inputs, batch.features.deleted(batch.reference), steps)
