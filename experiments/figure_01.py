"""Figure 1 (D.4): Circles with a third feature of pure noise."""

from collections.abc import Iterable

from . import Finding, Measure, Plot, Results, _toy, claim, output


def measures(scale: str) -> Iterable[Measure]:
    return [_toy.surveyed("circles", scale)]


@output("figure_01", "Circles with a noise feature")
def layout(results: Results) -> Plot:
    return _toy.draw(results, "circles")


@claim("D.4", "On Circles, DCAPM gives the noise feature almost nothing.", _toy.NEAR_ZERO)
def almost_zero(results: Results) -> Finding:
    return _toy.almost_zero(results, "circles")


@claim(
    "D.4", "On Circles, DCAPM credits noise less than IG and Input x Gradient do.", _toy.BY_NETWORK
)
def less_noise(results: Results) -> Finding:
    return _toy.less_noise(results, "circles")


@claim("D.4", "On Circles, the noise distorts DCAPM's maps less than IG's.", _toy.STEADIER)
def steadier(results: Results) -> Finding:
    return _toy.steadier(results, "circles")
