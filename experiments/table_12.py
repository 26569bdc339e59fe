"""Table 12 (E.1): DCAPM with and without the nullification of dummy interactions."""

from . import BEATS, Finding, Results, Run, Table, beats, claim, compare, output
from .common.protocol import METRICS, imagenet
from .common.readings import ablated

PAPER = {
    "Selection only": (".0334", ".00190", ".005985"),
    "With nullification": (".0362", ".00023", ".000398"),
}


def sides(scale: str) -> dict[str, Run]:
    return {
        "Selection only": imagenet(scale).using("dcapm", nullify_interactions=False),
        "With nullification": imagenet(scale),
    }


@output("table_12", "Nullifying dummy interactions")
def layout(results: Results) -> Table:
    return compare(results, sides(results.scale), paper=PAPER, heading="DCAPM")


@claim("E.1", "Nullifying dummy interactions improves all three scores.", BEATS, ablated(*METRICS))
def helps(results: Results) -> Finding:
    return beats(results.paired(sides(results.scale)), "With nullification", *METRICS)
