"""Table 6 (C.7): Flowers and Oxford-Pet."""

from collections.abc import Iterable
from functools import partial

from . import BEATS, Finding, Results, Run, Table, claim, compare, output, stacked
from .common.comparisons import FLOWERS, PETS
from .common.readings import HALF, Test, at_least_half, dcapm_wins, on_each, open_in

SAMPLES = 50


def blocks(scale: str) -> dict[str, dict[str, Run]]:
    return {each.name: each.sides(scale) for each in (FLOWERS, PETS)}


def runs(scale: str) -> Iterable[Run]:
    return [run for sides in blocks(scale).values() for run in sides.values()]


@output("table_06", "Flowers and Oxford-Pet")
def layout(results: Results) -> Table:
    return stacked(
        {
            each.name: partial(compare, results, each.sides(results.scale), paper=each.printed)
            for each in (FLOWERS, PETS)
        }
    )


def _on_both(results: Results, column: str, test: Test = dcapm_wins) -> Finding:
    return on_each(results, blocks(results.scale), column, test)


@claim(
    "C.7",
    "On Flowers and Oxford-Pet, DCAPM has the best Non-Sensitivity.",
    BEATS,
    open_in("non_sensitivity"),
    headline=5,
)
def non_sensitivity(results: Results) -> Finding:
    return _on_both(results, "non_sensitivity")


@claim(
    "C.7",
    "On Flowers and Oxford-Pet, DCAPM has the best Dummy Consistency.",
    BEATS,
    open_in("dummy_consistency"),
    headline=6,
)
def consistency(results: Results) -> Finding:
    return _on_both(results, "dummy_consistency")


@claim("C.7", "On Flowers, DCAPM has the highest DiffID.", BEATS, open_in("diffid"))
def faithful(results: Results) -> Finding:
    return dcapm_wins(results.paired(FLOWERS.sides(results.scale)), "diffid")


@claim(
    "C.7",
    "On Flowers and Oxford-Pet, DCAPM's DiffID is competitive with FullGrad and DGA.",
    HALF,
    open_in("diffid"),
    headline=4,
)
def competitive(results: Results) -> Finding:
    return _on_both(results, "diffid", at_least_half)
