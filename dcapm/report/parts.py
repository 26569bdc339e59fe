"""Tables and figures as data, before they take a format. All their text is plain text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")


class Cell(NamedTuple):
    text: str
    below: str = ""  # a second line, in small print
    bold: bool = False


class Shaded(NamedTuple):
    """A cell of highlighted tokens. The largest weight gets the darkest shade."""

    tokens: Sequence[str]
    weights: Sequence[float]


@dataclass
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell | Shaded | str]]  # a row of one cell heads the rows below it
    caption: str = ""
    data: "pd.DataFrame | None" = None  # the numbers for the CSV file; by default the cells' text


@dataclass
class Plot:
    figure: "Figure"
    caption: str = ""
    data: "pd.DataFrame | None" = None  # the numbers for a CSV file, if it is to have one
