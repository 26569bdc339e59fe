"""Figure 10 (C.6): the entropy of every method's maps on ImageNet."""

from . import BEATS, Finding, Plot, Results, Run, claim, output
from .common.entropy import distributions
from .common.protocol import METHODS, by_method, imagenet
from .common.readings import dcapm_wins, open_in

SAMPLES = 50
PAPER = {"DCAPM": 12.46}


def sides(scale: str) -> dict[str, Run]:
    return by_method(imagenet(scale, "entropy"), METHODS)


@output("figure_10", "Entropy on ImageNet")
def layout(results: Results) -> Plot:
    plot = distributions(results, sides(results.scale), PAPER)
    plot.caption += " For the baselines the paper gives only the range of means, 14.71 to 15.52."
    return plot


@claim(
    "C.6",
    "On ImageNet, DCAPM's maps have a lower entropy than every baseline's.",
    BEATS,
    open_in(),
    headline=7,
)
def sparsest(results: Results) -> Finding:
    return dcapm_wins(results.paired(sides(results.scale)), "entropy")
