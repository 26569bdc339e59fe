"""Metrics: one module here and one file in `conf/metric/` each (docs/extending.md)."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from dcapm.batch import LOST, Batch, Maps, Rows
from dcapm.classifier import Classifier
from dcapm.methods import Method
from dcapm.scores import Score


@dataclass
class Case(Rows):
    """Maps to score, with all that it takes to make them again."""

    batch: Batch
    maps: Maps
    net: Classifier
    method: Method
    shared: dict[Any, Any] = field(default_factory=dict)  # what one metric leaves for the next


class Column(NamedTuple):
    """One value (N,) or curve (N, K) per sample. Build it with `column`."""

    values: Tensor
    reasons: list[str]  # why a sample has no value; empty if it has one


def column(values: Tensor, *undefined: tuple[str, Tensor], gaps: bool = False) -> Column:
    """`values`, missing for the first (reason, samples) in `undefined` that holds for a sample.

    With `gaps`, a curve may hold NaN at some of its points.
    """
    broken = ~values.reshape(len(values), -1).isfinite().all(1) & (not gaps)
    reasons = [""] * len(values)
    for reason, samples in (*undefined, ("the model's output was NaN or infinite", broken)):
        for row in samples.nonzero()[:, 0].tolist():
            reasons[row] = reasons[row] or reason
    return Column(values, reasons)


@dataclass(frozen=True)
class Metric:
    """A metric with checked options, built in or a user's."""

    name: str  # of its main column
    choice: str  # in `conf/metric/`
    revision: int
    options: dict[str, Any]
    varied: bool  # whether an option that decides its numbers is not at its default
    function: Callable[..., dict[str, Column]]
    higher_is_better: bool | None
    needs: tuple[str, ...]  # of `Batch.filler` and `Batch.redrawn`
    explanations: int  # how many more times it explains each sample
    removes: bool

    def score(self, case: Case) -> list[Score]:
        """One score per sample. Empty and failed maps get none: they would look perfect."""
        reasons = [f"the map is {status}" * (status in LOST) for status in case.maps.status]
        if self.explanations and case.method.function is None:
            reasons = [why or "it must explain again, and has only the maps" for why in reasons]
        if self.removes:
            for row in (~case.batch.removable.any(1)).nonzero()[:, 0].tolist():
                reasons[row] = reasons[row] or "the text has no token to remove"
        scores = [Score(values={self.name: None}, missing={self.name: why}) for why in reasons]
        rows = [row for row, reason in enumerate(reasons) if not reason]
        if not rows:
            return scores
        columns = self.function(case if len(rows) == len(case) else case[rows], **self.options)
        # A user's function does not know the name of its column.
        columns = {name or self.name: each for name, each in columns.items()}
        lists = {name: (values.tolist(), whys) for name, (values, whys) in columns.items()}
        for place, row in enumerate(rows):
            scores[row] = Score(values={}, missing={})
            for name, (values, whys) in lists.items():
                scores[row]["values"][name] = None if whys[place] else values[place]
                if whys[place]:
                    scores[row]["missing"][name] = whys[place]
        return scores
