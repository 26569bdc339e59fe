"""What `explain` returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from dcapm.batch import Normalisation
from dcapm.classifier import Precision
from dcapm.errors import DcapmError
from dcapm.features import KINDS, Kind
from dcapm.methods.registry import load_method
from dcapm.report.parts import Shown, readable, state

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from dcapm.report.export import Original

Names = Sequence[str] | Mapping[int, str]
MOST = 16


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
    gap: Tensor
    note: list[str]
    method: str | Callable[..., Any]
    options: dict[str, Any]
    seed: int
    precision: Precision
    kind: Kind
    short: list[bool] = field(repr=False)
    channels_last: bool = field(repr=False)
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
        signed: bool = True,
    ) -> "Figure":
        """Draw the inputs at `rows`, by default the first 16, in a new pyplot figure.

        `classes` names the model's classes, and `tokens` every position of every text.
        `signed=False` draws magnitudes in the place of what speaks for and against.
        """
        from matplotlib import pyplot

        from dcapm.report import plots

        title, shown = self._shown(rows, classes, tokens)
        shown = [sample._replace(signed=signed and sample.signed) for sample in shown]
        return plots.draw(pyplot.figure(), self.kind, shown, title)

    def save(
        self,
        folder: str | Path,
        originals: "Sequence[Original] | None" = None,
        *,
        names: Sequence[str] | None = None,
        classes: Names | None = None,
        tokens: Sequence[Sequence[str]] | None = None,
        signed: bool = True,
    ) -> Path:
        """Write each input's map as an array and as a picture. Returns the path of their index.

        `originals` are the files or PIL images that were resized to the inputs: overlays take
        their size. Files are named after `names`, the originals' files or the inputs' numbers.
        """
        from dcapm.report.export import export_result

        title, shown = self._shown(range(len(self.attribution)), classes, tokens)
        shown = [sample._replace(signed=signed and sample.signed) for sample in shown]
        return export_result(Path(folder).expanduser(), self.kind, title, shown, originals, names)

    def _repr_html_(self) -> str:
        from dcapm.report import plots

        title, shown = self._shown(None, None, None)
        return plots.html(self.kind, shown, title)

    def _shown(
        self, rows: Any, classes: Names | None, tokens: Sequence[Sequence[str]] | None
    ) -> tuple[str, list[Shown]]:
        count, length = self.attribution.shape[:2]
        chosen = torch.as_tensor(range(min(count, MOST)) if rows is None else rows).flatten()
        whole = len(chosen) and not chosen.is_floating_point() and chosen.dtype != torch.bool
        if not whole or chosen.min() < -count or chosen.max() >= count:
            raise DcapmError(f"rows must be numbers of inputs, from 0 to {count - 1}.")
        tokens, classes = tokens or self.tokens, self.classes if classes is None else classes
        if (
            KINDS[self.kind].padded
            and tokens
            and [len(text) for text in tokens] != [length] * count
        ):
            raise DcapmError(f"tokens must be {count} lists of {length}, with the padding.")
        method, shown = load_method(self.method, self.kind, self.options), []
        mask, given = self.extras["attention_mask"], self.extras["normalisation"]
        against = self.extras["against"]
        for row in chosen.tolist():
            inputs, target = self.inputs[row].cpu(), int(self.target[row])
            attribution = self.attribution[row].cpu()
            if self.channels_last:
                inputs, attribution = inputs.permute(2, 0, 1), attribution.permute(2, 0, 1)
            elif inputs.ndim == 1 and KINDS[self.kind].spatial:
                inputs, attribution = inputs[None], attribution[None]
            real = slice(None) if mask is None else mask[row].cpu() != 0
            ids = inputs if inputs.ndim == 1 else torch.arange(length)  # or else their positions
            numbers = [f"#{n}" for n in ids.tolist()] if KINDS[self.kind].padded else []
            words = np.array(tokens[row] if tokens else numbers, object)
            try:
                named = [target] if against is None else [target, int(against[row])]
                name = " against ".join(str(n if classes is None else classes[n]) for n in named)
            except LookupError:
                raise DcapmError(f"classes must name every class, up to {max(named)}.") from None
            sample = Shown(
                f"input {row}",
                name,
                state(self.status[row], method.streams, self.steps[row], self.stop_reason[row]),
                attribution[real],
                inputs,
                None if given is None else Normalisation.of(given),
                readable(words[np.asarray(real) if mask is not None else real].tolist()),
                signed=method.signed,
            )
            shown.append(sample)
        return method.title + f", {len(shown)} of {count} inputs" * (len(shown) < count), shown
