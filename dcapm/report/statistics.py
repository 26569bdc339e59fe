"""Means with their uncertainty, and paired tests."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

ALPHA = 0.05
FLIPS = 4999
Key = TypeVar("Key", bound=Hashable)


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


def number(value: float, sign: bool = False) -> str:
    """Three significant digits, with a short exponent for what is very small."""
    plus = "+" if sign else ""
    if value == 0 or abs(value) >= 100:
        return f"{value:{plus}.0f}"
    if abs(value) < 1e-3:
        return f"{value:{plus}.1e}".replace("e-0", "e-")
    return f"{value:{plus}#.{4 if abs(value) >= 10 else 3}g}".rstrip(".")


def interval(found: Estimate) -> str:
    if np.isnan(found.low):
        return number(found.mean) if found.n else "no value"
    return f"{number(found.mean)} [{number(found.low)}, {number(found.high)}]"


class Lead(NamedTuple):
    mean: float  # of the first side less the second
    n: int
    p: float


def leads(pairs: Mapping[Key, tuple[Any, Any]]) -> dict[Key, Lead]:
    """Paired comparisons over the samples where neither side is NaN, tested as one family.

    Each is a two-sided permutation test of the mean difference, which unlike a t-test keeps its
    power when scores span orders of magnitude. P-values are adjusted after Benjamini and Hochberg.
    """
    from scipy.stats import false_discovery_control

    raw = [_lead(np.asarray(a, float) - np.asarray(b, float)) for a, b in pairs.values()]
    adjusted = false_discovery_control([lead.p for lead in raw]) if raw else []
    return {k: lead._replace(p=float(p)) for k, lead, p in zip(pairs, raw, adjusted, strict=True)}


def _lead(differences: np.ndarray) -> Lead:
    from scipy.stats import monte_carlo_test, permutation_test

    known = differences[~np.isnan(differences)]
    mean, changed = float(known.mean()) if len(known) else np.nan, known[known != 0]
    if len(changed) < 2:
        return Lead(mean, len(known), 1.0)
    if 2 ** len(changed) <= FLIPS:  # few enough to try them all
        found = permutation_test((changed,), np.mean, permutation_type="samples")
    else:  # the same test, far faster than `permutation_test` draws it
        random = np.random.default_rng(0)

        def flipped(size: tuple[int, ...]) -> np.ndarray:
            return changed * (2 * random.integers(2, size=size, dtype=np.int8) - 1)

        found = monte_carlo_test(changed, flipped, np.mean, n_resamples=FLIPS, batch=500)
    return Lead(mean, len(known), float(found.pvalue))


def best(table: "pd.DataFrame", higher: bool | None) -> Hashable | None:
    """The column that is significantly better than each of the others, if there is one."""
    means = table.mean().dropna()
    if higher is None or len(means) < 2:
        return None
    top: Hashable = means.idxmax() if higher else means.idxmin()
    tested = leads({other: (table[top], table[other]) for other in means.index if other != top})
    clear = all(lead.p < ALPHA and (lead.mean > 0) == higher for lead in tested.values())
    return top if clear else None
