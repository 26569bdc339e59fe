"""The paper's three ways of weighting a step, and the plain path integral."""

from . import (
    Finding,
    Results,
    Run,
    Table,
    below,
    claim,
    compare,
    output,
    scores,
)
from .common.protocol import METRICS, by_option, imagenet
from .common.readings import open_in


def sides(scale: str) -> dict[str, Run]:
    base = imagenet(scale, *METRICS, "entropy", "completeness")
    return by_option(base, "weighting", ("listing", "algorithm", "equation", "path"))


def runs(scale: str) -> list[Run]:
    return [imagenet(scale, "completeness"), *sides(scale).values()]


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
    "Holds if the mean relative gap is significantly below 0.2, and does not if above.",
    open_in(),
    headline=8,
)
def efficient(results: Results) -> Finding:
    paired = results.paired({"DCAPM": imagenet(results.scale, "completeness")})
    return below(scores(paired, "completeness")["DCAPM"], 0.2, "Relative gap")
