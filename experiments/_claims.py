"""From paired scores to a verdict."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

import pandas as pd

from dcapm.report.statistics import ALPHA, Lead, estimate, interval, leads, number

from ._compare import QUANTITIES
from ._results import Missing, scores

FEWEST = 8  # below this a bootstrap interval is far too narrow
BEATS = (
    "Holds if it is significantly better in every comparison, and does not if it is "
    "significantly worse in any."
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


def beats(sides: Mapping[str, pd.DataFrame], ours: str, *columns: str) -> Finding:
    """Whether side `ours` of `Results.paired` is better than every other, by the rule `BEATS`."""
    pairs = {}
    for column in columns:
        table = scores(sides, column)
        if len(table.columns) < len(sides):
            raise Missing(f"Not every run has been scored by {column}")
        pairs |= {(column, side): (table[ours], table[side]) for side in sides if side != ours}
    tested = leads(pairs)
    outcomes = {key: _outcome(lead, QUANTITIES[key[0]].higher) for key, lead in tested.items()}
    evidence = []
    for column in columns:
        groups: dict[str, list[str]] = {}
        for (name, side), lead in tested.items():
            if name == column:
                text = f"{side} ({number(lead.mean, sign=True)}, n={lead.n})" if lead.n else side
                groups.setdefault(outcomes[name, side], []).append(text)
        said = "; ".join(f"{outcome} {', '.join(names)}" for outcome, names in groups.items())
        evidence.append(f"In {QUANTITIES[column].title}, {ours} is {said}.")
    found = set(outcomes.values())
    return judge(found == {"better than"}, "worse than" in found, " ".join(evidence))


def _outcome(lead: Lead, higher: bool | None) -> str:
    if not lead.p < ALPHA:
        return "not told apart from"
    return "better than" if (lead.mean > 0) == higher else "worse than"


def all_of(findings: Mapping[str, Finding]) -> Finding:
    """A claim about several datasets or networks needs each of them."""
    verdicts = {finding.verdict for finding in findings.values()}
    evidence = " ".join(f"{name}: {finding.evidence}" for name, finding in findings.items())
    if Verdict.READING in verdicts and Verdict.FAILS not in verdicts:
        return Finding(Verdict.READING, evidence)
    return judge(verdicts == {Verdict.HOLDS}, Verdict.FAILS in verdicts, evidence)


def across_readings(ours: Finding, others: Iterable[tuple[str, Finding]]) -> Finding:
    """Our reading's verdict, unless a choice that the paper leaves open turns it round."""
    verdicts = {name: finding.verdict for name, finding in others}
    listed = "; ".join(f"{name}: {verdict}" for name, verdict in verdicts.items())
    flips = {Verdict.HOLDS, Verdict.FAILS} <= {ours.verdict, *verdicts.values()}
    evidence = ours.evidence + (f" Other readings: {listed}." if listed else "")
    return Finding(Verdict.READING if flips else ours.verdict, evidence)
