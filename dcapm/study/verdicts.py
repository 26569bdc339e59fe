"""A claim's verdict: its finding under our reading and every other, and with its empty maps."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from dcapm.report.statistics import Lead
from dcapm.study.artefacts import READING_SAMPLES, Claim
from dcapm.study.claims import Finding, Verdict, attempt
from dcapm.study.results import Missing, Results
from dcapm.study.tables import EMPTY_MAPS

OURS, CLOSEST = "ours", "closest, "
NEAREST = "under the closest reading of the metric"
MOST_NAMED = 6  # of the readings with one verdict. The file of differences has them all


class Decision(NamedTuple):
    verdict: Verdict
    remark: str  # what the verdict does not say by itself
    gist: str
    evidence: str
    tests: list[tuple[dict[str, Any], Lead]]


def findings(claim: Claim, results: Results) -> dict[str, Finding]:
    """By reading, ours first. Each of the others differs from ours in one respect."""
    found = {OURS: claim.function(results)}
    if found[OURS].verdict == Verdict.NOT_RUN:
        return found
    for name, function in claim.others.items():
        found[name] = attempt(function, results.under())
    for name, choice in claim.readings.choices.items():
        found[name] = each = attempt(claim.function, results.under(choice=choice))
        if 0 < _fewest(each) < min(READING_SAMPLES, _fewest(found[OURS])):
            found[name] = each._replace(lacking=(*each.lacking, "samples"))
    for metric in claim.readings.metrics:
        try:
            columns = claim.readings.fitting(results.under(), metric)
        except Missing as missing:
            found[f"the fit of {metric}"] = Finding(Verdict.NOT_RUN, f"{missing}.")
            continue
        for place, column in enumerate(columns):
            name = CLOSEST * (not place) + column
            found[name] = attempt(claim.function, results.under(columns={metric: column}))
    return found


def _fewest(found: Finding) -> int:
    """The samples of its smallest comparison."""
    return min((len(lead.differences) for _, lead in found.tests), default=0)


def decide(found: Mapping[str, Finding]) -> Decision:
    ours = found[OURS]
    if ours.verdict == Verdict.NOT_RUN:
        return Decision(ours.verdict, "", "", ours.evidence, [])
    run = {name: each for name, each in found.items() if each.verdict != Verdict.NOT_RUN}
    # A part that is not run can still refute a claim, but cannot rescue it.
    verdicts = {f.verdict for f in run.values() if f.verdict != Verdict.HOLDS or not f.lacking}
    # Parts that our own reading lacks are named once.
    partly = [k for k, f in found.items() if k not in run or set(f.lacking) - set(ours.lacking)]
    counted = ours.counted or ours
    remarks = [f"under our reading: {ours.verdict}"]
    if counted.verdict != ours.verdict:
        remarks.append(f"with empty maps as failures: {counted.verdict}")
    swayed = [k for k, f in run.items() if f.counted and f.counted.verdict != f.verdict]
    if swayed and OURS not in swayed:
        remarks.append(f"empty maps change the finding under: {swayed[0]}")
    if {Verdict.HOLDS, Verdict.FAILS} <= verdicts:
        verdict = Verdict.READING
    elif partly or ours.lacking:
        verdict = Verdict.UNFINISHED
    elif swayed:
        verdict = Verdict.EMPTY
    else:
        verdict = ours.verdict if len(verdicts) == 1 else Verdict.INCONCLUSIVE
    remarks = remarks if verdict != ours.verdict else []
    gists = ["; ".join(remarks), *_gists(run)]
    gist = " ".join(f"{each[0].upper()}{each[1:]}." for each in gists if each)
    for other in (Verdict.HOLDS, Verdict.FAILS, Verdict.INCONCLUSIVE):
        if other != ours.verdict and (count := sum(f.verdict == other for f in run.values())):
            remarks.append(f"under {count} of {len(found) - 1} others: {other}")
    if ours.lacking:
        remarks.append(f"not run: {', '.join(dict.fromkeys(ours.lacking))}")
    if partly:
        remarks.append(f"{len(partly)} of {len(found) - 1} other readings not fully run")
    if verdict == Verdict.INCONCLUSIVE:
        remarks.append(_samples(list(run.values())))
    elif ours.verdict == Verdict.INCONCLUSIVE and verdict != Verdict.READING:
        remarks.append(_samples([ours]))
    evidence = [ours.evidence]
    if ours.counted:
        evidence.append(f"With empty maps as failures: {counted.verdict}. {counted.evidence}")
    if others := _others(found, partly):
        evidence.append(f"Other readings: {others}.")
    return Decision(verdict, "; ".join(remarks), gist, " ".join(evidence), _tests(run))


def _samples(found: list[Finding]) -> str:
    """It takes all readings to agree, or two to disagree."""
    holds, fails = [each.to_hold for each in found], [each.to_fail for each in found]
    needed = min(max(holds), max(fails), max(min(holds), min(fails)))
    if not 0 < needed < math.inf:
        return "more samples alone would not decide it"
    step = 10 ** max(math.floor(math.log10(needed)) - 1, 0)
    return f"about {math.ceil(needed / step) * step:,} samples would decide it"


def _others(found: Mapping[str, Finding], partly: list[str]) -> str:
    groups: dict[str, list[str]] = {}
    for name, each in list(found.items())[1:]:
        where = " where it is run" * (name in partly and each.verdict != Verdict.NOT_RUN)
        fewest = _fewest(each)
        groups.setdefault(each.verdict + where, []).append(name + f" [n={fewest}]" * bool(fewest))
    lists = {
        verdict: "; ".join(names[:MOST_NAMED])
        + f"; {len(names) - MOST_NAMED} more" * (len(names) > MOST_NAMED)
        for verdict, names in groups.items()
    }
    return "; ".join(f"{verdict} ({names})" for verdict, names in lists.items())


def _gists(run: Mapping[str, Finding]) -> list[str]:
    closest = (found for name, found in run.items() if name.startswith(CLOSEST) and found.gist)
    return [run[OURS].gist, *(f"{NEAREST}: {f.verdict}; {f.gist}" for f in closest)]


def _tests(run: Mapping[str, Finding]) -> list[tuple[dict[str, Any], Lead]]:
    return [
        ({"reading": name, "empty_maps": way, "comparison": what}, lead)
        for name, found in run.items()
        for way, each in zip(EMPTY_MAPS, (found, found.counted), strict=True)
        for what, lead in (each.tests if each else ())
    ]
