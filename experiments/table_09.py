"""Table 9 (C.11): how Dummy Consistency correlates with four other metrics."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import bootstrap, rankdata

from dcapm.report.statistics import Estimate, enough, failures_last, interval
from dcapm.study.claims import FEWEST
from dcapm.study.results import failures
from dcapm.study.tables import QUANTITIES, lost

from . import Cell, Finding, Missing, Results, Run, Table, claim, judge, output, scores
from .common.protocol import METHODS, METRICS, by_method, imagenet
from .common.readings import open_in

# Each column's heading, and the sign that makes higher better.
COLUMNS = {
    "insertion": ("Insertion", 1),
    "deletion": ("1 - Deletion", -1),
    "diffid": ("DiffID", 1),
    "non_sensitivity": ("1 - Non-Sensitivity", -1),
}
PAPER = {"Pearson": (0.226, 0.093, 0.167, 0.049), "Spearman": (0.273, 0.107, 0.322, 0.019)}
LOW = 0.5
SAMPLES = 50


def sides(scale: str) -> dict[str, Run]:
    return by_method(imagenet(scale, "dummy_consistency", *COLUMNS), METHODS)


def correlation(first: pd.DataFrame, second: pd.DataFrame, ranked: bool) -> Estimate:
    """Over all cells of two tables of photos by methods. The interval resamples whole photos."""
    both = np.stack([table.to_numpy() for table in first.align(second, join="inner")])
    transform: Callable[[Any], Any] = (lambda x: rankdata(x, axis=1)) if ranked else np.asarray

    def statistic(photos: np.ndarray) -> float:
        values = both[:, photos].reshape(2, -1)
        values = values[:, ~np.isnan(values).any(0)]
        varied = values.size and np.ptp(values, axis=1).all()
        return float(np.corrcoef(transform(values))[0, 1]) if varied else np.nan

    photos, n = np.arange(both.shape[1]), int((~np.isnan(both).any(0)).sum())
    if np.isnan(value := statistic(photos)):
        return Estimate(np.nan, np.nan, np.nan, 0)
    if len(photos) < FEWEST:
        return Estimate(value, np.nan, np.nan, n)
    found = bootstrap((photos,), statistic, n_resamples=500, batch=50, method="percentile", rng=0)
    low, high = found.confidence_interval
    return Estimate(value, low, high, n)


def _correlations(
    results: Results, counted: bool = False
) -> tuple[dict[tuple[str, str], Estimate], dict[str, int]]:
    paired = results.paired(sides(results.scale))
    tables = {column: scores(paired, column) for column in ("dummy_consistency", *COLUMNS)}
    if any(len(table.columns) < len(paired) for table in tables.values()):
        raise Missing("Not every method has been scored by all five metrics")
    for column, table in tables.items() if counted else ():
        higher = bool(QUANTITIES[column].higher)
        tables[column] = failures_last(table, failures(paired, table), higher)
    found = {
        (kind, column): correlation(
            -tables["dummy_consistency"], sign * tables[column], kind == "Spearman"
        )
        for kind in PAPER
        for column, (_, sign) in COLUMNS.items()
    }
    return found, lost(pd.concat(paired.values()))


@output("table_09", "Correlation of Dummy Consistency with other metrics")
def layout(results: Results) -> Table:
    found, gone = _correlations(results)
    rows, data = [], []
    for kind, printed in PAPER.items():
        cells = []
        for column, paper in zip(COLUMNS, printed, strict=True):
            each = found[kind, column]
            cells.append(Cell(interval(each), f"n={each.n}; paper {paper}"))
            data.append(
                {"kind": kind, "score": column, "r": each.mean, **each._asdict(), "paper": paper}
            )
        rows.append([Cell(kind), *cells])
    caption = (
        "Correlations of 1 - Dummy Consistency with each metric, over the n maps that the paper's "
        "ten methods give. The 95% bootstrap intervals resample whole photos, because one photo's "
        f"maps are not independent. {gone['empty']} maps were empty and {gone['failed']} failed."
    )
    header = ["", *(heading for heading, _ in COLUMNS.values())]
    return Table(header, rows, caption, pd.DataFrame(data).drop(columns="mean"))


@claim(
    "C.11",
    "Dummy Consistency has a low but positive correlation with the other four metrics.",
    f"Holds if all eight 95% intervals lie between 0 and {LOW}, and does not if one lies wholly "
    "outside that range.",
    open_in(*METRICS),
)
def low_and_positive(results: Results) -> Finding:
    found, gone = _correlations(results)
    photos = min(source.n for source in results.sources)
    counted = _in_range(_correlations(results, True)[0], photos) if any(gone.values()) else None
    return _in_range(found, photos)._replace(counted=counted)


def _in_range(found: dict[tuple[str, str], Estimate], photos: int) -> Finding:
    if any(2 * each.n < photos * len(METHODS) for each in found.values()):
        return judge(False, False, "A score is undefined for most maps.")
    inside = all(each.low > 0 and each.high < LOW for each in found.values())
    outside = any(each.high < 0 or each.low > LOW for each in found.values())
    listed = (f"{kind} with {COLUMNS[c][0]} {interval(each)}" for (kind, c), each in found.items())
    # Each interval must clear the nearer end of the range, from the side that it is on.
    needed: dict[bool, list[float]] = {True: [], False: []}
    for each in found.values():
        gap, error = min(each.mean, LOW - each.mean), (each.high - each.low) / 3.92
        needed[gap > 0].append(enough(photos, gap, error) if error > 0 else np.inf)
    to_hold = np.inf if needed[False] else max(needed[True])
    to_fail = min(needed[False], default=np.inf)
    return judge(inside, outside, f"{'; '.join(listed)}.", to_hold=to_hold, to_fail=to_fail)
