"""Reading a CSV file as spreadsheets save it."""

import csv
import io
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes

from dcapm.errors import DcapmError

MOST_BYTES = 2**30
HEADER_WITHIN = 20  # rows: a title may stand above the header
# Only Unicode identifies itself. A guess among code pages misreads texts without a word.
ENCODINGS = ["utf_8", "utf_16"]


class Table(NamedTuple):
    columns: list[str]
    rows: list[tuple[int, dict[str, str]]]  # with the line on which each starts


def column_name(cell: str) -> str:
    return cell.strip().casefold()


def read_table(path: Path, required: list[str], encoding: str | None = None) -> Table:
    """The rows under the header that has the `required` columns, with their cells stripped."""
    text = _decode(path, encoding)
    csv.field_size_limit(MOST_BYTES)
    wanted = [column_name(name) for name in required]
    lines = io.StringIO(text, newline=None)
    for skipped, line in zip(range(HEADER_WITHIN), lines, strict=False):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            columns = [column_name(cell) for cell in cells]
            if set(wanted) <= set(columns):
                if twice := [name for name in wanted if columns.count(name) > 1]:
                    raise DcapmError(f"{path} has two columns called {twice[0]!r}.")
                return Table(columns, _rows(path, lines, delimiter, columns, skipped + 1))
    names = ", ".join(map(repr, required))
    start = text.strip()[:120].partition("\n")[0].strip()
    raise DcapmError(f"{path} has no header with {names}. It begins: {start}")


def _decode(path: Path, encoding: str | None) -> str:
    if not path.is_file():
        raise DcapmError(f"There is no file {path.absolute()}.")
    if path.stat().st_size > MOST_BYTES:
        raise DcapmError(f"{path} is larger than 1 GiB. Split it.")
    data = path.read_bytes()
    try:
        found = (
            data.decode(encoding)
            if encoding
            else from_bytes(data, cp_isolation=ENCODINGS, threshold=1).best()
        )
    except (LookupError, UnicodeError) as error:
        raise DcapmError(
            f"{path} cannot be read with dataset.encoding={encoding}: {error}."
        ) from None
    if found is None or "\0" in str(found):
        raise DcapmError(
            f"{path} is not text in UTF-8 or UTF-16. Save it as CSV UTF-8, or name its encoding: "
            "Excel on Windows writes dataset.encoding=cp1252 for western languages."
        )
    return str(found).lstrip("\ufeff")


def _rows(
    path: Path, lines: io.StringIO, delimiter: str, columns: list[str], skipped: int
) -> list[tuple[int, dict[str, str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    width = max(place for place, name in enumerate(columns) if name) + 1
    rows, line = [], skipped + 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells[width:]):
                raise csv.Error(f"it has more cells than the header's {width}")
            empty_text = cells == [""] and width == 1  # written as "", unlike a blank line
            if (any(cells) or empty_text) and [column_name(cell) for cell in cells] != columns:
                rows.append((line, dict(zip(columns, cells + [""] * len(columns), strict=False))))
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise DcapmError(
            f"{path}, line {line}: {error}. Put a text that holds {delimiter!r} or a quote in "
            "double quotes, and double the quotes inside it."
        ) from None
    return rows
