"""Table 15 (E.2): the size of the mask."""

from . import BEATS, Finding, Results, Run, Table, beats, claim, compare, output
from .common.protocol import by_option, imagenet
from .common.readings import ablated

PAPER = {
    "4": (".03397", ".00190", ".00025"),
    "8": (".03619", ".00023", ".00040"),
    "16": (".03647", ".00036", ".00019"),
    "32": (".03381", ".00046", ".00017"),
}


def sides(scale: str) -> dict[str, Run]:
    return by_option(imagenet(scale), "mask_size", map(int, PAPER))


@output("table_15", "The size of the mask")
def layout(results: Results) -> Table:
    return compare(results, sides(results.scale), paper=PAPER, heading="Cells per side")


@claim(
    "E.2",
    "A mask of 8 x 8 cells gives the best Non-Sensitivity.",
    BEATS,
    ablated("non_sensitivity"),
)
def best_size(results: Results) -> Finding:
    return beats(results.paired(sides(results.scale)), "8", "non_sensitivity")
