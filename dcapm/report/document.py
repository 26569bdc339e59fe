"""A report's entries as files, as Markdown and as one self-contained page."""

import base64
import io
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment
from matplotlib import rc_context

from dcapm.files import write
from dcapm.report import formats
from dcapm.report.parts import COLOURS, Cell, Plot, Shaded, Table
from dcapm.report.tokens import highlighted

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
        elif self.content:
            undated = {"CreationDate": None}
            files |= {"png": self.png, "pdf": self._drawn("pdf", dpi=200, metadata=undated)}
            data = self.content.data
        return files if data is None else files | {"csv": formats.csv(data).encode()}

    def save(self, folder: Path) -> None:
        """Write its files, and remove those left from a time when it had more to show."""
        files = self.files()
        for suffix in ("md", "tex", "csv", "png", "pdf"):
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


def claims_markdown(groups: dict[str, list[Judged]]) -> str:
    text, blocks = formats.markdown_text, []
    for heading, claims in groups.items():
        rows = [(c.section, c.text, Cell(c.verdict, c.caveats, bold=True)) for c in claims]
        blocks += [f"## {heading}", formats.markdown(Table(("Where", "Claim", "Verdict"), rows))]
    blocks.append("## Rules and evidence")
    for c in (claim for claims in groups.values() for claim in claims):
        facts = {"Verdict": c.verdict + (f" ({c.caveats})" if c.caveats else ""), "Rule": c.rule}
        facts |= {"Evidence": c.evidence, "Setting": c.setting, "See": ", ".join(c.entries)}
        lines = (f"- {name}: {text(fact)}" for name, fact in facts.items() if fact)
        blocks += [f"### {text(c.text)}", "\n".join(lines)]
    return "\n\n".join(blocks) + "\n"


_ENVIRONMENT = Environment(autoescape=True, trim_blocks=True)
_ENVIRONMENT.tests |= {
    "table": lambda value: isinstance(value, Table),
    "shaded": lambda value: isinstance(value, Shaded),
}
PAGE = _ENVIRONMENT.from_string("""\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<link rel="icon" href="data:,">
<title>{{ title }}</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em;
       color: #111; background: #fff }
h2 { font-size: 1.15em; margin: 2.2em 0 .6em }
a { color: #0072b2 }
nav { columns: 22em; font-size: .9em } nav a { display: block; text-decoration: none }
.wide { overflow-x: auto }
table { border-collapse: collapse; border-block: 2px solid #111 }
th, td { text-align: left; vertical-align: top; padding: .3em .7em; border-top: 1px solid #e4e4e4 }
thead th { border-bottom: 1px solid #111 } tbody th { background: #f3f3f3 }
.cell { white-space: nowrap }
small, .caption, details p { color: #555; font-size: .86em } small { display: block }
.caption { overflow-wrap: anywhere }
img { max-width: 100% } summary { cursor: pointer } details p { margin: .4em 0 }
.origin { background: #fff6dd; padding: .6em 1em }
.claims { width: 100% } .verdict { width: 32% }
 .verdict b { padding: 1px 6px; border-radius: 3px; background: #eee }
b[data-is="holds"] { background: #c9e6f8 } b[data-is="does not hold"] { background: #fbd5ba }
b[data-is="depends on our reading"] { background: #f7f1a8 }
</style>
<h1>{{ title }}</h1>
{% for note in notes %}
<p class="{{ 'origin' if loop.first else 'caption' }}">{{ note }}</p>
{% endfor %}
<nav>
{% for entry in entries %}
<a href="#{{ entry.name }}">{{ entry.heading }}{{ "" if entry.content else " (not made)" }}</a>
{% endfor %}
</nav>
{% for heading, claims in groups.items() %}
<h2>{{ heading }}</h2>
<div class="wide"><table class="claims">
<thead><tr><th>Where</th><th>Claim (open it for the evidence)</th><th>Verdict</th></tr></thead>
{% for claim in claims %}
<tr><td>{{ claim.section }}</td>
<td><details><summary>{{ claim.text }}</summary>
<p>Rule: {{ claim.rule }}</p><p>Evidence: {{ claim.evidence }}</p><p>{{ claim.setting }}
{% for name in claim.entries %} <a href="#{{ name }}">{{ name }}</a>{% endfor %}</p></details></td>
<td class="verdict"><b data-is="{{ claim.verdict }}">{{ claim.verdict }}</b>
<small>{{ claim.caveats }}</small></td></tr>
{% endfor %}
</table></div>
{% endfor %}
{% for entry in entries %}
<h2 id="{{ entry.name }}">{{ entry.heading }}</h2>
{% if entry.content is table %}
<div class="wide"><table>
<thead><tr>{% for name in entry.content.header %}<th>{{ name }}</th>{% endfor %}</tr></thead>
{% for row in entry.content.rows %}
<tr>
{% for cell in row %}
{% if row | length == 1 %}<th colspan="{{ entry.content.header | length }}">{{ cell }}</th>
{% elif cell is string %}<td>{{ cell }}</td>
{% elif cell is shaded %}<td>{{ highlighted(cell.tokens, cell.weights) }}</td>
{% else %}<td class="cell">{% if cell.bold %}<b>{{ cell.text }}</b>{% else %}{{ cell.text }}
{% endif %}<small>{{ cell.below }}</small></td>
{% endif %}
{% endfor %}
</tr>
{% endfor %}
</table></div>
{% elif entry.content %}
<img alt="{{ entry.heading }}" width="{{ (entry.content.figure.get_figwidth() * 120) | int }}"
 src="data:image/png;base64,{{ encoded(entry.png).decode() }}">
{% endif %}
<p class="caption">{{ entry.caption }}</p>
{% endfor %}
</html>
""")


def page(
    title: str, notes: Sequence[str], groups: dict[str, list[Judged]], entries: Sequence[Entry]
) -> str:
    values = {"title": title, "notes": notes, "groups": groups, "entries": entries}
    return PAGE.render(values, highlighted=highlighted, encoded=base64.b64encode)
