"""Table 16 (E.3): a constant and a cyclic learning rate."""

from . import BEATS, Finding, Results, Run, Table, beats, claim, compare, output
from .common.protocol import by_option, imagenet
from .common.readings import ablated

PAPER = {"constant": (".0362", ".00023", ".000398"), "cyclic": (".0349", ".00023", ".000218")}


def sides(scale: str) -> dict[str, Run]:
    return by_option(imagenet(scale), "schedule", PAPER)


@output("table_16", "The cyclic learning rate")
def layout(results: Results) -> Table:
    return compare(results, sides(results.scale), paper=PAPER, heading="Rate")


@claim("E.3", "A cyclic rate improves Dummy Consistency.", BEATS, ablated("dummy_consistency"))
def more_consistent(results: Results) -> Finding:
    return beats(results.paired(sides(results.scale)), "cyclic", "dummy_consistency")


@claim("E.3", "A constant rate gives the higher DiffID.", BEATS, ablated("diffid"))
def less_faithful(results: Results) -> Finding:
    return beats(results.paired(sides(results.scale)), "constant", "diffid")
