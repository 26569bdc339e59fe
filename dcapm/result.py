"""What `explain` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torch import Tensor

from dcapm.classifier import Precision
from dcapm.features import Kind

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Names = Sequence[str] | Mapping[int, str]


@dataclass(frozen=True)
class Result:
    """One map per input, how each was reached, and what it takes to explain again or to draw."""

    attribution: Tensor = field(repr=False)
    target: Tensor
    status: list[str]
    steps: Tensor
    stop_reason: list[str]
    score_start: Tensor
    score_end: Tensor
    note: list[str]
    method: str
    options: dict[str, Any]
    seed: int
    precision: Precision
    kind: Kind
    trace: list[dict[str, Tensor] | None] = field(repr=False)
    reference: Tensor | float | None = field(repr=False)
    extras: dict[str, Any] = field(repr=False)  # masks, labels and normalisation, as given
    inputs: Tensor = field(repr=False)
    tokens: list[list[str]] | None = field(repr=False)  # if the tokenizer's output named them
    classes: Names | None = field(repr=False)  # if the model names them

    def plot(
        self,
        rows: int | Sequence[int] | None = None,
        *,
        classes: Names | None = None,
        tokens: Sequence[Sequence[str]] | None = None,
    ) -> "Figure":
        """Draw the inputs at `rows`, by default the first 16, in a new pyplot figure.

        `classes` names the model's classes, and `tokens` every position of every text.
        """
        from matplotlib import pyplot

        from dcapm.report.display import Display

        display = Display(self, rows, classes, tokens)
        return display.draw(pyplot.figure())

    def _repr_html_(self) -> str:
        from dcapm.report.display import Display

        return Display(self).html()
