"""From a store to a report: every output and every verdict that it allows."""

import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from dcapm.data.pictures import SKIP_MARKER
from dcapm.errors import cause
from dcapm.files import write
from dcapm.report.document import Entry, Judged, claims_markdown, page, styled
from dcapm.report.formats import markdown_text
from dcapm.report.parts import Plot, Table
from dcapm.study.artefacts import Artefact, Claim, Output
from dcapm.study.captions import caveats, setting
from dcapm.study.claims import Finding, Verdict
from dcapm.study.results import Missing, Results
from dcapm.study.runs import PRECISIONS
from dcapm.study.stored import Stored

TESTS = (
    "Runs are compared on the same samples. Significant means p < 0.05 in two-sided paired "
    "permutation tests of the mean, adjusted after Benjamini and Hochberg within one column of a "
    "table or one comparison of a claim. Empty and failed maps have no scores, and a pair is "
    "tested where both have one. A claim depends on our reading if it holds under one choice that "
    "the paper leaves open and does not under another. It is inconclusive if the evidence meets "
    "neither side of its rule."
)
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
        found, results = self._attempt(name, claim.function)
        verdict, evidence = Finding(Verdict.NOT_RUN, found) if isinstance(found, str) else found
        if self.scale == "smoke" and verdict != Verdict.NOT_RUN:
            verdict = Verdict.INCONCLUSIVE
        limits, behind = caveats(results.sources), setting(results.sources)
        return Judged(
            claim.section, claim.text, verdict, limits, claim.rule, evidence, behind, entries
        )

    def notes(self, only: Sequence[str] = ()) -> list[str]:
        limited = f" Limited to {', '.join(only)}." if only else ""
        return [f"{self.origin or 'Your own runs.'} Scale: {self.scale}.{limited}", TESTS]

    def save(self, folder: Path, title: str, only: Sequence[str]) -> None:
        write(folder / SKIP_MARKER, b"")
        # A file may be passed on alone, so each says where its numbers come from.
        entries = [replace(e, caption=f"{self.origin} {e.caption}".strip()) for e in self.entries]
        for entry in entries:
            entry.save(folder)
        notes = self.notes(only)
        blocks = ["# Claims", *map(markdown_text, notes), claims_markdown(self.groups)]
        write(folder / "claims.md", "\n\n".join(blocks).encode())
        write(folder / "index.html", page(title, notes, self.groups, entries).encode())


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


def fullest_scale(stored: Stored, chosen: Sequence[Artefact]) -> str | None:
    """The scale of which most is stored; smoke only if there is nothing else."""
    counts = {scale: coverage(stored, chosen, scale) for scale in ("quick", "paper")}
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
