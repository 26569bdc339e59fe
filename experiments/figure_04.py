"""Figure 4 (C.3): the entropy of DCAPM's and IG's token weights on IMDB."""

from . import BEATS, Finding, Plot, Results, Run, claim, on, output
from .common.entropy import distributions
from .common.protocol import by_method
from .common.readings import ON_TEXTS, dcapm_wins

SAMPLES = 50
PAPER = {"IG": 5.7015, "DCAPM": 4.1293}


def sides(scale: str) -> dict[str, Run]:
    return by_method(on("imdb", "bert", scale).scored("entropy"), ("ig", "dcapm"))


@output("figure_04", "Entropy on IMDB")
def layout(results: Results) -> Plot:
    return distributions(results, sides(results.scale), PAPER)


@claim("C.3", "On IMDB reviews, DCAPM's maps have a lower entropy than IG's.", BEATS, ON_TEXTS)
def sparser(results: Results) -> Finding:
    return dcapm_wins(results.paired(sides(results.scale)), "entropy")
