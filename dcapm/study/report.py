"""From a store to a report: every output and every verdict that it allows."""

import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from dcapm.data.pictures import SKIP_MARKER
from dcapm.errors import cause
from dcapm.files import write
from dcapm.report.document import DIFFERENCES, Document, Entry, Judged, markdown, styled
from dcapm.report.formats import csv
from dcapm.report.html import page
from dcapm.report.parts import Plot, Table
from dcapm.report.statistics import Lead
from dcapm.study.artefacts import THOROUGH, Artefact, Claim, Output
from dcapm.study.captions import caveats, setting
from dcapm.study.claims import Finding, Verdict
from dcapm.study.results import Missing, Results
from dcapm.study.runs import PRECISIONS
from dcapm.study.stored import Stored
from dcapm.study.verdicts import OURS, decide, findings

METHOD = (
    "Runs are compared on the same samples. Significant means p < 0.05 in two-sided paired "
    "permutation tests of the mean, adjusted after Benjamini and Hochberg within one column of a "
    "table or one comparison of a claim. A score that is undefined for most samples decides "
    "nothing. The file differences.csv has every test behind a verdict.",
    "A claim on the paper is judged under our reading, under each reading of its metric that may "
    "fit the printed baselines, under the closest, and under DCAPM's open choices, one at a "
    "time. It holds, or does not, only if they all agree. It depends on our reading if it holds "
    "under one and does not under another. Otherwise it is unfinished while a reading or a part is "
    "not run.",
    "An empty or failed map has no score. Each comparison is made without such samples, and again "
    "with the worst score of the comparison in their place. If that changes the finding, it "
    "depends on empty maps. The samples that would decide an inconclusive claim are for a power of "
    "80%, if the means and spreads stay as they are.",
)
OPENING = "findings"  # the output that stands under the findings
SMOKE = "scale=smoke cuts paths and metrics short, so these numbers only show that the code runs."
Made = TypeVar("Made")


@dataclass
class Report:
    stored: Stored
    scale: str
    published: bool = False
    entries: list[Entry] = field(default_factory=list)
    claims: list[Judged] = field(default_factory=list)
    read: list[Results] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # of outputs and claims that raised
    tests: list[tuple[dict[str, Any], Lead]] = field(default_factory=list)  # behind the verdicts

    @property
    def origin(self) -> str:
        if self.published:
            return "Published results, shipped with dcapm: not computed on this machine."
        return SMOKE if self.scale == "smoke" else ""

    @property
    def groups(self) -> dict[str, list[Judged]]:
        claims = sorted(self.claims, key=lambda claim: _natural(claim.section))
        theirs, ours = [c for c in claims if c.section], [c for c in claims if not c.section]
        groups = {"The paper's claims": theirs, "Questions beyond the paper": ours}
        return {heading: claims for heading, claims in groups.items() if claims}

    def add(self, artefact: Artefact, problems: Sequence[str] = ()) -> None:
        """`problems` say why some of its runs could not be made."""
        names = [output.name for output in artefact.outputs]
        self.entries += [self._entry(output, problems) for output in artefact.outputs]
        self.entries.sort(key=_place)
        self.claims += [self._judged(claim, artefact.name, names) for claim in artefact.claims]

    def _attempt(
        self, name: str, function: Callable[[Results], Made]
    ) -> tuple[Made | str, Results]:
        """What the function made, or why it made nothing. One failure must not stop the rest."""
        results = Results(self.stored, self.scale)
        self.read.append(results)
        try:
            with styled():
                return function(results), results
        except Missing as missing:
            why = str(missing)
        except Exception as error:
            traceback.print_exc()
            self.errors.append(why := f"{name} failed ({cause(error)})")
        return f"{why.rstrip('.')}.", Results(self.stored, self.scale)

    def _entry(self, output: Output, problems: Sequence[str]) -> Entry:
        def drawn(results: Results) -> Table | Plot:
            made = output.function(results)
            if isinstance(made, Plot):  # some faults show only when a figure is drawn
                made.figure.draw_without_rendering()
            return made

        made, results = self._attempt(output.name, drawn)
        numbered = re.fullmatch(r"(table|figure)_(\d+)", output.name)
        number = f"{numbered[1].title()} {int(numbered[2])}" if numbered else ""
        if isinstance(made, str):
            remedy = problems or [f"`dcapm tables {output.name}` computes it."]
            return Entry(
                output.name, output.title, None, " ".join([f"Not made. {made}", *remedy]), number
            )
        sentences = (made.caption, setting(results.sources), *problems)
        return Entry(output.name, output.title, made, " ".join(filter(None, sentences)), number)

    def _judged(self, claim: Claim, name: str, entries: list[str]) -> Judged:
        found, results = self._attempt(name, partial(findings, claim))
        verdict, remark, gist, evidence, tests = decide(
            {OURS: Finding(Verdict.NOT_RUN, found)} if isinstance(found, str) else found
        )
        if self.scale == "smoke" and verdict != Verdict.NOT_RUN:
            verdict, remark = Verdict.INCONCLUSIVE, ""
        self.tests += [({"claim": claim.text, **about}, lead) for about, lead in tests]
        limits, behind = caveats(results.sources), setting(results.sources)
        said = verdict, limits, claim.rule, evidence, behind, entries, remark, gist, claim.headline
        return Judged(claim.section, claim.text, *said)

    def note(self, only: Sequence[str] = ()) -> str:
        limited = f" Limited to {', '.join(only)}." if only else ""
        return f"{self.origin or 'Your own runs.'} Scale: {self.scale}.{limited}"

    def document(self, cover: Document, only: Sequence[str] = ()) -> Document:
        """`cover` has the title, the references and the edition as its `origin`."""
        opening = next((e for e in self.entries if e.name == OPENING and e.content), None)
        return replace(
            cover,
            origin=f"{self.note(only)} {cover.origin}",
            findings=sorted((c for c in self.claims if c.headline), key=lambda c: c.headline),
            figure=opening,
            groups=self.groups,
            entries=[entry for entry in self.entries if entry is not opening],
            method=METHOD,
        )

    def save(self, folder: Path, document: Document) -> None:
        write(folder / SKIP_MARKER, b"")
        for entry in self.entries:  # a file may be passed on alone, so it says where it is from
            entry.save(folder, self.origin)
        paired = pd.DataFrame(about | lead.facts() for about, lead in self.tests)
        write(
            folder / DIFFERENCES,
            csv(paired if len(paired) else pd.DataFrame({"claim": []})).encode(),
        )
        write(folder / "claims.md", markdown(replace(document, entries=())).encode())
        write(folder / "index.html", page(document).encode())


def _natural(text: str) -> list[str]:
    """C.2 sorts before C.10."""
    return [part.zfill(3) if part.isdigit() else part for part in re.split(r"(\d+)", text)]


def _place(entry: Entry) -> tuple[int, str]:
    kind = entry.name.split("_")[0]
    return {"table": 0, "figure": 1, "gallery": 3}.get(kind, 2), entry.name


def coverage(stored: Stored, chosen: Sequence[Artefact], scale: str) -> int:
    """How many of the artefacts' runs and measures have anything stored."""
    runs = {run.signature: run for artefact in chosen for run in artefact.runs(scale)}
    measures = [measure for artefact in chosen for measure in artefact.measures(scale)]
    found = [any(stored.matching(r.over(p).signature) for p in PRECISIONS) for r in runs.values()]
    found += [any(stored.measured[m.over(p).stem] for p in PRECISIONS) for m in measures]
    return sum(found)


def thorough_in(stored: Stored) -> list[str]:
    """The larger scales at which anything was run. They share some of their runs with quick."""
    used = {record["config"]["scale"] for record in stored.records.values()}
    return [scale for scale in THOROUGH if scale in used]


def fullest_scale(stored: Stored, chosen: Sequence[Artefact]) -> str | None:
    """The scale of which most is stored; smoke only if there is nothing else."""
    if not stored.records and not stored.measured:
        return None
    scales = ("quick", *thorough_in(stored))
    counts = {scale: coverage(stored, chosen, scale) for scale in scales}
    if any(counts.values()):
        return max(counts, key=counts.__getitem__)
    return "smoke" if coverage(stored, chosen, "smoke") else None


def build(
    stored: Stored,
    chosen: Sequence[Artefact],
    scale: str,
    problems: Mapping[str, Sequence[str]] | None = None,
    published: bool = False,
) -> Report:
    report = Report(stored, scale, published)
    for artefact in chosen:
        report.add(artefact, (problems or {}).get(artefact.name, ()))
    return report
