"""`compare`: several methods on the same inputs, as the paired table of `dcapm table`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from torch import Tensor, nn

from dcapm.api import shared_by
from dcapm.caller import EXTRAS, Caller, Inputs, Target, opened
from dcapm.errors import DcapmError, unknown
from dcapm.files import write
from dcapm.metrics.registry import Wanted
from dcapm.options import OWN
from dcapm.report.document import Document, Entry
from dcapm.report.html import page
from dcapm.report.parts import Table
from dcapm.scores import spread
from dcapm.sources import name_of
from dcapm.study.tables import Quantity, entry_of, stacked, tabulate, title_of


@dataclass(frozen=True)
class Comparison:
    rows: pd.DataFrame = field(repr=False)  # one per method and input
    table: Table = field(repr=False)
    caveats: str = field(repr=False)

    def _written(self, name: str, caption: str | None = None, compact: bool = False) -> Entry:
        return entry_of(name, self.table, caption, self.caveats, self.caveats, compact)

    def save(self, path: str | Path, caption: str | None = None, compact: bool = False) -> None:
        """As `.tex`, `.md`, `.csv` or `.html`. `compact` is the LaTeX style for a paper."""
        path = Path(path).expanduser()
        entry = self._written(re.sub(r"[^A-Za-z0-9_-]", "-", path.stem), caption, compact)
        files = entry.files() | {"html": page(Document(entry.title, entries=[entry])).encode()}
        if path.suffix[1:].lower() not in files:
            raise unknown("format", path.suffix[1:], files)
        write(path, files[path.suffix[1:].lower()])

    def __repr__(self) -> str:
        return self._written("table").markdown()

    _repr_markdown_ = __repr__


def compare(
    model: nn.Module,
    inputs: Inputs,
    methods: Mapping[str, Any] | Iterable[Any],
    metrics: Wanted = "paper",
    *,
    target: Target = None,
    reference: Tensor | float | None = None,
    filler: Tensor | None = None,
    redrawn: Tensor | None = None,
    region: Tensor | None = None,
    seed: int = 42,
    precision: Literal["fp32", "mixed"] = "fp32",
    batch_size: int | Literal["auto"] = "auto",
    **extras: Any,
) -> Comparison:
    """Explain and score the same inputs, for the same classes, with each of `methods`.

    By its label, each is a name or a function, one of those with its options as a pair, a result,
    or a tensor of maps. `extras` are `explain`'s other arguments, such as `labels` and `output`.
    """
    if strays := extras.keys() - set(EXTRAS):
        raise DcapmError(f"compare takes no {min(strays)}. Give a method's options with it.")
    sides = {}
    with opened(model, inputs, target, extras, precision, batch_size) as caller:
        # All are looked up first, so that a wrong name costs no work.
        entries = {label: _entry(caller, each) for label, each in _labelled(methods).items()}
        shared = shared_by(caller, metrics, target, reference, seed, filler, redrawn, region)
        for label, entry in entries.items():
            try:
                rows = shared.rows(*entry)
            except DcapmError as error:
                raise DcapmError(f"{label}: {error}") from error
            named = [{"method": label, "input": number} | row for number, row in enumerate(rows)]
            sides[label] = spread(pd.DataFrame(named))
    own = {m.name: Quantity(m.name, m.higher_is_better) for m in shared.metrics if m.choice == OWN}
    columns = [metric.name for metric in shared.metrics] or ["steps"]
    doubts = {label: getattr(method, "caveat", "") for label, (method, _) in entries.items()}
    caveats = [f"{label} is {caveat}." for label, caveat in doubts.items() if caveat]
    table = stacked({type(model).__name__: lambda: tabulate(sides, list(sides), columns, own=own)})
    frame = pd.concat(sides.values(), ignore_index=True).drop(columns="reasons")
    return Comparison(frame, table, " ".join(caveats))


def _entry(caller: Caller, given: Any) -> tuple[Any, Any]:
    """A method, a result or maps, and the reference that is its own."""
    how, options = given if isinstance(given, tuple) else (given, {})
    reference = (options := dict(options)).pop("reference", None)
    if isinstance(how, str) or callable(how):
        return caller.method(how, options, reference is not None), reference
    return how, None


def _labelled(methods: Any) -> dict[str, Any]:
    if isinstance(methods, Mapping) and methods:
        return {str(label): method for label, method in methods.items()}
    listed = list(methods) if isinstance(methods, list | tuple) else []
    plain = [each for each in listed if isinstance(each, str) or callable(each)]
    named = {title_of(each) if isinstance(each, str) else name_of(each): each for each in plain}
    if not named or len(named) < len(listed):
        raise DcapmError('Give each method a label: {"Mine": mine, "IG": "ig", "Theirs": maps}.')
    return named
