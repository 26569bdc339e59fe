"""What the paper's comparisons have in common: its methods, its metrics and its open choices."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pandas as pd

from .. import (
    Finding,
    Results,
    Run,
    across_readings,
    all_of,
    attempt,
    beats,
    below,
    on,
    scores,
    title_of,
)

BASELINES = ("ig", "eg", "saliency", "input_x_gradient", "fullgrad", "dga", "agi", "rfa", "lpi")
METHODS = (*BASELINES, "dcapm")
ADDED = ("dcapm_plus", "gradcam", "smoothgrad", "guided_ig")
CONTROLS = ("random", "centre")
METRICS = ("diffid", "non_sensitivity", "dummy_consistency")

# Where the paper gives DCAPM in more than one way (docs/dcapm.md), the ways that we did not take.
READINGS: dict[str, dict[str, Any]] = {
    "weighting of Algorithm 1": {"weighting": "algorithm"},
    "weighting of Equation 27": {"weighting": "equation"},
    "cyclic rate": {"schedule": "cyclic"},
    "rate 0.001": {"lr": 0.001},
}
DIFFID_FORMS = {"DiffID on logits": "diffid_logit", "DiffID on accuracy": "diffid_accuracy"}
WIDER_TOLERANCE = {"metric.non_sensitivity.eps": 0.01}
HALF = (
    "Competitive means at least half of their score, as in the paper's own Oxford-Pet column. "
    "Holds if each 95% interval of the paired shortfall is below 0, and does not if one is above."
)

Sides = Mapping[str, pd.DataFrame]
Test = Callable[[Sides, str], Finding]  # of paired rows, by one column


def imagenet(scale: str, *metrics: str) -> Run:
    """The paper's main setting, which all its ablations use."""
    return on("imagenet", "vgg16", scale).scored(*metrics or METRICS)


def by_method(base: Run, methods: Iterable[str]) -> dict[str, Run]:
    return {title_of(method): base.using(method) for method in methods}


def by_option(base: Run, option: str, values: Iterable[Any]) -> dict[str, Run]:
    return {str(value): base.using(base["method"], **{option: value}) for value in values}


def dcapm_wins(sides: Sides, column: str) -> Finding:
    return beats(sides, "DCAPM", column)


def at_least_half(sides: Sides, column: str) -> Finding:
    table = scores(sides, column)
    short = {other: table[other] / 2 - table["DCAPM"] for other in ("FullGrad", "DGA")}
    return all_of({k: below(v, 0, "half of its score less DCAPM's") for k, v in short.items()})


def read_every_way(
    results: Results, runs: Mapping[str, Run], column: str, test: Test = dcapm_wins
) -> Finding:
    """`test` under our reading, and under each other one whose rows are stored."""

    def tested(changed: Mapping[str, Run], by: str = column) -> Finding:
        return test(results.paired({k: run.scored(column) for k, run in changed.items()}), by)

    ours, others = tested(runs), {}
    for name, options in READINGS.items():
        others[name] = attempt(tested, {**runs, "DCAPM": runs["DCAPM"].using("dcapm", **options)})
    if column == "diffid":
        others |= {name: attempt(tested, runs, form) for name, form in DIFFID_FORMS.items()}
    if column == "non_sensitivity":
        wider = {label: run.set(WIDER_TOLERANCE) for label, run in runs.items()}
        others["tolerance 0.01"] = attempt(tested, wider)
    return across_readings(ours, others.items())
