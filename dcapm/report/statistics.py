"""Means with their uncertainty, and paired tests."""

from collections.abc import Hashable, Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

ALPHA = 0.05
POWER = 0.8  # of the samples that are said to decide a comparison
FLIPS = 4999
FEWEST = 6  # with fewer pairs, no permutation test reaches ALPHA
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
    known = np.fromiter(values, float)
    return _estimate(known[~np.isnan(known)].tobytes())


@lru_cache(2048)  # a report gives most of them twice, in words and in a file
def _estimate(values: bytes) -> Estimate:
    from scipy.stats import bootstrap

    known = np.frombuffer(values)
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
    differences: np.ndarray  # NaN where either side has no score

    @property
    def telling(self) -> bool:
        """A score that is undefined for most samples decides nothing."""
        return 2 * self.n >= len(self.differences)

    @property
    def clear(self) -> bool:
        return self.telling and self.p < ALPHA

    @property
    def needed(self) -> float:
        """How many samples would make it clear, if its mean and spread stayed."""
        if self.clear:
            return 0
        if not self.telling or self.n < 2:
            return np.inf
        error = np.nanstd(self.differences, ddof=1) / self.n**0.5
        return max(
            enough(len(self.differences), self.mean, error), FEWEST * len(self.differences) / self.n
        )

    def __str__(self) -> str:
        return f"{interval(estimate(self.differences))}, p={self.p:.2g}"

    def facts(self) -> dict[str, float]:
        """For a CSV file."""
        _, low, high, _ = estimate(self.differences)
        found = {"difference": self.mean, "low": low, "high": high, "n": self.n}
        return found | {"of": len(self.differences), "p_adjusted": self.p}


def enough(samples: int, gap: float, error: float) -> float:
    """How many samples would show that a `gap` is real. With these, it has that standard error."""
    from scipy.stats import norm

    reach = norm.ppf(1 - ALPHA / 2) + norm.ppf(POWER)
    return max(samples * (reach * error / gap) ** 2, samples + 1) if abs(gap) > 0 else np.inf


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
        return Lead(mean, len(known), 1.0, differences)
    if 2 ** len(changed) <= FLIPS:  # few enough to try them all
        found = permutation_test((changed,), np.mean, permutation_type="samples")
    else:  # the same test, far faster than `permutation_test` draws it
        random = np.random.default_rng(0)

        def flipped(size: tuple[int, ...]) -> np.ndarray:
            return changed * (2 * random.integers(2, size=size, dtype=np.int8) - 1)

        found = monte_carlo_test(changed, flipped, np.mean, n_resamples=FLIPS, batch=500)
    return Lead(mean, len(known), float(found.pvalue), differences)


def failures_last(table: "pd.DataFrame", failed: "pd.DataFrame", higher: bool) -> "pd.DataFrame":
    """Where a method `failed` to give a map, it gets the worst score in the whole table."""
    return table.mask(failed, table.min(axis=None) if higher else table.max(axis=None))


class Standing(NamedTuple):
    top: Hashable | None  # the column with the best mean
    leads: dict[Hashable, Lead]  # of that one over each other
    counted: dict[Hashable, Lead]  # the same by `failures_last`, if any map failed
    best: Hashable | None  # `top`, if it is significantly better than each other, both ways


def standing(
    table: "pd.DataFrame", higher: bool | None, failed: "pd.DataFrame | None" = None
) -> Standing:
    means = table.mean().dropna()
    if higher is None or len(means) < 2:
        return Standing(None, {}, {}, None)
    top: Hashable = means.idxmax() if higher else means.idxmin()
    ways = [table]
    if failed is not None and failed.any(axis=None):
        ways.append(failures_last(table, failed, higher))
    tested = [leads({k: (way[top], way[k]) for k in means.index if k != top}) for way in ways]
    clear = all(x.clear and (x.mean > 0) == higher for way in tested for x in way.values())
    return Standing(top, tested[0], tested[1] if tested[1:] else {}, top if clear else None)
