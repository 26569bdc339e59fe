"""The user's texts: a CSV file with a column of texts and, optionally, one of labels."""

import re
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dcapm.data import Dataset, Item
from dcapm.data._tables import MISSING, column_name, is_totals, read_table
from dcapm.errors import DcapmError

KIND = "text"
BLANK = " \u200b\u2060\ufeff`"  # invisible, or the fence around a pasted table


class Row(NamedTuple):
    number: int  # counts the rows that are left out too, so that they move no sample's id
    line: int
    text: str
    label: str
    cells: dict[str, str]


def load(
    root: Path, *, path: str, text_column: str, label_column: str | None, encoding: str | None
) -> Dataset:
    file = Path(path).expanduser()
    table = read_table(file, [text_column, *([label_column] if label_column else [])], encoding)
    column = column_name(label_column or "label")
    rows = [
        Row(number, line, cells[column_name(text_column)], _label(cells.get(column, "")), cells)
        for number, (line, cells) in enumerate(table.rows, 1)
    ]
    if not (samples := _samples(rows)):
        raise DcapmError(f"{file} has no rows with a text under its header.")
    labels = {name: label for label, name in enumerate(sorted({r.label for r in samples} - {""}))}
    items = [
        Item(str(row.number), partial(str, row.text), labels.get(row.label)) for row in samples
    ]
    notes = []
    if lines := sorted({row.line for row in rows} - {row.line for row in samples}):
        more = f" and {len(lines) - 1} more" * (len(lines) > 1)
        notes = [f"Rows with no text or with totals are left out: line {lines[0]}{more}."]
    return Dataset(
        items, list(labels), shuffled=False, numbered=False, alphabetic=False, notes=notes
    )


def _samples(rows: list[Row]) -> list[Row]:
    """Without empty texts and totals. Amid the rows and with a usual label, "Total" is a text."""
    rows = [row for row in rows if row.text.strip(BLANK)]
    totals = {row.number for row in rows if is_totals(row.cells.values())}
    usual = {row.label for row in rows if row.number not in totals}
    last = max((row.number for row in rows if row.number not in totals), default=0)
    return [r for r in rows if r.number not in totals or (r.number < last and r.label in usual)]


def _label(cell: str) -> str:
    """A column of whole numbers with a gap is often saved as 1.0, a gap as NA or #REF!."""
    if MISSING.fullmatch(cell):
        return ""
    return re.sub(r"^(\d+)(?:[.,]0+|(?:\.0+)?[eE]\+0+)$", r"\1", cell).casefold()
