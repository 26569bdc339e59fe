"""A report's entries as files, as Markdown."""

import io
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib import rc_context

from dcapm.files import write
from dcapm.report import formats
from dcapm.report.parts import COLOURS, Cell, Plot, Table

DIFFERENCES = "differences.csv"
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}


def styled() -> AbstractContextManager[None]:
    return rc_context(STYLE)


@dataclass
class Entry:
    """A table or a figure. One that could not be made has no content, and a caption on why."""

    name: str
    title: str
    content: Table | Plot | None
    caption: str
    number: str = ""  # such as Table 5. LaTeX does its own numbering
    compact: str = ""  # if given, the caption of a LaTeX table in the compact style

    @property
    def heading(self) -> str:
        return f"{self.number}: {self.title}" if self.number else self.title

    @cached_property
    def png(self) -> bytes:
        return self._drawn("png", dpi=170)

    def _drawn(self, suffix: str, **options: Any) -> bytes:
        assert isinstance(self.content, Plot)
        file = io.BytesIO()
        with styled():
            self.content.figure.savefig(file, format=suffix, **options)
        return file.getvalue()

    def markdown(self, pictures: str = "") -> str:
        title = formats.markdown_text(self.heading)
        blocks = [f"## {title}", formats.markdown_text(self.caption)]
        if isinstance(self.content, Table):
            blocks.insert(1, formats.markdown(self.content))
        elif self.content:
            blocks.insert(1, f"![{title}]({pictures}{self.name}.png)")
        return "\n\n".join(blocks) + "\n"

    def files(self) -> dict[str, bytes]:
        """By suffix."""
        files, data = {"md": self.markdown().encode()}, None
        if isinstance(self.content, Table):
            tex = formats.latex(self.content, self.name, self.title, self.caption)
            if self.compact:
                tex = formats.compact_latex(self.content, self.name, self.compact)
            files["tex"], data = tex.encode(), formats.as_data(self.content)
            if (paired := self.content.differences) is not None and len(paired):
                files[DIFFERENCES] = formats.csv(paired).encode()
        elif self.content:
            undated = {"CreationDate": None}
            files |= {"png": self.png, "pdf": self._drawn("pdf", dpi=200, metadata=undated)}
            data = self.content.data
        return files if data is None else files | {"csv": formats.csv(data).encode()}

    def save(self, folder: Path, origin: str = "") -> None:
        """Write its files, and remove those left from a time when it had more to show."""
        noted = replace(self, caption=f"{origin} {self.caption}".strip())
        if isinstance(self.content, Plot):
            noted.png = self.png  # drawn once, for the page too
        files = noted.files()
        for suffix in ("md", "tex", "csv", DIFFERENCES, "png", "pdf"):
            path = folder / f"{self.name}.{suffix}"
            if suffix in files:
                write(path, files[suffix])
            else:
                path.unlink(missing_ok=True)


class Judged(NamedTuple):
    """A claim with its verdict."""

    section: str
    text: str
    verdict: str
    caveats: str
    rule: str
    evidence: str
    setting: str
    entries: list[str]  # the names of the tables and figures beside it
    remark: str = ""  # what the verdict does not say by itself
    gist: str = ""  # the evidence in a few words
    headline: int = 0  # its place among the findings, if it has one

    @property
    def small_print(self) -> str:
        return "; ".join(filter(None, (self.remark, self.caveats)))


class Reference(NamedTuple):
    text: str
    url: str

    def markdown(self) -> str:
        return formats.markdown_text(self.text) + f" <{self.url}>" * bool(self.url)


@dataclass
class Document:
    """A report, in the order in which it is read."""

    title: str
    paper: Reference | None = None
    origin: str = ""
    findings: Sequence[Judged] = ()
    figure: Entry | None = None  # under the findings
    groups: Mapping[str, Sequence[Judged]] = field(default_factory=dict)
    entries: Sequence[Entry] = ()
    method: Sequence[str] = ()
    references: Mapping[str, Sequence[Reference]] = field(default_factory=dict)


def markdown(document: Document, pictures: str = "") -> str:
    text, groups = formats.markdown_text, document.groups
    blocks = [f"# {text(document.title)}", text(document.origin)]
    blocks += [document.paper.markdown()] if document.paper else []
    if document.findings:
        blocks += ["## Findings", findings_markdown(document.findings)]
    blocks += [document.figure.markdown(pictures).rstrip()] if document.figure else []
    for heading, claims in groups.items():
        rows = [(c.section, c.text, Cell(c.verdict, c.small_print, bold=True)) for c in claims]
        blocks += [f"## {heading}", formats.markdown(Table(("Where", "Claim", "Verdict"), rows))]
    blocks += [entry.markdown(pictures).rstrip() for entry in document.entries]
    blocks += ["## Rules and evidence", *map(text, document.method)]
    for c in (claim for claims in groups.values() for claim in claims):
        facts = {"Verdict": c.verdict + f" ({c.small_print})" * bool(c.small_print), "Rule": c.rule}
        facts |= {"Evidence": c.evidence, "Setting": c.setting, "See": ", ".join(c.entries)}
        lines = (f"- {name}: {text(fact)}" for name, fact in facts.items() if fact)
        blocks += [f"### {text(c.text)}", "\n".join(lines)]
    blocks += ["## References"] * bool(document.references)
    for heading, references in document.references.items():
        blocks += [f"### {heading}", "\n".join(f"- {each.markdown()}" for each in references)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def findings_markdown(findings: Sequence[Judged]) -> str:
    text = formats.markdown_text
    return "\n".join(
        f"{place}. {text(c.text)} **{c.verdict.capitalize()}.** {text(c.gist)}".rstrip()
        for place, c in enumerate(findings, 1)
    )
