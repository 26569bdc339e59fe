"""From paired scores to a finding. Every comparison goes through `leads`, as bold does."""

import math
from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple

import pandas as pd

from dcapm.report.statistics import Lead, estimate, failures_last, interval, leads, number
from dcapm.study.results import Missing, failures, scores
from dcapm.study.tables import QUANTITIES

FEWEST = 8  # below this a bootstrap interval is far too narrow
BEATS = (
    "Holds if it is significantly better in every comparison, and does not if it is "
    "significantly worse in any."
)
CLOSE = (
    "Holds if each mean is significantly inside that margin at both ends, and does not if one is "
    "significantly outside it."
)
Sides = Mapping[str, pd.DataFrame]


class Verdict(StrEnum):
    HOLDS = "holds"
    FAILS = "does not hold"
    READING = "depends on our reading"
    EMPTY = "depends on empty maps"
    INCONCLUSIVE = "inconclusive"
    UNFINISHED = "unfinished"
    NOT_RUN = "not run"


class Finding(NamedTuple):
    verdict: Verdict
    evidence: str
    gist: str = ""  # the evidence in a few words
    to_hold: float = math.inf  # the samples at which it would, if the means stay
    to_fail: float = math.inf
    lacking: tuple[str, ...] = ()  # parts that are not run. The verdict is about the others
    tests: tuple[tuple[str, Lead], ...] = ()  # each with what it compares
    counted: "Finding | None" = None  # if there are empty maps: with those as failures

    def saying(self, before: str = "", after: str = "") -> "Finding":
        return self._replace(evidence=f"{before} {self.evidence} {after}".strip())


def judge(holds: bool, fails: bool, evidence: str, **more: Any) -> Finding:
    """Inconclusive unless the evidence is clear one way."""
    verdict = Verdict.FAILS if fails else Verdict.HOLDS if holds else Verdict.INCONCLUSIVE
    reached: dict[str, Any] = {"to_fail": 0} if fails else {"to_hold": 0} if holds else {}
    return Finding(verdict, evidence, **more | reached)


def _decided(tested: Mapping[str, Lead], higher: bool, evidence: str) -> Finding:
    """By the rule `BEATS`."""
    won = [lead for lead in tested.values() if (lead.mean > 0) == higher]
    lost = [lead for lead in tested.values() if (lead.mean > 0) != higher]
    return judge(
        not lost and all(lead.clear for lead in won),
        any(lead.clear for lead in lost),
        evidence,
        to_hold=math.inf if lost else max(lead.needed for lead in won),
        to_fail=min((lead.needed for lead in lost), default=math.inf),
        tests=tuple(tested.items()),
    )


def both_ways(
    decide: Callable[[pd.DataFrame], Finding],
    table: pd.DataFrame,
    higher: bool,
    failed: pd.DataFrame | None = None,
) -> Finding:
    """An empty map is its method's failure. Unless `failed` says where, every gap is one."""
    failed = table.isna() if failed is None else failed
    counted = decide(failures_last(table, failed, higher)) if failed.any(axis=None) else None
    return decide(table)._replace(counted=counted)


def below(values: Iterable[float], limit: float, what: str) -> Finding:
    """Whether the mean is significantly below `limit` (holds) or above it (does not).

    The values are shares or gaps. NaN is an empty map, which as a failure counts as 1 or more.
    """

    def decide(table: pd.DataFrame) -> Finding:
        tested = leads({f"{what} less {limit:g}": (table[0], limit)})
        found = estimate(table[0])
        gist = f"{what}: {interval(found)}, {_count(found.n, len(table))}"
        return _decided(tested, False, f"{gist}.")._replace(gist=gist)

    table = pd.DataFrame({0: list(values)}, dtype=float)
    counted = decide(table.fillna(max(1, table[0].max()))) if table[0].hasnans else None
    return decide(table)._replace(counted=counted)


def ahead_of(table: pd.DataFrame, ours: str, what: str, higher: bool, share: float = 1) -> Finding:
    """Whether column `ours` is better than a `share` of each other column."""
    others = [str(name) for name in table if name != ours]
    tested = leads({name: (table[ours], share * table[name]) for name in others})
    part, groups = f"{share:.0%} of " * (share != 1), dict[str, list[str]]()
    for name, lead in tested.items():
        shown = f" (difference {lead}, {_count(lead.n, len(table))})"
        groups.setdefault(_outcome(lead, higher), []).append(part + name + shown * bool(lead.n))
    said = "; ".join(f"{outcome} {', '.join(names)}" for outcome, names in groups.items())
    named = {f"{what}: {ours} less {part}{name}": lead for name, lead in tested.items()}
    found = _decided(named, higher, f"{what}: “{ours}” is {said}.")
    if scored := [name for name in others if tested[name].n]:
        rival = (min if higher else max)(scored, key=lambda name: tested[name].mean)
        means = table[[ours, rival]].dropna().mean().map(number)
        gist = f"{ours} {means[ours]}, {rival} {means[rival]}, n={tested[rival].n}"
        return found._replace(gist=gist)
    return found


def _outcome(lead: Lead, higher: bool) -> str:
    if not lead.telling:
        return "too often without a score beside"
    if not lead.clear:
        return "not told apart from"
    return "better than" if (lead.mean > 0) == higher else "worse than"


def _count(scored: int, samples: int) -> str:
    return f"n={scored}" if scored == samples else f"n={scored} of {samples}"


def _by(sides: Sides, column: str, decide: Callable[[pd.DataFrame, str, bool], Finding]) -> Finding:
    table, (title, higher) = scores(sides, column), QUANTITIES[column]
    if len(table.columns) < len(sides):
        raise Missing(f"Not every run has been scored by {column}")
    failed = failures(sides, table)
    return both_ways(lambda each: decide(each, title, bool(higher)), table, bool(higher), failed)


def beats(sides: Sides, ours: str, *columns: str, share: float = 1) -> Finding:
    """Whether side `ours` of `Results.paired` is better than a `share` of every other."""

    def decide(table: pd.DataFrame, title: str, higher: bool) -> Finding:
        return ahead_of(table, ours, title, higher, share)

    found = {QUANTITIES[column].title: _by(sides, column, decide) for column in columns}
    return all_of(found, named=False) if len(found) > 1 else next(iter(found.values()))


def close_to(sides: Sides, ours: str, column: str, share: float) -> Finding:
    """Whether every side's mean stays within a `share` of ours, by the rule `CLOSE`."""

    def decide(table: pd.DataFrame, title: str, higher: bool) -> Finding:
        findings = {}
        for side in (side for side in sides if side != ours):
            pair = table[[side, ours]].dropna()
            size, change = abs(pair[ours].mean()), table[side] - table[ours]
            ends = {"rise": (change, share * size), "fall": (-change, share * size)}
            tested = leads({f"{title}: {side}'s {k} less the margin": v for k, v in ends.items()})
            found = estimate(change / size if size else [])
            said = f"{found.mean:+.1%} [{found.low:+.1%}, {found.high:+.1%}]"
            evidence = f"changes by {said if found.n > 1 else '?'}, {_count(found.n, len(table))}."
            findings[side] = _decided(tested, False, evidence)
        return all_of(findings)

    return _by(sides, column, decide)


def attempt(function: Callable[..., Finding], *arguments: Any) -> Finding:
    """One part of a claim, which may be missing while the others are not."""
    try:
        return function(*arguments)
    except Missing as missing:
        return Finding(Verdict.NOT_RUN, f"{missing}.")


def all_of(findings: Mapping[str, Finding], named: bool = True) -> Finding:
    """A claim about several datasets or networks needs each of them.

    Unless `named`, each part's evidence says itself what it is about.
    """
    heads = {name: f"{name}: " * named for name in findings}
    evidence = " ".join(heads[name] + found.evidence for name, found in findings.items())
    run = {name: found for name, found in findings.items() if found.verdict != Verdict.NOT_RUN}
    if not run:
        return Finding(Verdict.NOT_RUN, evidence)
    verdicts = {found.verdict for found in run.values()}
    lacking = [name for name in findings if name not in run]
    counted = {name: found.counted or found for name, found in run.items()}
    return judge(
        verdicts == {Verdict.HOLDS},
        Verdict.FAILS in verdicts,
        evidence,
        gist="; ".join(f"{name}: {found.gist}" for name, found in run.items() if found.gist),
        to_hold=max(found.to_hold for found in run.values()),
        to_fail=min(found.to_fail for found in run.values()),
        lacking=(*lacking, *(part for found in run.values() for part in found.lacking)),
        tests=tuple((heads[k] + what, lead) for k, f in run.items() for what, lead in f.tests),
        counted=all_of(counted, named) if any(f.counted for f in run.values()) else None,
    )
