"""The paper's three ways of weighting a step, and the plain path integral."""

from . import (
    Finding,
    Results,
    Run,
    Table,
    across_readings,
    attempt,
    below,
    claim,
    compare,
    output,
    scores,
)
from .common.protocol import METRICS, by_option, imagenet


def sides(scale: str) -> dict[str, Run]:
    base = imagenet(scale, *METRICS, "entropy", "completeness")
    return by_option(base, "weighting", ("listing", "algorithm", "equation", "path"))


@output("weightings", "The three weightings, and none")
def layout(results: Results) -> Table:
    table = compare(results, sides(results.scale), heading="Weighting")
    table.caption += (
        " All rows walk the same paths. The listing's weighting is our default; path is the plain "
        "integral, which the paper does not use."
    )
    return table


@claim(
    "I.1",
    "A map sums, approximately, to the fall in score along its path.",
    "Holds if the 95% interval of the mean relative gap is below 0.2, and does not if it is above.",
)
def efficient(results: Results) -> Finding:
    def gap(weighting: str) -> Finding:
        paired = results.paired({weighting: sides(results.scale)[weighting]})
        return below(scores(paired, "completeness")[weighting], 0.2, "Relative gap")

    others = [(f"weighting={name}", attempt(gap, name)) for name in ("algorithm", "equation")]
    return across_readings(gap("listing"), others)
