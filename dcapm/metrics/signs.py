"""1 if the known evidence for the explained class sums above zero, and that against it below."""

from dcapm.metrics import Case, Column, column
from dcapm.regions import sides

REVISION = 1
HIGHER_IS_BETTER = True
NEEDS = ("region",)


def score(case: Case) -> dict[str, Column]:
    values = case.batch.features.signed(case.maps.attribution.double())
    own, other = sides(case.batch)
    positive, negative = (values * own).sum(1) > 0, (values * other).sum(1) < 0
    no_own = ("nothing is known to speak for the explained class", ~own.any(1))
    no_other = ("nothing is known to speak against the explained class", ~other.any(1))
    return {
        "signs": column((positive & negative).double(), no_own, no_other),
        "signs_for": column(positive.double(), no_own),
        "signs_against": column(negative.double(), no_other),
    }
