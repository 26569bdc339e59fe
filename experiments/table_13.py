"""Table 13 (E.2): the weight of the L1 term."""

from . import BEATS, Finding, Results, Run, Table, beats, claim, compare, output
from .common.protocol import by_option, imagenet
from .common.readings import ablated

PAPER = {
    "0": (".0299", ".00056", ".000472"),
    "0.0001": (".0362", ".00023", ".000398"),
    "0.1": (".0334", ".00190", ".000385"),
}


def sides(scale: str) -> dict[str, Run]:
    return by_option(imagenet(scale), "l1", (0, 0.0001, 0.1))


@output("table_13", "The weight of the L1 term")
def layout(results: Results) -> Table:
    return compare(results, sides(results.scale), paper=PAPER, heading="λ")


@claim(
    "E.2",
    "λ = 0.0001 gives the best DiffID and Non-Sensitivity.",
    BEATS,
    ablated("diffid", "non_sensitivity"),
)
def best_weight(results: Results) -> Finding:
    return beats(results.paired(sides(results.scale)), "0.0001", "diffid", "non_sensitivity")
