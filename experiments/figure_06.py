"""Figure 6 (C.1): the bottom 20% of each method's map."""

from . import BEATS, Finding, Plot, Results, below, claim, output
from .common import foreground
from .common.readings import open_in

runs, measures = foreground.runs, foreground.measures
STRAY = 0.05


@output("figure_06", "The least important 20% of the pixels")
def layout(results: Results) -> Plot:
    return foreground.draw(results, "bottom")


@claim(
    "C.1",
    "DCAPM's least important pixels are all background.",
    f"{foreground.PROXY} Holds if their share on objects is significantly below "
    f"{STRAY:.0%}, and does not if above.",
    open_in(),
)
def only_background(results: Results) -> Finding:
    table = results.measured(foreground.counted(results.scale))["bottom"]
    return below(table["DCAPM"], STRAY, "Share of the bottom 20% on objects")


@claim(
    "C.1",
    "Fewer of DCAPM's least important pixels lie on the foreground than of other methods'.",
    f"{foreground.PROXY} {BEATS}",
    open_in(),
)
def off_foreground(results: Results) -> Finding:
    return foreground.better_placed(results, "bottom")
