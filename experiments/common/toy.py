"""Figures 1 and 7: what a feature of pure noise does to attributions, over many small networks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from torch import Tensor

from dcapm.methods import Method
from dcapm.run.job import Job
from dcapm.run.prepare import prepare

from .. import BEATS, Finding, Measure, Plot, Results, Run, below, on
from .panels import WIDTH
from .rivals import ahead, draw_spread, summary
from .samples import batch_of, items_of

NETWORKS = 16
MORE_NETWORKS = {"published": 128, "paper": 128}
SHIFTS = 5  # values of the noise feature at which each point is explained again
METHODS = {
    "DCAPM": ("dcapm", {}),
    "IG": ("ig", {}),
    "I x G": ("input_x_gradient", {}),
    "IG²": ("ig", {"power": 2}),
}
RIVALS = ("IG", "I x G")
ALMOST_ZERO = 0.01
BY_NETWORK = f"Each network's mean is one sample. {BEATS}"
NEAR_ZERO = (
    "Each network's mean is one sample. Holds if the share is significantly below "
    f"{ALMOST_ZERO:.0%}, and does not if above."
)
STEADIER = (
    "The paper gives no measure, so ours is how far the credit to x1 and x2 ranges when x3 alone "
    f"moves. {BY_NETWORK} The other reading first scales each map to a sum of 1 over x1 and x2."
)


def toy_run(dataset: str, scale: str) -> Run:
    run = on(dataset, "mlp", scale)
    return run.set(samples=20 if scale == "smoke" else 500)


def how_many(scale: str) -> dict[str, int]:
    """A survey's options."""
    return {"count": MORE_NETWORKS[scale]} if scale in MORE_NETWORKS else {}


def networks(job: Job, count: int = NETWORKS) -> Iterator[Job]:
    """The job, and then the same with other seeds for its data and its training."""
    config = job.config
    for seed in range(config.seed, config.seed + (2 if config.scale == "smoke" else count)):
        training = config.dataset["training"] | {"seed": seed}
        dataset = config.dataset | {"seed": seed, "training": training}
        yield prepare(replace(config, seed=seed, dataset=dataset), {})


def margin(job: Job, low: Tensor, high: Tensor) -> dict[str, Any]:
    """The second class's logit less the first's over a box of (x1, x2), with x3 at 0."""
    across, up = (torch.linspace(float(low[k]), float(high[k]), 100) for k in (0, 1))
    points = torch.cartesian_prod(up, across, torch.zeros(1))[:, [1, 0, 2]]
    logits = job.net.logits(points.to(job.device)).cpu()
    values = (logits[:, 1] - logits[:, 0]).view(len(up), len(across))
    return {"across": across.numpy(), "up": up.numpy(), "margin": values.numpy()}


def draw_margin(axis: Axes, values: Mapping[str, Any], filled: bool = True) -> None:
    field = (values["across"], values["up"], values["margin"])
    if filled:
        reach = 1.6 * np.abs(values["margin"]).max()  # pale, so that marks show on it
        axis.contourf(*field, 20, cmap="PuOr", vmin=-reach, vmax=reach)
    axis.contour(*field, [0], colors="black", linewidths=0.7)
    axis.set(xlabel="x1")


def noise_share(attribution: Tensor) -> Tensor:
    """NaN for an empty map."""
    size = attribution.double().abs()
    return size[..., 2] / size.sum(-1)


def distortion(shifted: Tensor, scaled: bool = False) -> Tensor:
    """How far the credit to x1 and x2 ranges as x3 alone moves, over its mean size.

    `shifted` is (shifts, N, 3). NaN where x1 and x2 never get any credit.
    """
    signal = shifted[..., :2].double()
    if scaled:
        signal = (signal / signal.abs().sum(2, keepdim=True)).nan_to_num()
    return (signal.amax(0) - signal.amin(0)).sum(1) / signal.abs().sum(2).mean(0)


def _explained(job: Job, methods: Sequence[Method]) -> tuple[Tensor, dict[str, Tensor]]:
    """The points, and each method's (1 + SHIFTS, N, 3): as they are, then with x3 shifted."""
    plain = batch_of(job, items_of(job))
    points = plain.inputs.repeat(1 + SHIFTS, 1, 1)
    low, high = map(float, plain.inputs[:, 2].aminmax())
    points[1:, :, 2] = torch.linspace(low, high, SHIFTS)[:, None]
    batch = batch_of(job, points.flatten(0, 1), plain.target.repeat(1 + SHIFTS))
    found = {}
    for title, method in zip(METHODS, methods, strict=True):
        found[title] = method.explain(job.net, batch).attribution.view_as(points).cpu()
    return plain.inputs.cpu(), found


def _common_means(columns: Mapping[str, Tensor]) -> dict[str, float]:
    """Over the points that every method has a value for."""
    return dict(pd.DataFrame({k: v.numpy() for k, v in columns.items()}).dropna().mean())


def noise_survey(*jobs: Job, count: int = NETWORKS) -> dict[str, Any]:
    shown: dict[str, Any] = {}
    rows: dict[str, list[Any]] = {"share": [], "distortion": [], "scaled": [], "empty": []}
    accuracy = []
    for each in networks(jobs[0], count):
        points, found = _explained(each, [job.method for job in jobs])
        shares = {name: noise_share(maps[0]) for name, maps in found.items()}
        rows["share"].append(_common_means(shares))
        rows["empty"].append({name: float(s.isnan().double().mean()) for name, s in shares.items()})
        for key, scaled in (("distortion", False), ("scaled", True)):
            rows[key].append(
                _common_means({k: distortion(v[1:], scaled) for k, v in found.items()})
            )
        accuracy.append(each.model.training["accuracy"])
        if not shown:
            shown = margin(each, points.amin(0) - 0.2, points.amax(0) + 0.2)
            shown |= {"points": points.numpy(), "labels": [i.label for i in items_of(each)]}
            shown |= {name: shares[name].numpy() for name in ("IG", "DCAPM")}
    return shown | {key: pd.DataFrame(each) for key, each in rows.items()} | {"accuracy": accuracy}


def surveyed(dataset: str, scale: str) -> Measure:
    runs = [toy_run(dataset, scale).using(name, **options) for name, options in METHODS.values()]
    return Measure(noise_survey, runs, options=how_many(scale))


def about_networks(accuracy: list[float]) -> str:
    return (
        f"{len(accuracy)} networks, each with its own seed for data and training, have accuracies "
        f"of {min(accuracy):.3f} to {max(accuracy):.3f}."
    )


def draw(results: Results, dataset: str) -> Plot:
    values = results.measured(surveyed(dataset, results.scale))
    figure = Figure((WIDTH + 1, 4.7))
    top, bottom = figure.subfigures(2, squeeze=False, height_ratios=(1.25, 1))[:, 0]
    axes = top.subplots(1, 3, sharex=True, sharey=True)
    points, labels = values["points"][:, :2], np.array(values["labels"])
    draw_margin(axes[0], values)
    for label, (marker, colour) in enumerate((("o", "black"), ("^", "white"))):
        axes[0].scatter(*points[labels == label].T, s=5, c=colour, marker=marker, ec="k", lw=0.3)
    axes[0].set(title="(a) The first network", ylabel="x2")
    for axis, letter, name in zip(axes[1:], "bc", ("IG", "DCAPM"), strict=True):
        draw_margin(axis, values, filled=False)
        empty = np.isnan(values[name])
        axis.scatter(*points[empty].T, s=7, c="darkgrey", marker="x", lw=0.5)
        dots = axis.scatter(*points[~empty].T, s=7, c=values[name][~empty], vmin=0, vmax=0.1)
        axis.set_title(f"({letter}) {name}: {empty.mean():.0%} empty")
    top.colorbar(dots, ax=axes, label="Share of x3", extend="max", format=PercentFormatter(1, 0))

    labels_of = {
        "share": "(d) Share of x3",
        "distortion": "(e) Distortion",
        "empty": "(f) Empty maps",
    }
    for axis, key in zip(bottom.subplots(1, 3), labels_of, strict=True):
        draw_spread(axis, values[key], "")
        axis.set_yticks(range(len(METHODS)), list(METHODS))
        axis.set(title=labels_of[key], xlim=(0, None))
        axis.xaxis.set_major_formatter(PercentFormatter(1, 0))
    caption = (
        "x3 is noise. (a) The difference of the logits at x3 = 0, its zero line and the test "
        "points. (b, c) x3's share of each point's absolute attribution; a cross is an empty map. "
        "(d to f) A dot is one network's mean, and black marks their mean with its 95% bootstrap "
        f"interval. Distortion is the range of the credit to x1 and x2 over {SHIFTS} values of x3, "
        "relative to its mean size. (d) and (e) leave out points for which any method has no "
        "value. I x G is Input x Gradient, which is FullGrad's input term; IG², a control, is IG "
        "squared. DCAPM never moves the feature with the weakest gradient, whether noise or not. "
        + about_networks(values["accuracy"])
    )
    return Plot(figure, caption, summary(**{key: values[key] for key in (*labels_of, "scaled")}))


def with_empties(
    decide: Callable[[pd.DataFrame], Finding], table: pd.DataFrame, empty: pd.Series
) -> Finding:
    """`table` has each network's means, where lower is better, over its points that have a map."""
    note = f"DCAPM's map is empty at {empty.mean():.0%} of the points"
    note += f" ({empty.min():.0%} to {empty.max():.0%} by network)."
    ours = (1 - empty) * table["DCAPM"].fillna(0) + empty * table.max(axis=None)
    counted = decide(table.assign(DCAPM=ours)) if empty.any() else None
    return decide(table).saying(after=note)._replace(counted=counted)


def _judged(
    decide: Callable[[pd.DataFrame], Finding], key: str, results: Results, dataset: str
) -> Finding:
    values = results.measured(surveyed(dataset, results.scale))
    return with_empties(decide, values[key], values["empty"]["DCAPM"])


def _share_is_small(table: pd.DataFrame) -> Finding:
    small = f"It is below {ALMOST_ZERO:.0%} in {(table['DCAPM'] < ALMOST_ZERO).sum()} networks."
    return below(table["DCAPM"], ALMOST_ZERO, "Share of x3").saying(after=small)


def _distorts_less(table: pd.DataFrame) -> Finding:
    return ahead(table, "DCAPM", ["IG"], "Distortion")


almost_zero = partial(_judged, _share_is_small, "share")
less_noise = partial(_judged, lambda table: ahead(table, "DCAPM", RIVALS, "Share of x3"), "share")
steadier = partial(_judged, _distorts_less, "distortion")


def when_scaled(dataset: str) -> dict[str, Callable[[Results], Finding]]:
    return {"scaled maps": partial(_judged, _distorts_less, "scaled", dataset=dataset)}
