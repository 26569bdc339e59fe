"""A control: DCAPM's weighting nearly squares each contribution, so square IG's map too."""

from functools import partial

from . import BEATS, Finding, Results, Run, Table, claim, compare, output, stacked
from .common.protocol import imagenet
from .common.readings import dcapm_wins, open_in

COLUMNS = ("diffid", "entropy", "dummy_consistency", "dummy_consistency_kept")
SIGNED, UNSIGNED = "IG squared, with signs", "IG squared, without signs"


def signs_kept(scale: str) -> dict[str, Run]:
    base = imagenet(scale, *COLUMNS)
    return {
        "DCAPM": base,
        "Its path, unweighted": base.using("dcapm", weighting="path"),
        "IG": base.using("ig"),
        SIGNED: base.using("ig", power=2),
    }


def signs_lost(scale: str) -> dict[str, Run]:
    base = imagenet(scale, *COLUMNS)
    return {"DCAPM": base, UNSIGNED: base.using("unsigned_ig", power=2)}


def runs(scale: str) -> list[Run]:
    return [*signs_kept(scale).values(), *signs_lost(scale).values()]


@output("squared", "The squared control")
def layout(results: Results) -> Table:
    blocks = {"Signs kept": signs_kept(results.scale), "Signs lost": signs_lost(results.scale)}
    table = stacked({name: partial(compare, results, sides) for name, sides in blocks.items()})
    table.caption += (
        " With its signs a square keeps the order of a map's elements, so a score that it improves "
        "rewards peaks; Consistency (kept) is a rank correlation, which it cannot change. Dummy "
        "Consistency scores a map's lowest values: the most negative ones if it has signs, and "
        "those near zero if, like DCAPM's, it has next to none."
    )
    return table


def _against(results: Results, other: str, column: str) -> Finding:
    sides = signs_kept(results.scale) | signs_lost(results.scale)
    runs = {name: sides[name].scored(column) for name in ("DCAPM", other)}
    return dcapm_wins(results.paired(runs), column)


@claim("", "DCAPM's Dummy Consistency is better than that of IG's map, plainly squared.", BEATS)
def consistency(results: Results) -> Finding:
    return _against(results, UNSIGNED, "dummy_consistency")


@claim("", "DCAPM's entropy is lower than that of IG's map, squared.", BEATS)
def entropy(results: Results) -> Finding:
    return _against(results, SIGNED, "entropy")


@claim(
    "I.6",
    "Removing dummies changes the rest of DCAPM's map less than it does IG's.",
    BEATS,
    open_in(),
)
def axiom(results: Results) -> Finding:
    return _against(results, "IG", "dummy_consistency_kept")
