"""Non-Sensitivity under every combination of the choices that the paper leaves open."""

from dcapm.metrics import Case, Column
from dcapm.metrics._readings import columns
from dcapm.metrics.non_sensitivity import removed_singly
from dcapm.options import Count

REVISION = 1
HIGHER_IS_BETTER = False
KINDS = ("picture",)
GROUPS = (100, 10, 1000)
CHOICES = {
    "groups": GROUPS,
    "tolerance": (1e-4, 1e-5, 1e-3, 1e-2, 1e-1),
    "map": ("scaled", "unscaled"),  # to a largest value of 1
    "output": ("probability", "logit"),
}
SAMPLED = 20  # the score is a share of the groups, so evenly spaced ones estimate it


def score(case: Case, *, most_passes: Count) -> dict[str, Column]:
    size, found = case.batch.features.count, {}
    for groups in GROUPS:
        count = min(groups, size)
        every = 1 if count <= most_passes else max(count // min(SAMPLED, most_passes), 1)
        found[groups] = removed_singly(case, groups, every)

    def read(groups: int, tolerance: float, map: str, output: str) -> Column:
        return found[groups].disagreement(tolerance, output, map == "scaled")

    return columns("non_sensitivity", CHOICES, read)
