"""From paired scores to a verdict."""

from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple

import pandas as pd

from dcapm.report.statistics import ALPHA, Lead, estimate, interval, leads, number
from dcapm.study.results import Missing, scores
from dcapm.study.tables import QUANTITIES

FEWEST = 8  # below this a bootstrap interval is far too narrow
BEATS = (
    "Holds if it is significantly better in every comparison, and does not if it is "
    "significantly worse in any."
)
CLOSE = (
    "Holds if each 95% interval of the paired change lies within that margin, and does not if one "
    "lies wholly outside it."
)


class Verdict(StrEnum):
    HOLDS = "holds"
    FAILS = "does not hold"
    READING = "depends on our reading"
    INCONCLUSIVE = "inconclusive"
    NOT_RUN = "not run"


class Finding(NamedTuple):
    verdict: Verdict
    evidence: str


def judge(holds: bool, fails: bool, evidence: str) -> Finding:
    """Inconclusive unless the evidence is clear one way."""
    verdict = Verdict.FAILS if fails else Verdict.HOLDS if holds else Verdict.INCONCLUSIVE
    return Finding(verdict, evidence)


def below(values: Iterable[float], limit: float, what: str) -> Finding:
    """Whether the 95% interval of the mean lies below `limit` (holds) or above it (does not)."""
    found = estimate(values)
    enough = found.n >= FEWEST
    evidence = f"{what}: {interval(found)}, n={found.n}."
    return judge(enough and found.high < limit, enough and found.low > limit, evidence)


def close_to(sides: Mapping[str, pd.DataFrame], ours: str, column: str, share: float) -> Finding:
    """Whether every side's mean stays within a `share` of ours, by the rule `CLOSE`."""
    table = _all_scored(sides, column)
    findings = {}
    for side in (side for side in sides if side != ours):
        pair = table[[side, ours]].dropna()
        size = abs(pair[ours].mean())
        found = estimate((pair[side] - pair[ours]) / size if size else [])
        inside = -share < found.low and found.high < share
        outside = found.low > share or found.high < -share
        change = f"{found.mean:+.1%} [{found.low:+.1%}, {found.high:+.1%}]" if found.n > 1 else "?"
        evidence = f"changes by {change}, {_count(found.n, len(table))}."
        findings[side] = judge(
            found.n >= FEWEST and inside, found.n >= FEWEST and outside, evidence
        )
    return all_of(findings)


def _count(scored: int, samples: int) -> str:
    return f"n={scored}" if scored == samples else f"n={scored} of {samples}"


def _all_scored(sides: Mapping[str, pd.DataFrame], column: str) -> pd.DataFrame:
    table = scores(sides, column)
    if len(table.columns) < len(sides):
        raise Missing(f"Not every run has been scored by {column}")
    return table


def beats(sides: Mapping[str, pd.DataFrame], ours: str, *columns: str) -> Finding:
    """Whether side `ours` of `Results.paired` is better than every other, by the rule `BEATS`."""
    pairs: dict[tuple[str, str], tuple[pd.Series, pd.Series]] = {}
    for column in columns:
        table = _all_scored(sides, column)
        pairs |= {(column, side): (table[ours], table[side]) for side in sides if side != ours}
    tested = leads(pairs)
    outcomes = {key: _outcome(lead, QUANTITIES[key[0]].higher) for key, lead in tested.items()}
    evidence = []
    for column in columns:
        groups: dict[str, list[str]] = {}
        for (name, side), lead in tested.items():
            if name == column:
                count = _count(lead.n, len(pairs[name, side][0]))
                text = f"{side} ({number(lead.mean, sign=True)}, {count})" if lead.n else side
                groups.setdefault(outcomes[name, side], []).append(text)
        said = "; ".join(f"{outcome} {', '.join(names)}" for outcome, names in groups.items())
        evidence.append(f"{QUANTITIES[column].title}: “{ours}” is {said}.")
    found = set(outcomes.values())
    return judge(found == {"better than"}, "worse than" in found, " ".join(evidence))


def _outcome(lead: Lead, higher: bool | None) -> str:
    if not lead.p < ALPHA:
        return "not told apart from"
    return "better than" if (lead.mean > 0) == higher else "worse than"


def attempt(function: Callable[..., Finding], *arguments: Any) -> Finding:
    """One part of a claim, which may be missing while the others are not."""
    try:
        return function(*arguments)
    except Missing as missing:
        return Finding(Verdict.NOT_RUN, f"{missing}.")


def all_of(findings: Mapping[str, Finding]) -> Finding:
    """A claim about several datasets or networks needs each of them."""
    verdicts = {finding.verdict for finding in findings.values()}
    evidence = " ".join(f"{name}: {finding.evidence}" for name, finding in findings.items())
    if verdicts == {Verdict.NOT_RUN}:
        return Finding(Verdict.NOT_RUN, evidence)
    if Verdict.READING in verdicts and Verdict.FAILS not in verdicts:
        return Finding(Verdict.READING, evidence)
    return judge(verdicts == {Verdict.HOLDS}, Verdict.FAILS in verdicts, evidence)


def across_readings(ours: Finding, others: Iterable[tuple[str, Finding]]) -> Finding:
    """Our reading's verdict, unless a choice that the paper leaves open turns it round."""
    verdicts = {name: finding.verdict for name, finding in others}
    groups = {v: [name for name in verdicts if verdicts[name] == v] for v in Verdict}
    listed = "; ".join(f"{v} ({', '.join(names)})" for v, names in groups.items() if names)
    flips = {Verdict.HOLDS, Verdict.FAILS} <= {ours.verdict, *verdicts.values()}
    evidence = ours.evidence + (f" Other readings: {listed}." if listed else "")
    return Finding(Verdict.READING if flips else ours.verdict, evidence)
