"""`compare`: several methods on the same inputs, as the paired table of `dcapm table`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from torch import Tensor, nn

from dcapm.api import EXTRAS, Inputs, explain, rows_for
from dcapm.errors import DcapmError, unknown
from dcapm.files import write
from dcapm.inputs import Classes
from dcapm.methods.registry import load_method
from dcapm.metrics.registry import Wanted
from dcapm.report.document import Entry, page
from dcapm.report.parts import Table
from dcapm.result import Result
from dcapm.scores import spread
from dcapm.sources import name_of
from dcapm.study.tables import Quantity, entry_of, stacked, tabulate, title_of


@dataclass(frozen=True)
class Comparison:
    rows: pd.DataFrame = field(repr=False)  # one per method and input
    table: Table = field(repr=False)
    caveats: str = field(repr=False)

    def _entry(self, name: str, caption: str | None = None, compact: bool = False) -> Entry:
        return entry_of(name, self.table, caption, self.caveats, self.caveats, compact)

    def save(self, path: str | Path, caption: str | None = None, compact: bool = False) -> None:
        """As `.tex`, `.md`, `.csv` or `.html`. `compact` is the LaTeX style for a paper."""
        path = Path(path).expanduser()
        entry = self._entry(re.sub(r"[^A-Za-z0-9_-]", "-", path.stem), caption, compact)
        files = entry.files() | {"html": page(entry.title, [], {}, [entry]).encode()}
        if path.suffix[1:].lower() not in files:
            raise unknown("format", path.suffix[1:], files)
        write(path, files[path.suffix[1:].lower()])

    def __repr__(self) -> str:
        return self._entry("table").markdown()

    _repr_markdown_ = __repr__


def compare(
    model: nn.Module,
    inputs: Inputs,
    methods: Mapping[str, Any] | Iterable[Any],
    metrics: Wanted = "paper",
    *,
    target: Classes = None,
    reference: Tensor | float | None = None,
    filler: Tensor | None = None,
    redrawn: Tensor | None = None,
    seed: int = 42,
    precision: Literal["fp32", "mixed"] = "fp32",
    batch_size: int | Literal["auto"] = "auto",
    **extras: Any,
) -> Comparison:
    """Explain and score the same inputs, for the same classes, with each of `methods`.

    By its label, each is a name or a function, one of those with its options as a pair, a result,
    or a tensor of maps. `extras` are the masks, `labels` and `normalisation` of `explain`.
    """
    if strays := extras.keys() - set(EXTRAS):
        raise DcapmError(
            f"{min(strays)} is no argument of compare. Give a method's options with it."
        )
    given = dict.fromkeys(EXTRAS) | extras
    shared: dict[str, Any] = {
        "seed": seed,
        "precision": precision,
        "batch_size": batch_size,
        **given,
    }
    # One pass finds the classes and the kind, and a wrong name stops everything before any work.
    first = explain(model, inputs, "random", target, **shared)
    calls, caveats = {}, []
    for label, method in (labelled := _labelled(methods)).items():
        how, options = method if isinstance(method, tuple) else (method, {})
        if isinstance(how, str) or callable(how):
            own = {name: value for name, value in options.items() if name != "reference"}
            chosen = load_method(how, first.kind, own)
            caveats += [f"{label} is {chosen.caveat}."] * bool(chosen.caveat)
            # As on the command line, a method that has references of its own keeps them.
            if not chosen.needs_pool and "reference" not in options:
                options = {"reference": reference, **chosen.all_options}
            calls[label] = how, options
    sides = {}
    for label, found in labelled.items():
        if label in calls:
            found = explain(
                model, inputs, calls[label][0], first.target, **shared, **calls[label][1]
            )
        settings = (
            first.target,
            reference,
            None if isinstance(found, Result) else seed,
            batch_size,
        )
        try:
            rows, used = rows_for(model, inputs, found, metrics, given, *settings, filler, redrawn)
        except DcapmError as error:
            raise DcapmError(f"{label}: {error}") from error
        named = [{"method": label, "input": number} | row for number, row in enumerate(rows)]
        sides[label] = spread(pd.DataFrame(named))
    own = {m.name: Quantity(m.name, m.higher_is_better) for m in used if m.choice != m.name}
    columns = [metric.name for metric in used] or ["steps"]
    table = stacked({type(model).__name__: lambda: tabulate(sides, list(sides), columns, own=own)})
    frame = pd.concat(sides.values(), ignore_index=True).drop(columns="reasons")
    return Comparison(frame, table, " ".join(caveats))


def _labelled(methods: Any) -> dict[str, Any]:
    if isinstance(methods, Mapping) and methods:
        return {str(label): method for label, method in methods.items()}
    listed = list(methods) if isinstance(methods, list | tuple) else []
    plain = [each for each in listed if isinstance(each, str) or callable(each)]
    named = {title_of(each) if isinstance(each, str) else name_of(each): each for each in plain}
    if not named or len(named) < len(listed):
        raise DcapmError('Give each method a label: {"Mine": mine, "IG": "ig", "Theirs": maps}.')
    return named
