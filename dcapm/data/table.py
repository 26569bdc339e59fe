"""The user's table: a CSV or parquet file of numbers and categories, with or without a label."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

from dcapm.data import Column, Dataset, Item, in_seeded_order
from dcapm.data._numbers import Mark, marks_of, number, shown_mark
from dcapm.data._tables import MISSING, Table, column_name, is_totals, read_parquet, read_table
from dcapm.errors import DcapmError, unknown
from dcapm.hashing import digest

KIND = "table"
MOST_BYTES, MOST_CELLS = 2**26, 2_000_000
MOST_CLASSES = 10  # a label with more whole numbers is a quantity
HELD_OUT = 5  # one labelled row in so many
NO_VALUE = ("", "-", "\u2013", "\u2014", "?", ".")
# id, user_id, PassengerId, or what pandas calls an index that it has read back.
ID = re.compile(r"(?i:(.*[\W_])?(id|index|nr|no\.?)|row|#|unnamed: \d+)|.*[a-z]I[dD]")
Task = Literal["auto", "classes", "number"]


class Cells(NamedTuple):
    """A column as it is written. None is a missing value."""

    name: str
    texts: list[str | None]
    places: Sequence[str]  # of its rows, for messages

    @property
    def present(self) -> list[str]:
        return [text for text in self.texts if text is not None]

    def error(self, text: str, what: str) -> DcapmError:
        place = self.places[self.texts.index(text)]
        return DcapmError(f"{place}, column {self.name!r}: {text!r} {what}")


def load(
    root: Path,
    *,
    path: str,
    label_column: str | None,
    task: Task,
    columns: list[str] | None,
    drop: list[str] | None,
    categorical: list[str] | None,
    decimal: Mark | None,
    encoding: str | None,
) -> Dataset:
    file = Path(path).expanduser()
    if file.suffix.lower() in (".parquet", ".pq"):
        table, decimal = read_parquet(file, MOST_CELLS), decimal or "point"
    else:
        required = [label_column] if label_column else []
        table = read_table(file, required, encoding, MOST_BYTES, MOST_CELLS)
    ids, written, notes = _written(file, table)

    def keys(option: str, names: Sequence[str] | None) -> list[str]:
        if strays := [name for name in names or () if column_name(name) not in written]:
            raise unknown(f"column in dataset.{option}", strays[0], filter(None, table.names))
        return [column_name(name) for name in names or ()]

    (label,) = keys("label_column", [label_column]) if label_column else ["label"]
    dropped, categories = keys("drop", drop), [*keys("categorical", categorical), *table.categories]
    chosen = [k for k in keys("columns", columns) or written if k not in (label, *dropped)]
    # A column whose numbers can all be read in two ways follows the others, if they agree.
    marks = {key: shown_mark(cells.present) for key, cells in written.items()}
    agreed = {marks.get(key) for key in (*chosen, label) if key not in categories} - {None}
    usual = agreed.pop() if len(agreed) == 1 else None
    header, features = [], []
    for key in chosen:
        cells = written[key]
        numbers = None if key in categories else _numbers(cells, decimal or marks[key] or usual)
        if not columns and key not in categories and (why := _unfit(cells, numbers)):
            notes.append(f"Column {cells.name!r} {why} and is left out: see dataset.columns.")
            continue
        header.append(Column(cells.name, numbers is None))
        features.append(numbers or _categories(cells))
    if not header:
        raise DcapmError(f"{file} has no columns of numbers or categories. {' '.join(notes)}")

    classes: list[str] = []
    answers: list[Any] = [None] * len(ids)
    if label in written:
        task = "classes" if task == "auto" and label in categories else task
        classes, answers, said = _answers(written[label], task, decimal or marks[label] or usual)
        notes += said
    rows, field = list(zip(*features, strict=True)), "label" if classes else "value"
    items = [
        Item(name, partial(list, row), **{field: answer})
        for name, row, answer in zip(ids, rows, answers, strict=True)
    ]
    known = [item for item, answer in zip(items, answers, strict=True) if answer is not None]
    known, cut = in_seeded_order(known, "split 42"), len(known) // HELD_OUT
    return Dataset(
        items,
        classes,
        (lambda: known[cut:]) if known else None,
        shuffled=False,
        numbered=False,
        alphabetic=False,
        columns=len(header),
        variant=digest(header, rows, answers),  # so that any edit measures a network anew
        notes=notes,
        header=header,
        held_out=known[:cut],
        quantity=written[label].name if known and not classes else "",
    )


def _written(file: Path, table: Table) -> tuple[list[str], dict[str, Cells], list[str]]:
    """The rows' ids, the columns that have a name, and notes on what is left out."""
    if twice := [key for key in table.columns if key and table.columns.count(key) > 1]:
        raise DcapmError(f"{file} has two columns called {twice[0]!r}.")
    rows, notes = dict(enumerate(table.rows, 1)), []
    while rows and is_totals(rows[len(rows)][1].values()):
        notes.append(f"The totals in {table.unit} {rows.pop(len(rows))[0]} are left out.")
    if not rows:
        raise DcapmError(f"{file} has no rows under its header.")
    if any(cells.get("") for _, cells in rows.values()):
        notes.append("Columns with no name are left out.")
    places = [f"{file}, {table.unit} {line}" for line, _ in rows.values()]
    written = {}
    for key, name in zip(table.columns, table.names, strict=True):
        texts = [cells[key] for _, cells in rows.values()]
        gaps = {text for text in set(texts) if text in NO_VALUE or MISSING.fullmatch(text)}
        written[key] = Cells(name, [None if text in gaps else text for text in texts], places)
    written.pop("", None)
    return [str(row) for row in rows], written, notes


def _numbers(cells: Cells, mark: Mark | None) -> list[float | None] | None:
    """None for a column of words. One that is mostly numbers must be nothing else."""
    values = {text: number(text, mark or "point") for text in dict.fromkeys(cells.present)}
    if odd := [text for text, value in values.items() if value is None]:
        words = {text for text in odd if not marks_of(text)}
        if 2 * sum(text in words for text in cells.present) > len(cells.present):
            return None
        how = "" if odd[0] in words else f" with a decimal {mark}"
        raise cells.error(
            odd[0],
            f"is not a number{how}, as others there are. Correct or empty it, or name the column "
            "in dataset.categorical or dataset.drop.",
        )
    for text, value in values.items():
        if not mark and (other := number(text, "comma")) != value:
            raise cells.error(
                text,
                f"may be {value:g} or {other:g}. Add dataset.decimal=point for the first, or "
                "dataset.decimal=comma for the second.",
            )
    return [None if text is None else values[text] for text in cells.texts]


def _categories(cells: Cells) -> list[Any]:
    return [text and " ".join(text.casefold().split()) for text in cells.texts]


def _unfit(cells: Cells, numbers: list[float | None] | None) -> str:
    """Why a network should not learn from it, if so."""
    count, distinct = len(cells.present), len(set(cells.present))
    if not count:
        return "is empty"
    if numbers is None:
        return "looks like ids, dates or free text" * (distinct > max(count / 2, MOST_CLASSES))
    whole = sorted(value for value in numbers if value is not None and value.is_integer())
    counting = len(whole) > MOST_CLASSES and {b - a for a, b in pairwise(whole)} == {1}
    named = bool(ID.fullmatch(cells.name))
    return "looks like ids" * (len(whole) == count == distinct and (counting or named))


def _answers(cells: Cells, task: Task, mark: Mark | None) -> tuple[list[str], list[Any], list[str]]:
    """The classes if it has any, each row's class or number, and notes."""
    words = task == "classes" and not all(map(marks_of, set(cells.present)))
    numbers = None if words else _numbers(cells, mark)
    gaps = cells.texts.count(None)
    notes = [f"{gaps} rows have no {cells.name!r}, and are only explained."] * bool(gaps)
    if numbers is None:
        if task == "number":
            raise cells.error(cells.present[0], "is not a number, as dataset.task=number needs.")
        if task == "auto" and (why := _unfit(cells, None)):
            raise DcapmError(f"The label {cells.name!r} {why}. If not, add dataset.task=classes.")
        names = _categories(cells)
        classes = sorted(set(names) - {None})
    else:
        values = sorted({value for value in numbers if value is not None})
        few = len(values) <= MOST_CLASSES and all(value.is_integer() for value in values)
        if task == "number" or (task == "auto" and not few):
            return [], numbers, notes
        if task == "auto" and len(values) > 2:
            notes.append(f"{cells.name!r} is read as classes. For a quantity: dataset.task=number.")
        names = [None if value is None else f"{value:.15g}" for value in numbers]
        classes = [f"{value:.15g}" for value in values]
    return classes, list(map({name: n for n, name in enumerate(classes)}.get, names)), notes
