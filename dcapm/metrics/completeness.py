"""How far a map's sum is from the change in score that it explains, relative to that change."""

from dcapm.metrics import Case, Column, column

REVISION = 1
HIGHER_IS_BETTER = False
REMOVES = False


def score(case: Case) -> dict[str, Column]:
    batch, found = case.batch, case.maps
    end = found.score_end
    if end.isnan().any():  # a method with no end point is held to the reference
        end = end.where(~end.isnan(), case.net.score(batch, batch.reference))
    change = found.score_start.double() - end.double()
    gap = (found.attribution.flatten(1).double().sum(1) - change).abs() / change.abs()
    return {"completeness": column(gap, ("the score does not change", change == 0))}
