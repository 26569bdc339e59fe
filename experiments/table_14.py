"""Table 14 (E.2): the quantile below which a cell counts as a dummy."""

from . import (
    CLOSE,
    Finding,
    Results,
    Run,
    Table,
    all_of,
    claim,
    close_to,
    compare,
    output,
    title_of,
)
from .common.protocol import METRICS, by_option, imagenet
from .common.readings import ablated

PAPER = {
    "0.001": (".0359", ".00022", ".000474"),
    "0.01": (".0359", ".00022", ".000474"),
    "0.1": (".0362", ".00023", ".000398"),
    "0.2": (".0348", ".00019", ".000465"),
}


def sides(scale: str) -> dict[str, Run]:
    return by_option(imagenet(scale), "tau", map(float, PAPER))


@output("table_14", "The dummy threshold")
def layout(results: Results) -> Table:
    return compare(results, sides(results.scale), paper=PAPER, heading="τ")


@claim(
    "E.2",
    "The scores hardly depend on τ.",
    f"Hardly means by less than 20% of the score at τ = 0.1, as in the paper's table. {CLOSE}",
    ablated(*METRICS),
)
def robust(results: Results) -> Finding:
    paired = results.paired(sides(results.scale))
    return all_of({title_of(name): close_to(paired, "0.1", name, 0.2) for name in METRICS})
