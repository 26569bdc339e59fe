"""Deletion: the area under the probability as the most relevant features are removed first."""

import torch

from dcapm.metrics import Case, Column
from dcapm.metrics._removal import curve
from dcapm.options import Count

REVISION = 1
HIGHER_IS_BETTER = False


def score(case: Case, *, steps: Count) -> dict[str, Column]:
    batch = case.batch
    picture = batch.features.kind == "picture"  # RISE deletes to zero, the mean colour
    end = torch.zeros_like(batch.inputs) if picture else batch.reference
    return curve(case, "deletion", batch.inputs, end, steps)
