"""A table as Markdown, LaTeX and CSV. Whatever a cell holds stays text."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pylatexenc.latexencode import unicode_to_latex

from dcapm.report.parts import Cell, Shaded, Table
from dcapm.report.tokens import HIGHLIGHT, shades

Entry = Cell | Shaded | str
ROWS_PER_PAGE = 18
FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
STRONG = 0.5  # Markdown has no shades: tokens above this share of the largest are bold
# Intervals' brackets and the underscores inside names mean nothing to Markdown, and stay legible.
MARKUP = re.compile(r"[\\`*<>|&#~$]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])")
FORMULA = re.compile(r"\s*([=@]|[+-](?!\d*\.?\d+([eE][+-]?\d+)?$))")  # a signed number is none


def markdown_text(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def markdown(table: Table) -> str:
    lines = [[markdown_text(name) for name in table.header], ["---"] * len(table.header)]
    for row in table.rows:
        cells = [_markdown_cell(entry) for entry in row]
        lines.append([f"***{cells[0]}***", *[""] * (len(lines[0]) - 1)] if len(row) == 1 else cells)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _markdown_cell(entry: Entry) -> str:
    if isinstance(entry, Shaded):
        limit = STRONG * max(entry.weights, default=0)
        pairs = zip(entry.tokens, entry.weights, strict=True)
        return " ".join(_markdown_cell(Cell(token, bold=w > limit)) for token, w in pairs)
    text, below, bold = Cell(entry) if isinstance(entry, str) else entry
    first = f"**{markdown_text(text)}**" if bold else markdown_text(text)
    return first + (f"<br>{markdown_text(below)}" if below else "")


def _tex(text: str) -> str:
    plain = " ".join(text.split())
    return str(unicode_to_latex(plain, unknown_char_policy="replace", unknown_char_warning=False))


def latex(table: Table, name: str, title: str, caption: str) -> str:
    """Floats for `\\input`. A wide table is shrunk to the line, and a long one is continued."""
    full = [row for row in table.rows if len(row) > 1]
    prose = [any(_is_prose(row[place]) for row in full) for place in range(len(table.header))]
    width = 0.6 / max(sum(prose), 1)
    columns = "".join(rf"p{{{width:.2f}\linewidth}}" if wraps else "l" for wraps in prose)
    lines = [r"% Needs \usepackage[T1]{fontenc} and \usepackage{booktabs,graphicx,xcolor}"]
    for page, rows in enumerate(_pages(table.rows)):
        head = rf"\caption{{{_tex(title)}}}\label{{tab:{name}}}"
        lines += [
            r"\begin{table}[htbp]\centering\footnotesize",
            rf"{_tex(title)}, continued\par" if page else head,
            rf"\definecolor{{highlight}}{{HTML}}{{{HIGHLIGHT[1:].upper()}}}\fboxsep=1pt\smallskip",
            FIT,
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            _latex_row(table.header, len(prose)),
            r"\midrule",
            *(_latex_row(row, len(prose)) for row in rows),
            r"\bottomrule",
            r"\end{tabular}}",
            "" if page else rf"\par\smallskip\parbox{{\linewidth}}{{\scriptsize {_tex(caption)}}}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def compact_latex(table: Table, name: str, caption: str) -> str:
    """One line per row and one precision per column, for a paper. It needs a table of means."""
    data = as_data(table)
    blocks = data["block"] if "block" in data else pd.Series("", data.index)
    most, lines = data["n"].groupby(blocks).transform("max"), []
    # Enough decimals for three digits of a column's largest mean.
    sizes = data["mean"].abs().groupby(data["score"]).transform("max").fillna(0)
    digits = (2 - np.floor(np.log10(sizes.where(sizes > 0, 1)))).clip(0).astype(int)
    cells = map(_compact_cell, data.itertuples(), digits, most)
    data = data.assign(cell=list(cells), most=most)
    for heading, block in data.groupby(blocks, sort=False):
        if blocks.nunique() > 1:
            title = Cell(f"{heading} (n = {block['most'].max()})")
            lines += [r"\midrule", _latex_row([title], len(table.scores) + 1)]
        else:
            lines.append(r"\midrule")
            caption += f" n = {block['most'].max()}."
        for label, row in block.groupby("row", sort=False):
            found = dict(zip(row["score"], row["cell"], strict=True))
            values = [found.get(score, "--") for score in table.scores]
            lines.append("{}" + " & ".join([_tex(str(label)), *values]) + r" \\")
    header = table.header[: len(table.scores) + 1]
    start = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table}[t]\centering\small",
        rf"\caption{{{_tex(caption)}}}\label{{tab:{name}}}\smallskip",
        FIT,
        rf"\begin{{tabular}}{{{'l' * len(header)}}}",
        r"\toprule",
        _latex_row(header, len(header)),
    ]
    return "\n".join([*start, *lines, r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""])


def _compact_cell(found: Any, digits: int, most: int) -> str:
    def number(value: float) -> str:
        if digits > 4:
            return "{}{{\\cdot}}10^{{{:.0f}}}".format(*map(float, f"{value:.1e}".split("e")))
        return f"{value:z.{digits}f}"

    if not found.n:
        return "--"
    mean = rf"\mathbf{{{number(found.mean)}}}" if found.best else number(found.mean)
    small = f"$[{number(found.low)}, {number(found.high)}]$" if found.n > 1 else ""
    small += f" $n{{=}}{found.n}$" * (found.n < most)
    return rf"${mean}$ {{\scriptsize {small}}}"


def _is_prose(entry: Entry) -> bool:
    return isinstance(entry, Shaded) or (isinstance(entry, str) and len(entry) > 50)


def _pages(rows: Sequence[Sequence[Entry]]) -> Iterator[list[Sequence[Entry]]]:
    """Pages break before a heading, unless its rows alone fill one."""
    starts = sorted({0, *(place for place, row in enumerate(rows) if len(row) == 1)})
    page: list[Sequence[Entry]] = []
    for start, end in zip(starts, [*starts[1:], len(rows)], strict=True):
        for first in range(start, end, ROWS_PER_PAGE):
            block = rows[first : min(first + ROWS_PER_PAGE, end)]
            if len(page) + len(block) > ROWS_PER_PAGE:
                yield page
                page = []
            page += block
    yield page


def _latex_row(row: Sequence[Entry], columns: int) -> str:
    cells = [_latex_cell(entry) for entry in row]
    if len(row) == 1:
        return rf"\addlinespace\multicolumn{{{columns}}}{{l}}{{\emph{{{cells[0]}}}}} \\"
    return "{}" + " & ".join(cells) + r" \\"  # a leading [ or * would belong to the line above


def _latex_cell(entry: Entry) -> str:
    if isinstance(entry, Shaded):
        pairs = zip(entry.tokens, shades(entry.weights), strict=True)
        boxes = (rf"\colorbox{{highlight!{100 * s:.0f}}}{{\strut {_tex(t)}}}" for t, s in pairs)
        return rf"\parbox[t]{{\linewidth}}{{\raggedright {' '.join(boxes)}}}"
    text, below, bold = Cell(entry) if isinstance(entry, str) else entry
    first = rf"\textbf{{{_tex(text)}}}" if bold else _tex(text)
    if not below:
        return first
    lines = rf"{first}\\{{\scriptsize {_tex(below)}}}"
    return r"\begin{tabular}[t]{@{}l@{}}" + lines + r"\end{tabular}"


def as_data(table: Table) -> pd.DataFrame:
    if table.data is not None:
        return table.data
    rows = [[*map(_plain, row), *[""] * (len(table.header) - len(row))] for row in table.rows]
    return pd.DataFrame(rows, columns=list(table.header))


def _plain(entry: Entry) -> str:
    if isinstance(entry, Shaded):
        return " ".join(entry.tokens)
    return entry if isinstance(entry, str) else "; ".join(filter(None, entry[:2]))


def csv(data: pd.DataFrame) -> str:
    """A spreadsheet would run text that starts like a formula, so that gets an apostrophe."""

    def inert(value: object) -> object:
        formula = isinstance(value, str) and FORMULA.match(value)
        return f"'{value}" if formula else value

    return str(data.map(inert).rename(columns=inert).to_csv(index=False, lineterminator="\n"))
