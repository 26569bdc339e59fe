"""Figure 14 (C.12): maps and scores as Gaussian noise is added to the photo."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import SubFigure

from dcapm.batch import Batch
from dcapm.data import Item
from dcapm.report.drawing import MAP_CAPTION, draw_picture
from dcapm.run.job import Job
from dcapm.study.claims import ahead_of, both_ways

from . import (
    BEATS,
    COLOURS,
    THOROUGH,
    Finding,
    Measure,
    Plot,
    Results,
    claim,
    on,
    output,
    title_of,
)
from .common.panels import DEMO, Panel, Values, draw_heat, figure_of, grid
from .common.readings import open_in
from .common.rivals import means, summary
from .common.samples import (
    as_maps,
    batch_of,
    importance,
    items_of,
    of_class,
    photos,
    pictured,
    scores_of,
    sized,
)

BIRDHOUSE = "n02843684"
METRICS = ("diffid", "dummy_consistency")
SIDES = {
    "IG": ("ig", 1),
    "DCAPM": ("dcapm", 1),
    "FullGrad": ("fullgrad", 1),
    "IG²": ("unsigned_ig", 2),
}
LEVELS = {"smoke": 2, "quick": 3, "published": 3, "paper": 6}
NEARLY = 0.8
NOISY = "A photo's scores are averaged over the levels of noise above 0."


def noisy(job: Job, items: list[Item]) -> Iterator[tuple[float, Batch]]:
    """One draw of noise per photo at growing strengths. The target stays the clean photo's."""
    clean = batch_of(job, items)
    noise = torch.stack([clean.noise(row, "added") for row in range(len(clean))])
    for sigma in np.linspace(0, 1, LEVELS[job.config.scale]).tolist():
        yield (
            sigma,
            batch_of(job, clean.inputs + sigma * noise, clean.target).replace(label=clean.label),
        )


def noisy_scores(*jobs: Job) -> dict[str, Any]:
    rows = []
    for sigma, batch in noisy(jobs[0], items_of(jobs[0])):
        for side, job in zip(SIDES, jobs, strict=True):
            found = scores_of(job, batch).filter(regex=f"^(status|({'|'.join(METRICS)})(:.*)?)$")
            rows.append(found.assign(photo=batch.index, sigma=sigma, side=side))
    return {"rows": pd.concat(rows)}


def example(*jobs: Job) -> dict[str, Any]:
    levels = dict(noisy(jobs[0], of_class(jobs[0], BIRDHOUSE)[:1]))
    batch = Batch.join(list(levels.values()))
    maps = np.stack([as_maps(importance(job, batch), batch) for job in jobs], 1)
    return {"sigmas": list(levels), "photos": photos(batch), "maps": maps.astype(np.float16)}


def measures(scale: str) -> tuple[Measure, Measure]:
    (source, private), base = pictured(scale), sized(on("imagenet", "vgg16", scale), 8, 50)
    shown, scored = (
        [run.using(method, power=power) for method, power in SIDES.values()]
        for run in (source.set(samples=1), base)
    )
    metrics = [*METRICS, *(f"{name}_readings" for name in METRICS if scale in THOROUGH)]
    return (
        Measure(example, shown[:3], private=private, panel=True),
        Measure(noisy_scores, [run.scored(*metrics) for run in scored]),
    )


def _by_side(rows: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Photos by methods, averaged over the levels of noise in `rows` at which all have a score."""
    table = rows.pivot(index=["photo", "sigma"], columns="side", values=metric).dropna()
    return table.groupby("photo").mean().reindex(columns=list(SIDES))


def _draw_maps(part: SubFigure, values: Values) -> None:
    levels = [f"noise {sigma:g}" for sigma in values["sigmas"]]
    axes = grid(part, levels, ["Photo", *list(SIDES)[:3]])
    for row, photo, heats in zip(axes, values["photos"], values["maps"], strict=True):
        draw_picture(row[0], photo.astype(float))
        for axis, heat in zip(row[1:], heats, strict=True):
            draw_heat(axis, heat)


def _curves(values: Values) -> pd.DataFrame:
    parts = [
        summary(**{metric: _by_side(rows, metric) for metric in METRICS}).assign(sigma=sigma)
        for sigma, rows in values["rows"].groupby("sigma")
    ]
    return pd.concat(parts)


def _draw_scores(part: SubFigure, values: Values) -> None:
    curves, axes = _curves(values), part.subplots(1, 2)
    for axis, metric, arrow in zip(axes, METRICS, "↑↓", strict=True):
        for place, side in enumerate(SIDES):
            line = curves[(curves["quantity"] == metric) & (curves["row"] == side)]
            across = line["sigma"] + 0.015 * (place - 1.5)  # or the intervals would overlap
            style = {"color": COLOURS[place], "lw": 1}
            axis.plot(across, line["mean"], marker="os^D"[place], ms=4, label=side, **style)
            axis.vlines(across, line["low"], line["high"], **style)
        axis.set(title=f"{title_of(metric)} {arrow}", xlabel="Standard deviation of the noise")
        ticks = [f"{sigma:g}\nn={n}" for sigma, n in zip(line["sigma"], line["n"], strict=True)]
        axis.set_xticks(line["sigma"], ticks)
    if (curves.loc[curves["quantity"] == "dummy_consistency", "mean"] > 0).any():
        axes[1].set_yscale("log")
    part.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")


@output("figure_14", "Robustness to noise")
def layout(results: Results) -> Plot:
    maps, scores = measures(results.scale)
    birdhouse = "The photo shows a birdhouse, or is the first sample if the data has none."
    about_maps = f"Maps as noise is added. {birdhouse if maps.private else DEMO} {MAP_CAPTION}"
    about_scores = (
        "Noise is added after normalisation, and the class is the one predicted without it. The "
        "paper scores one photo; the curves are means with 95% bootstrap intervals over those of "
        "the first samples that every method has a score for. IG², a control, is the plain "
        "square of IG's map."
    )
    return figure_of(
        results,
        Panel(maps, _draw_maps, 0.2 + 1.68 * LEVELS[results.scale], about_maps),
        Panel(scores, _draw_scores, 2.4, about_scores, _curves),
    )


def _under_noise(results: Results, metric: str, rivals: list[str], share: float = 1) -> Finding:
    rows = results.rescored(results.measured(measures(results.scale)[1])["rows"]).query("sigma > 0")
    higher, failed = metric == "diffid", rows[["status"]].set_axis([metric], axis=1) != "ok"

    def decide(scores: pd.DataFrame) -> Finding:
        table = _by_side(rows.assign(**{metric: scores[metric]}), metric)
        table = table.reindex(rows["photo"].unique())
        found = ahead_of(table[["DCAPM", *rivals]], "DCAPM", title_of(metric), higher, share)
        return found.saying(after=f"Means: {means(table)}.")

    return both_ways(decide, rows[[metric]].astype(float), higher, failed)


@claim(
    "C.12",
    "Under noise, DCAPM's DiffID keeps up with IG's.",
    f"{NOISY} Holds if it is significantly above {NEARLY:.0%} of IG's, and does not if below.",
    open_in("diffid"),
)
def keeps_up(results: Results) -> Finding:
    return _under_noise(results, "diffid", ["IG"], NEARLY)


@claim(
    "C.12",
    "Under noise, DCAPM's Dummy Consistency beats IG's and FullGrad's.",
    f"{NOISY} {BEATS}",
    open_in("dummy_consistency"),
)
def consistent(results: Results) -> Finding:
    return _under_noise(results, "dummy_consistency", ["IG", "FullGrad"])
