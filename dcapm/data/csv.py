"""The user's texts: a CSV file with a column of texts and, optionally, one of labels."""

import re
from functools import partial
from pathlib import Path

from dcapm.data import Dataset, Item
from dcapm.data._tables import column_name, read_table
from dcapm.errors import DcapmError

KIND = "text"


def load(
    root: Path, *, path: str, text_column: str, label_column: str | None, encoding: str | None
) -> Dataset:
    file = Path(path).expanduser()
    table = read_table(file, [text_column, *([label_column] if label_column else [])], encoding)
    if not table.rows:
        raise DcapmError(f"{file} has no rows under its header.")
    names = [_label(row.get(column_name(label_column or "label"), "")) for _, row in table.rows]
    labels = {name: label for label, name in enumerate(sorted(set(names) - {""}))}
    items = [
        Item(str(number), partial(str, row[column_name(text_column)]), labels.get(name))
        for number, ((_, row), name) in enumerate(zip(table.rows, names, strict=True), 1)
    ]
    return Dataset(items, list(labels), shuffled=False, numbered=False)


def _label(cell: str) -> str:
    """A column of whole numbers with a gap is often saved as 1.0, and a gap as NA."""
    if cell.casefold() in ("na", "n/a", "#n/a", "nan", "null"):
        return ""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", cell).casefold()
