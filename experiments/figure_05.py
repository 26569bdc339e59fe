"""Figure 5 (C.1): the top 30% of each method's map."""

from . import BEATS, Finding, Plot, Results, claim, output
from .common import foreground
from .common.readings import open_in

runs, measures = foreground.runs, foreground.measures


@output("figure_05", "The most important 30% of the pixels")
def layout(results: Results) -> Plot:
    return foreground.draw(results, "top")


@claim(
    "C.1",
    "More of DCAPM's top pixels lie on the foreground than of other methods'.",
    f"{foreground.PROXY} {BEATS}",
    open_in(),
)
def on_foreground(results: Results) -> Finding:
    return foreground.better_placed(results, "top")
