"""Planted dummies: features known to be irrelevant, so that no method has to guess them."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from dcapm.report.statistics import estimate, interval

from . import (
    BEATS,
    Finding,
    Missing,
    Results,
    Run,
    Table,
    claim,
    compare,
    on,
    output,
    scores,
    stacked,
)
from .common.protocol import ADDED, CONTROLS, METHODS, by_method
from .common.readings import on_each, open_in

METRICS = ("filler_auc", "filler_shift")
ONLY_SHOWN = (*ADDED, *CONTROLS)
PICTURES_ONLY = ("fullgrad", "dga", "agi", "gradcam", "centre")


def blocks(
    scale: str, methods: Iterable[str] = (*METHODS, *ADDED, *CONTROLS)
) -> dict[str, dict[str, Run]]:
    photos = on("planted", "resnet18", scale).scored(*METRICS)
    table = on("planted_table", "mlp", scale).scored(*METRICS)
    table = table if scale == "smoke" else table.set(samples=500)  # all its rows: they are cheap
    return {
        "Flowers among noise": by_method(photos.set({"dataset.filler": "noise"}), methods),
        "Flowers among other photos": by_method(photos.set({"dataset.filler": "photos"}), methods),
        "A table with noise columns": by_method(
            table, [m for m in methods if m not in PICTURES_ONLY]
        ),
    }


def runs(scale: str) -> Iterable[Run]:
    return [run for sides in blocks(scale).values() for run in sides.values()]


@output("planted", "Planted dummies")
def layout(results: Results) -> Table:
    every = blocks(results.scale)
    table = stacked({name: partial(compare, results, sides) for name, sides in every.items()})
    table.caption += (
        " Filler AUC is the chance that a dummy outranks a real feature; 0.5 is a guess. Filler "
        "shift is 1 less the rank correlation of the real features' credit when the dummies are "
        "drawn again; a map that ignores the input scores 0. The filler is a dummy only as far as "
        "redrawing it leaves the model's probability alone, which moves by:"
    )
    for name, sides in every.items():
        with suppress(Missing):
            moved = scores(results.paired(sides, partly=True), "filler_shift_probability")
            table.caption += f" {name}, {interval(estimate(moved.mean(axis=1)))}."
    return table


def _wins(results: Results, column: str) -> Finding:
    return on_each(results, blocks(results.scale, METHODS), column)


@claim(
    "I.2",
    "Known dummies rank lower in DCAPM's maps than in the baselines'.",
    BEATS,
    open_in(),
    headline=9,
)
def ignores_dummies(results: Results) -> Finding:
    return _wins(results, "filler_auc")


@claim(
    "I.6",
    "Known dummies disturb the real features' credit less than in the baselines.",
    BEATS,
    open_in(),
)
def undisturbed(results: Results) -> Finding:
    return _wins(results, "filler_shift")
