"""DiffID under every combination of the choices that the paper leaves open."""

from functools import cache

import torch
from torch import Tensor

from dcapm.batch import NO_LABEL
from dcapm.metrics import Case, Column, column
from dcapm.metrics._readings import columns
from dcapm.metrics._removal import Response, no_classes, respond
from dcapm.metrics.diffid import gap, removals
from dcapm.options import Fraction

REVISION = 1
HIGHER_IS_BETTER = True
KINDS = ("picture",)
CHOICES = {
    "fill": ("mean", "reference"),
    "ranking": ("magnitude", "signed"),
    # A ratio is to the untouched picture's output. Accuracy has none, as that may be 0.
    "output": ("probability", "probability ratio", "logit", "logit ratio", "accuracy"),
    "target": ("explained", "label"),
}


def score(case: Case, *, fractions: list[Fraction]) -> dict[str, Column]:
    label = case.batch.label
    unlabelled = label == NO_LABEL
    labelled = case.batch.replace(target=torch.where(unlabelled, case.batch.target, label))
    cases = {"explained": case, "label": case.replace(batch=labelled)}

    @cache
    def answers(fill: str, ranking: str, target: str) -> tuple[Response, tuple[str, Tensor]]:
        return removals(cases[target], fill, fractions, 1, ranking)

    @cache
    def clean(target: str) -> Response:
        return respond(cases[target], 1, lambda rows, _: case.batch.inputs[rows])

    def read(fill: str, ranking: str, output: str, target: str) -> Column:
        found, few = answers(fill, ranking, target)
        undefined = [few, no_classes(case), ("there is no label", unlabelled & (target == "label"))]
        if output == "accuracy":
            right = found.predicted == cases[target].batch.target[:, None]
            return column(gap(right.double()), *undefined)
        field, _, ratio = output.partition(" ")
        values = gap(getattr(found, field))
        if not ratio:
            return column(values, *undefined)
        whole = getattr(clean(target), field)[:, 0]
        return column(values / whole, *undefined, (f"the {field} is not positive", whole <= 0))

    return columns("diffid", CHOICES, read)
