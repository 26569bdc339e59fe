"""Figure 5 (C.1): the top 30% of each method's map."""

from . import BEATS, Finding, Plot, Results, _foreground, claim, output

runs, measures = _foreground.runs, _foreground.measures


@output("figure_05", "The most important 30% of the pixels")
def layout(results: Results) -> Plot:
    return _foreground.draw(results, "top")


@claim(
    "C.1",
    "More of DCAPM's top pixels lie on the foreground than of other methods'.",
    f"{_foreground.PROXY} {BEATS}",
)
def on_foreground(results: Results) -> Finding:
    return _foreground.better_placed(results, "top")
