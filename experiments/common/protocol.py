"""The paper's methods and metrics, and the runs of its main setting."""

from collections.abc import Iterable
from typing import Any

from .. import Run, on, title_of

BASELINES = ("ig", "eg", "saliency", "input_x_gradient", "fullgrad", "dga", "agi", "rfa", "lpi")
METHODS = (*BASELINES, "dcapm")
ADDED = ("dcapm_plus", "gradcam", "smoothgrad", "guided_ig")
CONTROLS = ("random", "centre")
METRICS = ("diffid", "non_sensitivity", "dummy_consistency")


def imagenet(scale: str, *metrics: str) -> Run:
    """The paper's main setting, which all its ablations use."""
    return on("imagenet", "vgg16", scale).scored(*metrics or METRICS)


def by_method(base: Run, methods: Iterable[str]) -> dict[str, Run]:
    return {title_of(method): base.using(method) for method in methods}


def by_option(base: Run, option: str, values: Iterable[Any]) -> dict[str, Run]:
    return {str(value): base.using(base["method"], **{option: value}) for value in values}
