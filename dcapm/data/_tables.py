"""Reading a CSV file as spreadsheets save it, or a parquet file, as cells of text."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes

from dcapm.errors import DcapmError, cause

MOST_BYTES = 2**30
HEADER_WITHIN = 20  # rows: a title may stand above the header
# Only Unicode identifies itself. A guess among code pages misreads texts without a word.
ENCODINGS = ["utf_8", "utf_16"]
MISSING = re.compile(r"na|#?n/a|nan|null|#[a-z/0]+[!?]", re.IGNORECASE)
TOTAL = re.compile(
    r"((grand |sub-?)?totals?|sum|summe|gesamt(ergebnis|summe)?|totaal|totale|合计|合計)"
    r"[\s:=(]*(\d[\d\s.,]*(rows|texts|reviews)?\)?)?",
    re.IGNORECASE,
)
FIGURE = re.compile(r"[\d\s.,%$€£+-]*|=.*")  # a number, a formula or nothing


class Table(NamedTuple):
    columns: list[str]
    rows: list[tuple[int, dict[str, str]]]  # with the line on which each starts
    names: list[str]  # of the columns, as they are written
    unit: str = "line"
    categories: Sequence[str] = ()  # the columns that the file says are categorical


def column_name(cell: str) -> str:
    return cell.strip().casefold()


def is_totals(cells: Iterable[str]) -> bool:
    words = [cell for cell in cells if not FIGURE.fullmatch(cell)]
    return len(words) == 1 and bool(TOTAL.fullmatch(words[0]))


def read_table(
    path: Path,
    required: list[str],
    encoding: str | None = None,
    most_bytes: int = MOST_BYTES,
    most_cells: float = math.inf,
) -> Table:
    """The rows under the header that has the `required` columns, with their cells stripped.

    If none are required, the header is the first line with the most words.
    """
    _require_file(path, most_bytes)
    text = _decode(path, encoding)
    csv.field_size_limit(MOST_BYTES)
    wanted = [column_name(name) for name in required]
    lines = io.StringIO(text, newline=None)
    headers = [
        (
            skipped,
            delimiter,
            next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []),
        )
        for skipped, line in enumerate(islice(lines, HEADER_WITHIN), 1)
        for delimiter in ",;\t|"
    ]
    if not wanted:
        headers.sort(key=lambda header: -_words(header[2]))
    for skipped, delimiter, cells in headers:
        columns = [column_name(cell) for cell in cells]
        if set(wanted) <= set(columns) and (wanted or _words(cells)):
            if twice := [name for name in wanted if columns.count(name) > 1]:
                raise DcapmError(f"{path} has two columns called {twice[0]!r}.")
            _require_cells(path, text.count(delimiter) + text.count("\n"), most_cells)
            lines.seek(0)
            rows = _rows(path, islice(lines, skipped, None), delimiter, columns, skipped)
            return Table(columns, rows, [cell.strip() for cell in cells])
    names = ", ".join(map(repr, required)) or "names"
    start = text.strip()[:120].partition("\n")[0].strip()
    raise DcapmError(f"{path} has no header with {names}. It begins: {start}")


def read_parquet(path: Path, most_cells: int) -> Table:
    from pyarrow import ArrowException, parquet

    _require_file(path, MOST_BYTES)
    try:
        file = parquet.ParquetFile(path)
        _require_cells(path, file.metadata.num_rows * file.metadata.num_columns, most_cells)
        frame = file.read().to_pandas()
    except (ArrowException, OSError) as error:
        raise DcapmError(f"{path} cannot be read as parquet ({cause(error)}).") from None
    names = [str(name).strip() for name in frame.columns]
    columns = [column_name(name) for name in names]
    texts = frame.astype(str).where(frame.notna(), "").to_numpy().tolist()
    rows = [dict(zip(columns, map(str.strip, row), strict=True)) for row in texts]
    fields = (file.schema_arrow.pandas_metadata or {}).get("columns", [])
    marked = [column_name(str(f["name"])) for f in fields if f["pandas_type"] == "categorical"]
    return Table(columns, list(enumerate(rows, 1)), names, "row", marked)


def _words(cells: list[str]) -> int:
    return sum(not FIGURE.fullmatch(cell) for cell in cells)


def _require_file(path: Path, most_bytes: int) -> None:
    if not path.is_file():
        raise DcapmError(f"There is no file {path.absolute()}.")
    if path.stat().st_size > most_bytes:
        size = f"{most_bytes >> 30} GiB" if most_bytes >> 30 else f"{most_bytes >> 20} MiB"
        raise DcapmError(f"{path} is larger than {size}. Split it.")


def _require_cells(path: Path, count: int, most: float) -> None:
    if count > most:
        raise DcapmError(f"{path} has more than {most:,} cells. Keep fewer rows or columns.")


def _decode(path: Path, encoding: str | None) -> str:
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
    path: Path, lines: Iterable[str], delimiter: str, columns: list[str], skipped: int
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
