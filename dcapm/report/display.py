"""A result of `explain` as a figure, or as HTML for a notebook."""

import base64
from collections.abc import Sequence

import torch
from markupsafe import Markup
from matplotlib.figure import Figure
from torch import Tensor

from dcapm.api import normalisation_of
from dcapm.errors import DcapmError
from dcapm.features import Features
from dcapm.methods import load_method
from dcapm.report import plots
from dcapm.report.tokens import TOKEN_CAPTION, highlighted
from dcapm.result import Names, Result

MOST = 16


class Display:
    def __init__(
        self,
        result: Result,
        rows: int | Sequence[int] | None = None,
        classes: Names | None = None,
        tokens: Sequence[Sequence[str]] | None = None,
    ) -> None:
        count = len(result.attribution)
        chosen = torch.as_tensor(range(min(count, MOST)) if rows is None else rows)
        self.rows: list[int] = chosen.flatten().tolist()
        whole = self.rows and not chosen.is_floating_point() and chosen.dtype != torch.bool
        if not whole or min(self.rows) < -count or max(self.rows) >= count:
            raise DcapmError(f"rows must be numbers of inputs, from 0 to {count - 1}.")
        self.result, self.tokens = result, result.tokens if tokens is None else tokens
        self.maps = result.attribution[self.rows].cpu()
        self.importance = Features(result.kind, self.maps.shape[1:]).magnitude(self.maps)
        if self.tokens is not None and result.kind == "text":
            length = self.maps.shape[1]
            if [len(text) for text in self.tokens] != [length] * count:
                raise DcapmError(f"tokens must be {count} lists of {length}, with the padding.")
        names = result.classes if classes is None else classes
        try:
            targets = result.target[self.rows].tolist()
            self.targets = [str(t if names is None else names[t]) for t in targets]
        except LookupError:
            raise DcapmError(f"classes must name every class, up to {max(targets)}.") from None
        self.method = load_method(result.method, result.kind, result.options)
        some = f", {len(self.rows)} of {count} inputs" if len(self.rows) < count else ""
        self.title = self.method.title + some

    def draw(self, figure: Figure) -> Figure:
        places = range(len(self.rows))
        with plots.titled(figure, self.title):
            if self.result.kind == "picture":
                plots.photos(figure, [self._photo(place) for place in places])
            elif self.result.kind == "text":
                plots.texts(figure, [self._text(place) for place in places])
            else:
                plots.bars(figure, [self._name(place) for place in places], self.maps.flatten(1))
        return figure

    def html(self) -> str:
        if self.result.kind != "text":
            data = base64.b64encode(plots.png(self.draw(Figure()))).decode()
            return Markup('<img alt="{}" src="data:image/png;base64,{}">').format(self.title, data)
        paragraph = Markup('<p style="line-height: 1.8"><small>{}</small><br>{}</p>')
        texts = map(self._text, range(len(self.rows)))
        body = Markup("\n").join(
            paragraph.format(text.name, highlighted(text.tokens, text.weights)) for text in texts
        )
        return Markup("<div><b>{}</b>{}<small>{}</small></div>").format(
            self.title, body, TOKEN_CAPTION
        )

    def _state(self, row: int) -> str:
        result = self.result
        if result.status[row] == "empty":
            return "empty map"
        return (
            f"{result.steps[row]} steps, {result.stop_reason[row]}" if self.method.streams else ""
        )

    def _name(self, place: int) -> str:
        row = self.rows[place]
        parts = [f"input {row}", f"for: {self.targets[place]}", self._state(row)]
        return " · ".join(filter(None, parts))

    def _photo(self, place: int) -> plots.Photo:
        row = self.rows[place]
        picture = self._picture(self.result.inputs[row].cpu())
        about = f"{plots.class_title('for', self.targets[place])}\n{self._state(row)}"
        importance = self.importance[place].view(picture.shape[1:])
        return plots.Photo(picture, importance, f"input {row}\n", about)

    def _picture(self, inputs: Tensor) -> Tensor:
        """Without a normalisation to undo, values outside [0, 1] are stretched to fit it."""
        if self.result.extras["normalisation"] is not None:
            return normalisation_of(self.result.extras["normalisation"]).undo(inputs)
        low, high = inputs.min().clamp(max=0), inputs.max().clamp(min=1)
        return (inputs - low) / (high - low)

    def _text(self, place: int) -> plots.Text:
        row, mask = self.rows[place], self.result.extras["attention_mask"]
        inputs, weights = self.result.inputs[row], self.importance[place].tolist()
        numbers = inputs.tolist() if inputs.ndim == 1 else range(len(inputs))  # ids or positions
        tokens = [f"#{number}" for number in numbers] if self.tokens is None else self.tokens[row]
        real = [at for at in range(len(tokens)) if mask is None or mask[row, at]]
        return plots.Text(self._name(place), [tokens[n] for n in real], [weights[n] for n in real])
