"""Non-Sensitivity at two tolerances, since the paper gives none."""

from collections.abc import Iterable
from functools import partial

from . import Results, Run, Table, compare, output, stacked
from .common.protocol import METHODS, by_method, imagenet

WIDER_TOLERANCE = {"metric.non_sensitivity.eps": 0.01}


def blocks(scale: str) -> dict[str, dict[str, Run]]:
    base = imagenet(scale, "non_sensitivity")
    bases = {"Tolerance 0.0001, our default": base, "Tolerance 0.01": base.set(WIDER_TOLERANCE)}
    return {heading: by_method(run, METHODS) for heading, run in bases.items()}


def runs(scale: str) -> Iterable[Run]:
    return [run for sides in blocks(scale).values() for run in sides.values()]


@output("tolerance", "Non-Sensitivity's tolerance")
def layout(results: Results) -> Table:
    return stacked({k: partial(compare, results, v) for k, v in blocks(results.scale).items()})
