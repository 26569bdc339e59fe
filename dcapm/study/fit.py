"""How closely each reading of a metric gives printed means, with one free factor for each table."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dcapm.metrics._readings import readings_of
from dcapm.metrics.registry import metric_fact
from dcapm.study.claims import Sides
from dcapm.study.results import Missing, is_scored, same_samples

RESAMPLES = 500


class Block(NamedTuple):
    """One dataset of a printed table."""

    table: str
    printed: pd.Series  # by method
    values: np.ndarray  # (readings, methods, samples)

    def means(self, samples: Any = slice(None)) -> np.ndarray:
        """(readings, methods). A score that is undefined for most samples has none."""
        values = self.values[..., samples]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return np.where(np.isnan(values).mean(2) > 0.5, np.nan, np.nanmean(values, 2))

    def without(self, method: str) -> "Block":
        kept = self.printed.index != method
        return self._replace(printed=self.printed[kept], values=self.values[:, kept])


def readings(metric: str) -> dict[str, dict[str, Any]]:
    """Each one's choices by its column, ours first."""
    return readings_of(metric, metric_fact(f"{metric}_readings", "CHOICES"))


def block(table: str, printed: Mapping[str, float], sides: Sides, metric: str) -> Block:
    scored = {name: rows[is_scored(rows, f"{metric}_readings")] for name, rows in sides.items()}
    scored, columns = same_samples(scored), list(readings(metric))
    values = np.stack([scored[name].reindex(columns=columns).to_numpy(float).T for name in printed])
    if not values.shape[2]:
        raise Missing(f"Not every run has been scored by {metric}_readings")
    return Block(table, pd.Series(printed, dtype=float), values.swapaxes(0, 1))


def fitted(
    blocks: Sequence[Block], samples: Sequence[Any] = ()
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each reading's misfit, and its least-squares factor by table.

    The misfit is the root mean square error over the printed values' own standard deviation: 0 if
    they are met, and 1 if a constant does as well. Each table counts in units of its mean.
    """
    means = [each.means(*samples[place : place + 1]) for place, each in enumerate(blocks)]
    error, spread, factors = np.zeros(len(means[0])), 0.0, {}
    for table in dict.fromkeys(each.table for each in blocks):
        parts = [place for place, each in enumerate(blocks) if each.table == table]
        printed = np.concatenate([blocks[place].printed for place in parts])
        ours = np.concatenate([means[place] for place in parts], 1)
        size = (ours**2).sum(1)
        factors[table] = (ours @ printed / np.where(size == 0, 1, size)).clip(0)
        error += (((factors[table][:, None] * ours - printed) / printed.mean()) ** 2).sum(1)
        spread += ((printed / printed.mean() - 1) ** 2).sum()
    return np.sqrt(error / spread), factors


def ranked(blocks: Sequence[Block], metric: str, intervals: bool = False) -> pd.DataFrame:
    """A row per reading, by its column, the closest first. The factors are named by table."""
    from scipy.stats import bootstrap

    misfit, factors = fitted(blocks)
    frame = pd.DataFrame.from_dict(readings(metric), "index").assign(misfit=misfit, **factors)
    counts = [each.values.shape[2] for each in blocks]
    if intervals:
        frame["low"] = frame["high"] = np.nan
    if intervals and min(counts) > 1:
        with warnings.catch_warnings(action="ignore"):  # of readings that have no misfit
            drawn = bootstrap(
                [np.arange(count) for count in counts],
                lambda *samples: fitted(blocks, samples)[0],
                vectorized=False,
                n_resamples=RESAMPLES,
                method="percentile",
                rng=0,
            ).bootstrap_distribution
            low, high = np.nanpercentile(drawn, [2.5, 97.5], axis=1)
        # Noise alone raises a misfit, and resampling adds more, so the interval is the wider of the
        # percentile one and its reflection.
        frame["low"] = np.minimum(low, 2 * misfit - high).clip(0)
        frame["high"] = np.maximum(high, 2 * misfit - low)
    return frame.sort_values("misfit", kind="stable")
