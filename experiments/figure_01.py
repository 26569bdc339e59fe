"""Figure 1 (D.4): Circles with a third feature of pure noise."""

from collections.abc import Iterable

from . import Finding, Measure, Plot, Results, claim, output
from .common import toy
from .common.readings import open_in


def measures(scale: str) -> Iterable[Measure]:
    return [toy.surveyed("circles", scale)]


@output("figure_01", "Circles with a noise feature")
def layout(results: Results) -> Plot:
    return toy.draw(results, "circles")


@claim("D.4", "On Circles, DCAPM gives the noise feature almost nothing.", toy.NEAR_ZERO, open_in())
def almost_zero(results: Results) -> Finding:
    return toy.almost_zero(results, "circles")


@claim(
    "D.4",
    "On Circles, DCAPM credits noise less than IG and Input x Gradient do.",
    toy.BY_NETWORK,
    open_in(),
)
def less_noise(results: Results) -> Finding:
    return toy.less_noise(results, "circles")


@claim(
    "D.4",
    "On Circles, the noise distorts DCAPM's maps less than IG's.",
    toy.STEADIER,
    open_in(),
    toy.when_scaled("circles"),
)
def steadier(results: Results) -> Finding:
    return toy.steadier(results, "circles")
