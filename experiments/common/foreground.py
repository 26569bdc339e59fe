"""Figures 5 and 6: where each method's most and least important pixels lie."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import SubFigure
from matplotlib.ticker import PercentFormatter
from torch import Tensor
from torch.nn import functional

from dcapm.batch import Batch
from dcapm.data import Item
from dcapm.features import whole
from dcapm.report.drawing import MAP_CAPTION, draw_picture
from dcapm.run.job import Job

from .. import THOROUGH, Finding, Measure, Plot, Results, Run, on, title_of
from .panels import DEMO, SPREAD, Panel, Values, draw_heat, figure_of, grid
from .protocol import METHODS
from .rivals import ahead, draw_spread, summary
from .samples import (
    as_maps,
    batch_of,
    class_names,
    importance,
    items_of,
    photos,
    pictured,
    share,
    sized,
    stored_importance,
)

End = Literal["top", "bottom"]
FRACTIONS: dict[End, float] = {"top": 0.3, "bottom": 0.2}
CHEAP = ("ig", "saliency", "input_x_gradient", "fullgrad", "dcapm")
SHORT = {"Input x Gradient": "I x G"}
HIDDEN = np.array([0.34, 0.71, 0.91])[:, None, None]  # photos hold too much white and black
CONTROL, AREA = "centre", "Whole photo"
PROXY = "The objects that COCO annotates count as foreground, whichever class is explained."


def extreme(batch: Batch, weights: Tensor, end: End) -> Tensor:
    """(N, F): true for the pixels at that end of each map's ranking. An empty map has none."""
    ranks, total = batch.ranks(weights), batch.removable.sum(1, keepdim=True)
    count = whole(FRACTIONS[end], total)
    return (ranks >= total - count if end == "top" else ranks < count) & weights.any(1, True)


def covered(item: Item, size: Sequence[int]) -> Tensor:
    """The share of each cell of a grid over the photo that annotated objects cover."""
    objects = torch.as_tensor(item.objects() if item.objects else [[0]], dtype=torch.float32)
    return functional.adaptive_avg_pool2d(objects[None], (size[0], size[1]))[0]


def _panel(jobs: Sequence[Job], batch: Batch, weights: list[Tensor]) -> dict[str, Any]:
    values = {"photos": photos(batch), "classes": class_names(jobs[0], batch)}
    values["methods"] = [title_of(job.method.name) for job in jobs]
    values["maps"] = np.stack([as_maps(each, batch) for each in weights], 1)
    for end in FRACTIONS:
        chosen = [as_maps(extreme(batch, each, end).float(), batch) > 0 for each in weights]
        values[end] = np.stack(chosen, 1)
    return values


def maps_by_method(*jobs: Job) -> dict[str, Any]:
    batch = jobs[0].batch()
    return _panel(jobs, batch, [stored_importance(job, batch) for job in jobs])


def demo_maps(demo: Job, *jobs: Job) -> dict[str, Any]:
    """The demo's photos through the other jobs, whose references come from ImageNet."""
    inputs = batch_of(demo, items_of(demo)).inputs
    weights = [importance(job, batch_of(job, inputs)) for job in jobs]
    values = _panel(jobs, batch_of(jobs[0], inputs), weights)
    return values | {"maps": values["maps"].astype(np.float16)}


def on_objects(*jobs: Job) -> dict[str, Any]:
    batch = batch_of(jobs[0], items := items_of(jobs[0]))
    objects = torch.stack([covered(item, batch.inputs.shape[2:]).flatten() for item in items])
    area = objects.mean(1).numpy()
    tables: dict[str, pd.DataFrame] = {end: pd.DataFrame() for end in FRACTIONS}
    for job in jobs:
        weights = stored_importance(job, batch)
        for end in FRACTIONS:
            tables[end][title_of(job.method.name)] = share(extreme(batch, weights, end), objects)
    return {end: table.assign(**{AREA: area})[area > 0] for end, table in tables.items()}


def shown(
    scale: str, methods: Iterable[str] = METHODS, count: int = 3, private: bool = False
) -> Measure:
    base = sized(on("imagenet", "vgg16", scale), count, count, count)
    source, must_be = pictured(scale)
    if private or must_be:
        return Measure(maps_by_method, [base.using(m) for m in methods], private=True)
    runs = [source.using("random").set(samples=2), *(base.using(m) for m in methods)]
    return Measure(demo_maps, runs, panel=True)


def counted(scale: str) -> Measure:
    base = sized(on("coco", "vgg16", scale), 16, 500)
    methods = (*(METHODS if scale in THOROUGH else CHEAP), CONTROL)
    return Measure(on_objects, [base.using(method) for method in methods])


def measures(scale: str) -> list[Measure]:
    return [shown(scale), counted(scale)]


def runs(scale: str) -> list[Run]:
    return [run for measure in measures(scale) if not measure.panel for run in measure.runs]


def _draw_photos(end: End, part: SubFigure, values: Values) -> None:
    rows = [name for title in values["classes"] for name in (title[:14], _name(end))]
    axes = grid(part, rows, ["", *(SHORT.get(name, name) for name in values["methods"])])
    for number, photo in enumerate(values["photos"].astype(float)):
        above, under = axes[2 * number : 2 * number + 2]
        draw_picture(above[0], photo)
        draw_picture(under[0], photo)
        for place, heat in enumerate(values["maps"][number]):
            draw_heat(above[place + 1], heat)
            draw_picture(under[place + 1], np.where(values[end][number, place], photo, HIDDEN))


def _draw_shares(end: End, part: SubFigure, values: Values) -> None:
    axis = part.subplots()
    draw_spread(axis, values[end], f"COCO: share of the {_name(end)} that lies on objects")
    axis.set_xlim(0, 1)
    axis.xaxis.set_major_formatter(PercentFormatter(1))


def _name(end: End) -> str:
    return f"{end} {FRACTIONS[end]:.0%}"


def draw(results: Results, end: End) -> Plot:
    maps, shares = measures(results.scale)
    about_maps = (
        f"Each method's map for the predicted class, and under it the photo's pixels in the map's "
        f"{_name(end)}, on blue; ties are broken at random. {MAP_CAPTION} I x G is Input x "
        "Gradient. IG and DCAPM fade the photo to black, so they give dark pixels little."
        + f" {DEMO}"
        * maps.panel
    )
    about_shares = (
        f"The paper judges such pixels by eye, and the chart counts them. {PROXY} The centre prior "
        f"ignores the model, and “{AREA}” is what chance gives. Photos without objects and empty "
        f"maps have no value. {SPREAD}"
    )
    return figure_of(
        results,
        Panel(maps, partial(_draw_photos, end), 5.4 if maps.private else 3.7, about_maps),
        Panel(
            shares,
            partial(_draw_shares, end),
            0.7 + 0.22 * len(shares.runs),
            about_shares,
            lambda values: summary(share_on_objects=values[end]),
        ),
        width=9.5,
    )


def better_placed(results: Results, end: End) -> Finding:
    table = results.measured(counted(results.scale))[end]
    rivals = table.columns.drop(["DCAPM", title_of(CONTROL), AREA])
    return ahead(table, "DCAPM", rivals, f"Share of the {_name(end)} on objects", end == "top")
