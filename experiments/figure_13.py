"""Figure 13 (C.10): how the noise feature's gradient jumps along a straight path and DCAPM's."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from dcapm.batch import Batch
from dcapm.classifier import Classifier
from dcapm.report.statistics import estimate, interval
from dcapm.run.job import Job
from dcapm.study.claims import FEWEST

from . import COLOURS, Finding, Measure, Plot, Results, claim, judge, output
from .common.panels import WIDTH
from .common.readings import PATHS as OTHER_PATHS
from .common.readings import open_in
from .common.rivals import ahead, draw_spread, summary
from .common.samples import batch_of, items_of
from .common.toy import (
    BY_NETWORK,
    NETWORKS,
    about_networks,
    draw_margin,
    how_many,
    margin,
    networks,
    toy_run,
    with_empties,
)

POINT, BASELINE = (-1.0, 2.4, 0.2), (0.0, -0.5, 0.0)  # the paper's
STEPS = 100  # of the straight path, so that a step is as long as one of DCAPM's
ROUNDING = 1e-6
PATHS = ("Straight", "Straight, cut", "DCAPM")


def interactions(net: Classifier, sample: Batch, path: Tensor) -> Tensor:
    """For each step, how far df/dx3 changes if x1 alone takes it, plus the same for x2."""
    moved = path[:-1].repeat(3, 1, 1)
    moved[1, :, 0], moved[2, :, 1] = path[1:, 0], path[1:, 1]
    points = moved.flatten(0, 1)
    _, gradient = net.gradient(sample, points, points.new_zeros(len(points), dtype=torch.long))
    slope = gradient[:, 2].view(3, -1)
    change = (slope[1:] - slope[0]).abs().sum(0)
    return change * (change > ROUNDING)


def paths(job: Job, batch: Batch) -> Iterable[tuple[Batch, dict[str, Tensor]]]:
    """Each sample whose DCAPM map is not empty, with its three paths from input to reference."""
    found = job.method.explain(job.net, batch)
    for sample, status, trace in zip(batch.split(1), found.status, found.trace, strict=True):
        if status == "ok" and trace:
            masks = (torch.linspace(1, 0, STEPS + 1)[:, None], trace["mask"])
            span = sample.inputs - sample.reference
            line, ours = (sample.reference + mask.to(span) * span for mask in masks)
            # DCAPM stops early, and a shorter path crosses fewer boundaries wherever it goes.
            above = job.net.logits(line)[:, int(sample.target)] > trace["score"][-1]
            cut = line[: max(int(above.cumprod(0).sum()), 1) + 1]
            yield sample, dict(zip(PATHS, (line, cut, ours), strict=True))


def path_survey(job: Job, count: int = NETWORKS) -> dict[str, Any]:
    shown: dict[str, Any] = {}
    total, displaced, counts = [], [], []
    for each in networks(job, count):
        batch = batch_of(each, items_of(each), trace=True)
        sums = []
        for sample, walked in paths(each, batch):
            jumps = {name: interactions(each.net, sample, path) for name, path in walked.items()}
            steps = {name: path[:, 2].diff().abs() for name, path in walked.items()}
            sums.append([[jumps[n].sum().item(), (jumps[n] @ steps[n]).item()] for n in PATHS])
        found = np.reshape(sums, (-1, len(PATHS), 2))
        total.append(pd.DataFrame(found[..., 0], columns=PATHS).mean())
        displaced.append(pd.DataFrame(found[..., 1], columns=PATHS).mean())
        crossing = pd.Series(found[:, 0, 0] > 0).mean()
        counts.append((crossing, 1 - len(sums) / len(batch), each.model.training["accuracy"]))
        shown = shown or _example(each)
    each_network = pd.DataFrame(counts, columns=["crossing", "empty", "accuracy"])
    return shown | {
        "total": pd.DataFrame(total),
        "displaced": pd.DataFrame(displaced),
        "networks": each_network,
    }


def _example(job: Job) -> dict[str, Any]:
    """The paper's point and baseline, or nothing if DCAPM's map there is empty."""
    batch = batch_of(job, torch.tensor([POINT]), trace=True)
    batch = batch.replace(reference=batch.inputs.new_tensor([BASELINE]))
    for sample, walked in paths(job, batch):
        shown = margin(job, torch.tensor([-1.6, -1.0]), torch.tensor([2.4, 2.8]))
        for name, path in walked.items():
            shown[name] = path.cpu().numpy()
            shown[f"{name} jumps"] = interactions(job.net, sample, path).cpu().numpy()
        return shown | {"seed": job.config.seed}
    return {}


def surveyed(scale: str) -> Measure:
    run = toy_run("twomoons", scale)
    return Measure(
        path_survey, [run.set(samples=min(run["samples"], 100))], options=how_many(scale)
    )


def measures(scale: str) -> Iterable[Measure]:
    return [surveyed(scale)]


@output("figure_13", "Dummy interactions along a path")
def layout(results: Results) -> Plot:
    values = results.measured(surveyed(results.scale))
    figure = Figure((WIDTH + 1, 2.7))
    *examples, right = figure.subplots(1, 3)
    for axis, letter, name in zip(examples, "ab", ("Straight", "DCAPM"), strict=True):
        if name not in values:
            axis.set_axis_off()
            continue
        path, jumps = values[name][:, :2], values[f"{name} jumps"]
        draw_margin(axis, values)
        axis.plot(*path.T, color=COLOURS[name == "DCAPM"], lw=1.8)
        axis.scatter(*path[:-1][jumps > 0].T, 45, "none", ec="black", zorder=3)
        for place, marker in ((POINT, "s"), (BASELINE, "*")):
            axis.plot(*place[:2], marker, color="black", ms=6)
        axis.set(title=f"({letter}) {name}: {jumps.sum():.2f} in all", ylabel="x2")
    draw_spread(right, values["total"], "Summed jumps of df/dx3")
    right.set_title("(c) All networks")
    example = "In no network does DCAPM leave the paper's point."
    if "seed" in values:
        example = (
            "(a, b) From the paper's point (square) towards its baseline (star), over the "
            f"difference of the logits, in the first network (seed {values['seed']}) where DCAPM's "
            "map is not empty. A ring is a step at which the gradient of the noise feature x3 "
            "jumps because x1 or x2 moves."
        )
    caption = (
        f"{example} (c) The absolute jumps summed along a path, from test points to the usual "
        "reference. A dot is one network's mean, and black marks their mean with its 95% bootstrap "
        "interval. DCAPM stops early, so a control cuts the straight path at the same logit. The "
        f"{values['networks']['empty'].mean():.0%} of points with an empty DCAPM map are left out. "
        + about_networks(list(values["networks"]["accuracy"]))
    )
    return Plot(figure, caption, summary(total=values["total"], displaced=values["displaced"]))


@claim(
    "C.10",
    "Straight paths meet interactions between the noise feature and the others.",
    "Holds if the 95% interval over networks of the share of such paths lies above zero, and does "
    "not if there is no such path.",
)
def they_occur(results: Results) -> Finding:
    found = estimate(results.measured(surveyed(results.scale))["networks"]["crossing"])
    evidence = f"Share of paths with a jump in df/dx3: {interval(found)}, n={found.n} networks."
    enough = found.n >= FEWEST
    return judge(enough and found.low > 0, enough and found.mean == 0, evidence)


def _weaker(results: Results, rival: str = "Straight", key: str = "total") -> Finding:
    values = results.measured(surveyed(results.scale))
    decide = partial(ahead, ours="DCAPM", rivals=[rival], what="Summed jumps of df/dx3")
    return with_empties(decide, values[key], values["networks"]["empty"])


@claim(
    "C.10",
    "DCAPM's path meets weaker dummy interactions than the straight one.",
    f"{BY_NETWORK} One other reading multiplies each jump by x3's step, which the paper omits.",
    open_in(choices=OTHER_PATHS),
    {"jumps times steps": partial(_weaker, key="displaced")},
)
def fewer(results: Results) -> Finding:
    return _weaker(results)


@claim(
    "",
    "DCAPM meets weaker dummy interactions than a straight path cut at the same logit.",
    BY_NETWORK,
)
def fewer_than_cut(results: Results) -> Finding:
    return _weaker(results, "Straight, cut")
