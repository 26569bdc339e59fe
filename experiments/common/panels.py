"""Figures of stacked panels, some of which show a dataset's photos and so may not be stored."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from dcapm.report.drawing import draw_map

from .. import Measure, Missing, Plot, Results

WIDTH = 7.0  # inches: a page
SPREAD = "Dots are samples, and black marks their mean with its 95% bootstrap interval."
DEMO = "Photos: the demo's cat (Stefan van der Walt) and coffee (Rachel Michetti), both CC0."
Values = dict[str, Any]


class Panel(NamedTuple):
    measure: Measure
    draw: Callable[[SubFigure, Values], object]
    height: float  # in inches
    caption: str
    data: Callable[[Values], Any] | None = None  # makes the figure's CSV file


def figure_of(results: Results, *panels: Panel, width: float = WIDTH) -> Plot:
    """The panels whose measures are stored, top to bottom. The caption names what is left out."""
    stored, reasons = [], []
    for panel in panels:
        try:
            stored.append((panel, results.measured(panel.measure)))
        except Missing as missing:
            reasons.append(str(missing))
    if not stored:
        raise Missing(reasons[-1])
    heights = [panel.height for panel, _ in stored]
    figure = Figure((width, sum(heights)))
    parts = figure.subfigures(len(stored), squeeze=False, height_ratios=heights)[:, 0]
    data = None
    for part, (panel, values) in zip(parts, stored, strict=True):
        panel.draw(part, values)
        data = panel.data(values) if panel.data else data
    captions = [panel.caption for panel, _ in stored]
    captions += [f"A panel is left out. {reason}." for reason in dict.fromkeys(reasons)]
    return Plot(figure, " ".join(filter(None, captions)), data)


def grid(part: SubFigure, rows: Sequence[str], columns: Sequence[str]) -> np.ndarray:
    """Axes for pictures, with a name beside each row and above each column."""
    gaps = {"wspace": 0.01, "hspace": 0.01}
    axes = part.subplots(len(rows), len(columns), squeeze=False, gridspec_kw=gaps)
    beside = {"rotation": 90, "ha": "right", "va": "center", "size": 7.5, "parse_math": False}
    for axis, name in zip(axes[:, 0], rows, strict=True):
        axis.text(-0.04, 0.5, name, transform=axis.transAxes, **beside)
    for axis, name in zip(axes[0], columns, strict=True):
        axis.set_title(name, size=8, pad=3, parse_math=False)
    for axis in axes.flat:
        axis.set_axis_off()
        axis.set_box_aspect(1)  # also where nothing is drawn
    return axes


def draw_heat(axis: Axes, heat: np.ndarray, photo: np.ndarray | None = None) -> None:
    draw_map(axis, heat, photo)
    if not heat.any():
        axis.text(0.5, 0.5, "empty", color="white", ha="center", transform=axis.transAxes)
