"""A control: DCAPM's weighting nearly squares each contribution, so square IG's map too."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import pandas as pd

from dcapm.job import Job

from . import (
    BEATS,
    Finding,
    Measure,
    Missing,
    Results,
    Run,
    Table,
    claim,
    compare,
    output,
    stacked,
)
from ._compare import tabulate
from ._controls import Unsigned, rows_of
from ._protocol import dcapm_wins, imagenet
from ._results import same_samples

COLUMNS = ("diffid", "entropy", "dummy_consistency", "dummy_consistency_kept")
SIGNED, UNSIGNED = "IG squared, with signs", "IG squared, without signs"


def sides(scale: str) -> dict[str, Run]:
    base = imagenet(scale, *COLUMNS)
    return {
        "DCAPM": base,
        "Its path, unweighted": base.using("dcapm", weighting="path"),
        "IG": base.using("ig"),
        SIGNED: base.using("ig", power=2),
    }


def runs(scale: str) -> Iterable[Run]:
    return sides(scale).values()


def unsigned(job: Job) -> dict[str, Any]:
    """Rows for a square that loses its signs, which no run gives."""
    return {"rows": rows_of(job, Unsigned(**vars(job.method))), "weights": job.model.fingerprint}


def measures(scale: str) -> list[Measure]:
    return [Measure(unsigned, [sides(scale)[SIGNED]], seconds=30)]


def _without_signs(results: Results) -> dict[str, pd.DataFrame]:
    found = results.measured(measures(results.scale)[0])
    ours = results.rows(sides(results.scale)["DCAPM"].scored("dummy_consistency"))
    ours = ours[ours["weights"] == found["weights"]]
    paired = same_samples({"DCAPM": ours, UNSIGNED: found["rows"].set_index("sample_id")})
    if paired["DCAPM"].empty:
        raise Missing("DCAPM and the unsigned square share no samples or weights")
    return paired


@output("squared", "The squared control")
def layout(results: Results) -> Table:
    table = stacked(
        {
            "Signs kept": partial(compare, results, sides(results.scale)),
            "Signs lost": lambda: tabulate(_without_signs(results), ["DCAPM", UNSIGNED], COLUMNS),
        }
    )
    table.caption += (
        " With its signs a square keeps the order of a map's elements, so a score that it improves "
        "rewards peaks; Consistency (kept) is a rank correlation, which it cannot change. Dummy "
        "Consistency scores a map's lowest values: the most negative ones if it has signs, and "
        "those near zero if, like DCAPM's, it has next to none."
    )
    return table


def _against(results: Results, other: str, column: str) -> Finding:
    runs = {name: sides(results.scale)[name].scored(column) for name in ("DCAPM", other)}
    return dcapm_wins(results.paired(runs), column)


@claim("", "DCAPM's Dummy Consistency is better than that of IG's map, plainly squared.", BEATS)
def consistency(results: Results) -> Finding:
    return dcapm_wins(_without_signs(results), "dummy_consistency")


@claim("", "DCAPM's entropy is lower than that of IG's map, squared.", BEATS)
def entropy(results: Results) -> Finding:
    return _against(results, SIGNED, "entropy")


@claim("I.6", "Removing dummies changes the rest of DCAPM's map less than it does IG's.", BEATS)
def axiom(results: Results) -> Finding:
    return _against(results, "IG", "dummy_consistency_kept")
