"""The learning rate, whose constant value the paper does not give."""

from . import Results, Run, Table, compare, output
from .common.protocol import METRICS, by_option, imagenet


def sides(scale: str) -> dict[str, Run]:
    return by_option(imagenet(scale, *METRICS, "entropy"), "lr", (0.001, 0.01, 0.05))


@output("learning_rate", "The learning rate")
def layout(results: Results) -> Table:
    table = compare(results, sides(results.scale), (*METRICS, "entropy", "steps"), heading="Rate")
    table.caption += " Our default is 0.01."
    return table
