"""Several samples in one figure, for a run's sheet and for `Result.plot`."""

import base64
import io
import math
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dcapm.features import KINDS, Kind
from dcapm.report.drawing import LINE, MAP_CAPTION, draw_map, draw_picture, draw_tokens, wrapped
from dcapm.report.parts import Shown
from dcapm.report.tokens import HIGHLIGHT, TOKEN_CAPTION, token_list, weights_of

COLUMNS = 100  # characters to a line of text
TITLE_LINE = 0.2  # inches


def draw(
    figure: Figure, layout: str, shown: Sequence[Shown], *lines: str, outlined: str = ""
) -> Figure:
    """`layout` is a kind of input, or `points`. `outlined` says what the samples' outlines are."""
    figure.set_layout_engine("constrained")
    with rc_context({"text.parse_math": False, "font.size": 9}):  # names are text, not TeX
        LAYOUTS[layout](figure, shown, outlined)
        # The title goes on last, when the figure's width is known.
        title = [p for line in lines for p in textwrap.wrap(line, int(figure.get_figwidth() * 11))]
        figure.suptitle("\n".join(title))
        figure.set_figheight(figure.get_figheight() + TITLE_LINE * len(title))
    return figure


def html(kind: Kind, shown: Sequence[Shown], title: str) -> str:
    """For a notebook."""
    if KINDS[kind].padded:
        return token_list(title, shown)
    data = base64.b64encode(png(draw(Figure(), kind, shown, title))).decode()
    return Markup('<img alt="{}" src="data:image/png;base64,{}">').format(title, data)


def png(figure: Figure, metadata: Mapping[str, str] | None = None) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=110, metadata=metadata, pil_kwargs={"compress_level": 3})
    return file.getvalue()


def _grid(figure: Figure, count: int, across: int, width: float, height: float) -> list[Axes]:
    """`count` axes of about that size in inches, with room for a caption."""
    down = math.ceil(count / across)
    figure.set_size_inches(width * across, height * down + 0.5)
    return [figure.add_subplot(down, across, number + 1) for number in range(count)]


def _photos(figure: Figure, shown: Sequence[Shown], outlined: str) -> None:
    """Each picture beside its map."""
    pairs = 1 if len(shown) == 1 else 2 if len(shown) <= 4 else 4
    axes = _grid(figure, 2 * len(shown), 2 * pairs, 2.1, 2.5)
    for left, right, photo in zip(axes[::2], axes[1::2], shown, strict=True):
        low, high = photo.inputs.min().clamp(max=0), photo.inputs.max().clamp(min=1)
        picture = (photo.inputs - low) / (high - low)  # stretched, if nothing better is known
        if photo.normalisation:
            picture = photo.normalisation.undo(photo.inputs)
        draw_picture(left, picture)
        draw_map(right, photo.attribution.double().abs().sum(0), picture)
        extent = (-0.5, picture.shape[2] - 0.5, -0.5, picture.shape[1] - 0.5)
        name = photo.name if len(photo.name) <= 30 else "…" + photo.name[-29:]
        left.set_title(f"{name}\n{_class_title('label', photo.label)}", fontsize=8)
        right.set_title(f"{_class_title('for', photo.target)}\n{photo.state}", fontsize=8)
        for axis in (left, right) if photo.outline is not None and photo.outline.any() else ():
            axis.contour(photo.outline, [0.5], colors="cyan", linewidths=0.7, extent=extent)
    figure.supxlabel(MAP_CAPTION + (f"\nCyan: {outlined}." if outlined else ""), fontsize=8)


def _texts(figure: Figure, shown: Sequence[Shown], outlined: str) -> None:
    heights = [(wrapped(text.tokens, COLUMNS)[-1][0] + 1) * LINE * 9 / 72 for text in shown]
    figure.set_size_inches(7.8, sum(heights) + 0.35 * len(shown) + 0.3)
    axes = figure.subplots(len(shown), squeeze=False, height_ratios=heights)[:, 0]
    for axis, text in zip(axes, shown, strict=True):
        draw_tokens(axis, text.tokens, weights_of(text), COLUMNS)
        axis.set_title(text.caption, loc="left", fontsize=8)
    figure.supxlabel(TOKEN_CAPTION, fontsize=8)


def _bars(figure: Figure, shown: Sequence[Shown], outlined: str) -> None:
    axes = _grid(figure, len(shown), 1 if len(shown) == 1 else 2, 4.6, 1.4)
    for axis, sample in zip(axes, shown, strict=True):
        row = sample.attribution.flatten().numpy()
        axis.stairs(row, edges := np.arange(len(row) + 1) - 0.5, fill=True, color=HIGHLIGHT)
        if outlined:
            axis.stairs(row * ~sample.outline, edges, fill=True, color="grey")
        axis.axhline(0, color="black", linewidth=0.5)
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
        axis.set_title(sample.caption, loc="left", fontsize=8)
    grey = " Grey: filler." * bool(outlined)
    figure.supxlabel(f"Attribution by the feature's number.{grey}", fontsize=8)


def _points(figure: Figure, shown: Sequence[Shown], outlined: str) -> None:
    """The toy datasets' points, coloured by each of their three features' share."""
    inputs, values = (
        torch.stack([getattr(s, n) for s in shown]) for n in ("inputs", "attribution")
    )
    empty = (values == 0).all(1)
    shares = (values / values.abs().sum(1, keepdim=True))[~empty]
    figure.set_size_inches(11, 3.6)
    axes = figure.subplots(1, 3, sharex=True, sharey=True)
    style = {"cmap": "RdBu_r", "vmin": -1, "vmax": 1, "s": 16, "ec": "grey", "lw": 0.3}
    for axis, name, share in zip(axes, ("x1", "x2", "x3 (noise)"), shares.T, strict=True):
        axis.scatter(*inputs[empty, :2].numpy().T, marker="x", color="grey", s=12, linewidths=0.6)
        dots = axis.scatter(*inputs[~empty, :2].numpy().T, c=share.numpy(), **style)
        mean = f": mean share {share.abs().mean():.1%}" if len(share) else ""
        axis.set(title=name + mean, xlabel="x1")
    axes[0].set_ylabel("x2")
    figure.colorbar(dots, ax=axes, label="share of the point's attribution (x: empty map)")


def _class_title(prefix: str, name: str | None) -> str:
    """Short enough to stand over a picture. ImageNet lists a class's synonyms after a comma."""
    return f"{prefix}: {name.split(',')[0][:24]}" if name else ""


LAYOUTS = {"picture": _photos, "text": _texts, "table": _bars, "points": _points}
