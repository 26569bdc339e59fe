"""Numbers as spreadsheets write them: 1,234.5 or 1.234,5, with currencies and per cents."""

import math
import re
from collections.abc import Iterable
from typing import Literal

Mark = Literal["point", "comma"]  # before the decimals
CURRENCY = r"[$€£¥₹]|\b(?:USD|EUR|GBP|CHF)\b"
GAPS = " '\u2019"  # between thousands, with either mark
DECORATED = re.compile(r"[^\d.,e+-]|-$")


def _form(mark: str, other: str) -> tuple[re.Pattern[str], dict[int, int | None]]:
    """What a number looks like, and how it becomes Python's. India groups digits in twos."""
    gap = f"[{other}{GAPS}]"
    whole = rf"\d+|[1-9]\d{{0,2}}({gap}\d{{2,3}})*{gap}\d{{3}}"
    form = rf"[+-]?(({whole})([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?"
    return re.compile(form), str.maketrans(mark, ".", other + GAPS)


FORMS = {"point": _form(".", ","), "comma": _form(",", ".")}


def number(cell: str, mark: Mark) -> float | None:
    """None if it is no finite number with that decimal mark."""
    share = cell.endswith("%")
    if DECORATED.search(cell):
        cell = re.sub(rf"^'|%$|{CURRENCY}", "", cell).replace("\u2212", "-").lower()
        cell = re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", " ".join(cell.split()))  # as accountants do
        cell = re.sub(r"^([+-]) ", r"\1", cell).strip()
    form, plain = FORMS[mark]
    if not form.fullmatch(cell) or not math.isfinite(value := float(cell.translate(plain))):
        return None
    return float(f"{value / 100:.15g}") if share else value


def marks_of(cell: str) -> list[Mark]:
    """Those under which it is a number."""
    both: tuple[Mark, ...] = ("point", "comma")
    return [mark for mark in both if number(cell, mark) is not None]


def shown_mark(cells: Iterable[str]) -> Mark | None:
    """The mark of the first cell that can be read in one way only, as 0,5 can and 1,234 cannot."""
    marked = (marks_of(cell) for cell in cells if "." in cell or "," in cell)
    return next((marks[0] for marks in marked if len(marks) == 1), None)
