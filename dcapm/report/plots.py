"""Several samples in one figure, for a run's sheet and for `Result.plot`."""

import io
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from dcapm.report.drawing import LINE, MAP_CAPTION, draw_map, draw_picture, draw_tokens, wrapped
from dcapm.report.tokens import HIGHLIGHT, TOKEN_CAPTION

COLUMNS = 100  # characters to a line of text
TITLE_LINE = 0.2  # inches


class Photo(NamedTuple):
    picture: Tensor  # (C, H, W) in [0, 1]
    importance: Tensor  # (H, W)
    name: str
    about_map: str
    outline: Any = None  # an array of any size that is true inside what is outlined


class Text(NamedTuple):
    name: str
    tokens: Sequence[str]
    weights: Sequence[float]


@contextmanager
def titled(figure: Figure, *lines: str) -> Iterator[None]:
    """Draw inside this block. The title goes on last, when the figure's width is known."""
    figure.set_layout_engine("constrained")
    with rc_context({"text.parse_math": False, "font.size": 9}):  # names are text, not TeX
        yield
        width = int(figure.get_figwidth() * 11)
        title = [part for line in lines for part in textwrap.wrap(line, width)]
        figure.suptitle("\n".join(title))
        figure.set_figheight(figure.get_figheight() + TITLE_LINE * len(title))


def png(figure: Figure, metadata: Mapping[str, str] | None = None) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=110, metadata=metadata, pil_kwargs={"compress_level": 3})
    return file.getvalue()


def _grid(figure: Figure, count: int, across: int, width: float, height: float) -> list[Axes]:
    """`count` axes of about that size in inches, with room for a caption."""
    down = math.ceil(count / across)
    figure.set_size_inches(width * across, height * down + 0.5)
    return [figure.add_subplot(down, across, number + 1) for number in range(count)]


def photos(figure: Figure, shown: Sequence[Photo], outlined: str = "") -> None:
    """Each picture beside its map. `outlined` says what the outlines are."""
    pairs = 1 if len(shown) == 1 else 2 if len(shown) <= 4 else 4
    axes = _grid(figure, 2 * len(shown), 2 * pairs, 2.1, 2.5)
    for left, right, photo in zip(axes[::2], axes[1::2], shown, strict=True):
        draw_picture(left, photo.picture)
        draw_map(right, photo.importance, photo.picture)
        height, width = photo.importance.shape
        extent = (-0.5, width - 0.5, -0.5, height - 0.5)
        for axis, title in ((left, photo.name), (right, photo.about_map)):
            axis.set_title(title, fontsize=8)
            if photo.outline is not None and photo.outline.any():
                axis.contour(photo.outline, [0.5], colors="cyan", linewidths=0.7, extent=extent)
    figure.supxlabel(MAP_CAPTION + (f"\nCyan: {outlined}." if outlined else ""), fontsize=8)


def texts(figure: Figure, shown: Sequence[Text]) -> None:
    heights = [(wrapped(text.tokens, COLUMNS)[-1][0] + 1) * LINE * 9 / 72 for text in shown]
    figure.set_size_inches(7.8, sum(heights) + 0.35 * len(shown) + 0.3)
    axes = figure.subplots(len(shown), squeeze=False, height_ratios=heights)[:, 0]
    for axis, text in zip(axes, shown, strict=True):
        draw_tokens(axis, text.tokens, text.weights, COLUMNS)
        axis.set_title(text.name, loc="left", fontsize=8)
    figure.supxlabel(TOKEN_CAPTION, fontsize=8)


def bars(figure: Figure, names: Sequence[str], values: Tensor, filler: Any = None) -> None:
    """One chart per row of `values`, (N, F). `filler` is true for the features to draw in grey."""
    edges = np.arange(values.shape[1] + 1) - 0.5
    axes = _grid(figure, len(names), 1 if len(names) == 1 else 2, 4.6, 1.4)
    for axis, name, row in zip(axes, names, values.numpy(), strict=True):
        axis.stairs(row, edges, fill=True, color=HIGHLIGHT)
        if filler is not None:
            axis.stairs(row * filler, edges, fill=True, color="grey")
        axis.axhline(0, color="black", linewidth=0.5)
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
        axis.set_title(name, loc="left", fontsize=8)
    grey = "" if filler is None else " Grey: filler."
    figure.supxlabel(f"Attribution by the feature's number.{grey}", fontsize=8)


def points(figure: Figure, inputs: Tensor, values: Tensor) -> None:
    """The toy datasets' points, coloured by each of their three features' share."""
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


def class_title(prefix: str, name: str | None) -> str:
    """Short enough to stand over a picture. ImageNet lists a class's synonyms after a comma."""
    return f"{prefix}: {name.split(',')[0][:24]}" if name else ""
