"""One picture, one map or one highlighted text on matplotlib axes."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from dcapm.report.heat import Heat, ceiling
from dcapm.report.tokens import shades

MAP_CAPTION = "Absolute attribution, 0 to each map's 99th percentile."
# A character of matplotlib's monospace font and a line of text, in font sizes.
CHARACTER, LINE = 0.602, 1.6


def draw_picture(axis: Axes, picture: ArrayLike) -> None:
    """`picture` is (C, H, W) in [0, 1]. Any but three channels are shown as their mean."""
    pixels = np.asarray(picture).clip(0, 1)
    pixels = pixels.transpose(1, 2, 0) if len(pixels) == 3 else pixels.mean(0)
    axis.imshow(pixels, cmap="gray", vmin=0, vmax=1)
    axis.set_axis_off()


def draw_map(axis: Axes, importance: ArrayLike, picture: ArrayLike | None = None) -> None:
    """`importance` is (H, W) and not negative. A `picture` shows through in faint grey."""
    heat = np.asarray(importance, float)
    colours = colormaps["inferno"](heat / ceiling(heat))[..., :3].transpose(2, 0, 1)
    if picture is not None:
        colours = 0.75 * colours + 0.25 * np.asarray(picture).mean(0)
    draw_picture(axis, colours)


def wrapped(tokens: Sequence[str], columns: int) -> list[tuple[int, int]]:
    """The line and the column at which each token starts."""
    places, line, column = [], 0, 0
    for token in tokens:
        if column and column + len(token) > columns:
            line, column = line + 1, 0
        places.append((line, column))
        column += len(token) + 1
    return places


def draw_tokens(
    axis: Axes, tokens: Sequence[str], heat: Heat, columns: int, size: float = 9
) -> None:
    """A highlighted text from the axes' top left corner, `columns` characters to a line."""
    places = wrapped(tokens, columns)
    fills = zip(map(heat.colour, heat.values), shades(heat.values), strict=True)
    for token, fill, (line, column) in zip(tokens, fills, places, strict=True):
        axis.annotate(
            token,
            (0, 1),
            (column * CHARACTER * size, -(line + 0.8) * LINE * size),
            xycoords="axes fraction",
            textcoords="offset points",
            bbox={"boxstyle": "round,pad=0.15", "fc": fill, "lw": 0},
            family="monospace",
            size=size,
            parse_math=False,
            in_layout=False,
        )
    axis.set_axis_off()
