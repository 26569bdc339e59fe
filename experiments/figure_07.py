"""Figure 7 (C.2): TwoMoons with a third feature of pure noise."""

from collections.abc import Iterable

from . import Finding, Measure, Plot, Results, claim, output
from .common import toy
from .common.readings import open_in


def measures(scale: str) -> Iterable[Measure]:
    return [toy.surveyed("twomoons", scale)]


@output("figure_07", "TwoMoons with a noise feature")
def layout(results: Results) -> Plot:
    return toy.draw(results, "twomoons")


@claim(
    "C.2", "On TwoMoons, DCAPM gives the noise feature almost nothing.", toy.NEAR_ZERO, open_in()
)
def almost_zero(results: Results) -> Finding:
    return toy.almost_zero(results, "twomoons")


@claim(
    "C.2",
    "On TwoMoons, DCAPM credits noise less than IG and Input x Gradient do.",
    toy.BY_NETWORK,
    open_in(),
    headline=10,
)
def less_noise(results: Results) -> Finding:
    return toy.less_noise(results, "twomoons")


@claim(
    "C.2",
    "On TwoMoons, the noise distorts DCAPM's maps less than IG's.",
    toy.STEADIER,
    open_in(),
    toy.when_scaled("twomoons"),
)
def steadier(results: Results) -> Finding:
    return toy.steadier(results, "twomoons")
