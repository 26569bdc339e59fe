"""Means with their uncertainty."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float
    n: int

    def __str__(self) -> str:
        if self.n < 2:
            return f"{self.mean:.4g}" if self.n else "no value"
        return f"{self.mean:.4g} [{self.low:.4g}, {self.high:.4g}]"


def estimate(values: Iterable[float]) -> Estimate:
    """The mean of the values that are not NaN, with a seeded 95% percentile bootstrap interval."""
    from scipy.stats import bootstrap

    known = np.fromiter(values, float)
    known = known[~np.isnan(known)]
    if len(known) < 2:
        return Estimate(known[0] if len(known) else np.nan, np.nan, np.nan, len(known))
    found = bootstrap((known,), np.mean, n_resamples=2000, batch=100, method="percentile", rng=0)
    low, high = found.confidence_interval
    return Estimate(known.mean(), low, high, len(known))
