"""A control: DCAPM's weighting nearly squares each contribution, so square IG's map too."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import pandas as pd

from dcapm.job import Job
from dcapm.metrics import Case, score_columns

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
from ._protocol import dcapm_wins, imagenet
from ._results import same_samples
from ._samples import batch_of, items_of
from .figure_14 import Unsigned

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
    method, items, rows = Unsigned(**vars(job.method)), items_of(job), []
    for start in range(0, len(items), size := job.batch_size()):
        batch = batch_of(job, items[start : start + size])
        case = Case(batch, method.explain(job.net, batch), job.net, method)
        found = {metric.name: metric.score(case) for metric in job.metrics}
        for place, status in enumerate(case.maps.status):
            columns = score_columns({name: each[place] for name, each in found.items()})
            rows.append({"sample_id": items[start + place].id, "status": status} | columns)
    return {"rows": pd.DataFrame(rows), "weights": job.model.fingerprint}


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
