"""The first ImageNet samples, explained by every method and control."""

from collections.abc import Iterable

from matplotlib.figure import SubFigure

from dcapm.report.drawing import MAP_CAPTION, draw_picture

from . import Measure, Plot, Results, Run, output
from .common.foreground import shown
from .common.panels import Panel, Values, draw_heat, figure_of, grid
from .common.protocol import ADDED, BASELINES, CONTROLS

METHODS = ("dcapm", *BASELINES, *ADDED, *CONTROLS)


def maps(scale: str) -> Measure:
    return shown(scale, METHODS, 6, private=True)


def runs(scale: str) -> Iterable[Run]:
    return maps(scale).runs


def measures(scale: str) -> Iterable[Measure]:
    return [maps(scale)]


def _draw(part: SubFigure, values: Values) -> None:
    axes = grid(part, ["", *values["methods"]], [name[:18] for name in values["classes"]])
    for column, photo, heats in zip(axes.T, values["photos"], values["maps"], strict=True):
        draw_picture(column[0], photo.astype(float))
        for axis, heat in zip(column[1:], heats, strict=True):
            draw_heat(axis, heat)


@output("gallery", "Gallery: samples by method")
def layout(results: Results) -> Plot:
    caption = (
        f"The first samples, none picked by eye, each explained for the predicted class that is "
        f"named above it. {MAP_CAPTION} The last two rows are controls that ignore the model."
    )
    return figure_of(results, Panel(maps(results.scale), _draw, 1.12 * (len(METHODS) + 1), caption))
