"""A control: DCAPM's weighting nearly squares each contribution, so square IG's map too."""

from collections.abc import Iterable

from . import BEATS, Finding, Results, Run, Table, claim, compare, output
from ._protocol import dcapm_wins, imagenet


def sides(scale: str) -> dict[str, Run]:
    base = imagenet(scale, "diffid", "entropy", "dummy_consistency", "dummy_consistency_kept")
    return {
        "DCAPM": base,
        "Its path, unweighted": base.using("dcapm", weighting="path"),
        "IG": base.using("ig"),
        "IG squared": base.using("ig", power=2),
    }


def runs(scale: str) -> Iterable[Run]:
    return sides(scale).values()


@output("squared", "The squared control")
def layout(results: Results) -> Table:
    table = compare(results, sides(results.scale))
    table.caption += (
        " Squaring keeps the order of a map's elements, so a score that it improves rewards "
        "peaks. Consistency (kept) is a rank correlation, which squaring cannot change."
    )
    return table


def _against(results: Results, other: str, column: str) -> Finding:
    runs = sides(results.scale)
    return dcapm_wins(results.paired({name: runs[name] for name in ("DCAPM", other)}), column)


@claim("", "DCAPM's Dummy Consistency is better than that of IG's map, squared.", BEATS)
def consistency(results: Results) -> Finding:
    return _against(results, "IG squared", "dummy_consistency")


@claim("", "DCAPM's entropy is lower than that of IG's map, squared.", BEATS)
def entropy(results: Results) -> Finding:
    return _against(results, "IG squared", "entropy")


@claim("I.6", "Removing dummies changes the rest of DCAPM's map less than it does IG's.", BEATS)
def axiom(results: Results) -> Finding:
    return _against(results, "IG", "dummy_consistency_kept")
