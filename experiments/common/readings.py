"""What the paper leaves open: DCAPM's own choices, and the readings of a metric that fit."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import pandas as pd

from dcapm.study import fit
from dcapm.study.artefacts import Readings
from dcapm.study.claims import Sides
from dcapm.study.stored import Stored

from .. import Finding, Results, Run, all_of, attempt, beats
from .comparisons import COMPARISONS, Comparison
from .protocol import METRICS

Test = Callable[[Sides, str], Finding]  # of paired rows, by one column
Choices = Mapping[str, Mapping[str, Any]]
# Where the paper gives DCAPM in more than one way (docs/dcapm.md), the ways that we did not take.
WEIGHTINGS: Choices = {
    "weighting of Algorithm 1": {"method.weighting": "algorithm"},
    "weighting of Equation 27": {"method.weighting": "equation"},
}
PATHS: Choices = {
    "cyclic rate": {"method.schedule": "cyclic"},
    "rate 0.001": {"method.lr": 0.001},
    "reference zero": {"reference": "zero"},
}
FITS = 0.5  # the largest misfit
HALF = (
    "Competitive means at least half of their score, as in the paper's own Oxford-Pet column. "
    "Holds if it is significantly above half of each, and does not if significantly below one."
)


def blocks(results: Results, metric: str, dcapm: bool = False) -> dict[Comparison, fit.Block]:
    """The scores to fit. DCAPM's take no part in that: it has blocks of its own."""
    found = {}
    for each in (each for each in COMPARISONS if metric in each.metrics):
        printed = {k: v for k, v in each.values(metric).items() if dcapm or k != "DCAPM"}
        runs = {k: each.sides(results.scale)[k].scored(f"{metric}_readings") for k in printed}
        own = results.under()
        found[each] = fit.block(each.table, printed, own.paired(runs), metric)
        # More samples may have the plain score than have its readings.
        results.sources += [s._replace(n=found[each].values.shape[2]) for s in own.sources]
    return found


def ranked(results: Results, metric: str, intervals: bool = False) -> pd.DataFrame:
    return fit.ranked(list(blocks(results, metric).values()), metric, intervals)


@lru_cache(len(METRICS))
def _fitting(stored: Stored, scale: str, metric: str) -> list[str]:
    """Those that fit, or may yet with more samples. The closest is always tried."""
    order = ranked(Results(stored, scale), metric, intervals=True).dropna(subset="misfit")
    tried = order[["misfit", "low"]].min(axis=1) <= FITS
    return list(order.index[tried | (order["misfit"].rank(method="first") == 1)])


def open_in(*metrics: str, choices: Choices | None = None) -> Readings:
    """For a claim that rests on these metrics. By default all of DCAPM's choices bear on it."""
    return Readings(
        {**WEIGHTINGS, **PATHS} if choices is None else choices,
        metrics,
        lambda results, metric: _fitting(results.stored, results.scale, metric),
    )


def ablated(*metrics: str) -> Readings:
    """Choices are varied one at a time, and an ablation varies one itself."""
    return open_in(*metrics, choices={})


ON_TEXTS = open_in(choices=WEIGHTINGS)  # the paper gives their rate and their reference


def dcapm_wins(sides: Sides, column: str) -> Finding:
    return beats(sides, "DCAPM", column)


def at_least_half(sides: Sides, column: str) -> Finding:
    return beats({k: sides[k] for k in ("DCAPM", "FullGrad", "DGA")}, "DCAPM", column, share=0.5)


def on_each(
    results: Results, blocks: Mapping[str, Mapping[str, Run]], column: str, test: Test = dcapm_wins
) -> Finding:
    """A claim about several datasets or networks."""

    def on_one(runs: Mapping[str, Run]) -> Finding:
        return test(results.paired({k: run.scored(column) for k, run in runs.items()}), column)

    return all_of({name: attempt(on_one, runs) for name, runs in blocks.items()})
