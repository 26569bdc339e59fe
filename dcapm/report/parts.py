"""Tables and figures as data, before they take a format. All their text is plain text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure
    from torch import Tensor

    from dcapm.batch import Normalisation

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


class Shown(NamedTuple):
    """One sample and its map, from a result or from a run."""

    name: str
    target: str
    state: str
    attribution: "Tensor"  # without padding
    inputs: "Tensor"
    normalisation: "Normalisation | None"
    tokens: Sequence[str]
    label: str | None = None
    outline: Any = None  # an array that is true on the real features, or on annotated objects
    signed: bool | None = None  # false draws magnitudes; None, signs if there is a negative value

    @property
    def caption(self) -> str:
        target = self.target and f"target: {self.target}"
        label = self.label and f"label: {self.label}"
        return " · ".join(filter(None, (self.name, target, label, self.state)))


def readable(tokens: Sequence[str]) -> list[str]:
    """Without the marks by which tokenizers stand for a space before a word."""
    return [str(token).removeprefix("Ġ").removeprefix("▁") or token for token in tokens]


def state(status: str, streams: bool, steps: Any, stop_reason: str) -> str:
    return f"{status} map" if status != "ok" else f"{steps} steps, {stop_reason}" * streams


@dataclass
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell | Shaded | str]]  # a row of one cell heads the rows below it
    caption: str = ""
    data: "pd.DataFrame | None" = None  # the numbers for the CSV file; by default the cells' text
    scores: Sequence[str] = ()  # in a table of means, what the columns after the first hold
    differences: "pd.DataFrame | None" = None  # the paired tests behind its bold


@dataclass
class Plot:
    figure: "Figure"
    caption: str = ""
    data: "pd.DataFrame | None" = None  # the numbers for a CSV file, if it is to have one
