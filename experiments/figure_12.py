"""Figure 12 with Tables 7 and 8 (C.9): gradients on COCO's backgrounds, layer by layer."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from torch import Tensor, nn

from dcapm.batch import Batch
from dcapm.classifier import Classifier
from dcapm.network.hooks import watching
from dcapm.objective import pick
from dcapm.report.statistics import estimate, interval
from dcapm.run.job import Job

from . import (
    COLOURS,
    Cell,
    Finding,
    Measure,
    Plot,
    Results,
    Table,
    all_of,
    below,
    claim,
    on,
    output,
)
from .common.foreground import covered
from .common.panels import WIDTH
from .common.rivals import draw_spread, summary
from .common.samples import batch_of, items_of, sized

# Each layer's place among VGG16's convolutions.
PLACES = {"Conv5_3": 12, "Conv5_1": 10, "Conv4_1": 7, "Conv3_1": 4, "Conv2_1": 2, "Conv1_1": 0}
LAYERS = (*PLACES, "Input")
STATISTICS = {"entropy": "Entropy", "mean": "Mean", "std": "Std", "min": "Min", "max": "Max"}
PAPER = {  # those five, and the share of exact zeros
    "Conv5_3": ("0.365", "2.88e-5", "0.00104", "-0.036", "0.057", 0.9634),
    "Conv5_1": ("1.194", "1.28e-5", "0.00063", "-0.017", "0.020", 0.8245),
    "Conv4_1": ("2.680", "-7.46e-6", "0.00045", "-0.010", "0.015", 0.0942),
    "Conv3_1": ("1.233", "1.21e-6", "0.00017", "-0.009", "0.009", 0.6797),
    "Conv2_1": ("1.172", "7.94e-7", "0.00027", "-0.019", "0.014", 0.5923),
    "Conv1_1": ("0.878", "5.18e-7", "0.00087", "-0.073", "0.077", 0.4836),
    "Input": ("1.826", "2.70e-6", "0.02367", "-1.051", "0.957", 0.0956),
}
BINS, REACH = 101, 5  # the histograms span this many standard deviations on each side
RARE, NEAR_ZERO = 0.1, 0.1
WHAT = (
    "Gradients of the predicted class's logit at each convolution's output, before its ReLU, over "
    "the cells that no annotated object touches. Photos without objects are left out."
)


def gradients(net: Classifier, sample: Batch, layers: list[nn.Module]) -> list[Tensor]:
    """At the output of each layer and then at the input, each (C, h, w)."""
    outputs = {}

    def keep(layer: nn.Module, _: Any, output: Tensor) -> Tensor:
        outputs[layer] = output
        return output.clone()  # the next layer may work in place

    def work(rows: slice, leaf: Tensor, logits: Tensor) -> tuple[Tensor, ...]:
        wanted = [*(outputs[layer] for layer in layers), leaf]
        return torch.autograd.grad(pick(logits, sample.target).sum(), wanted)

    found = net.differentiate(sample.inputs, None, work, lambda: watching(layers, after=keep))
    return [gradient[0].cpu() for gradient in found]


def describe(values: Tensor) -> dict[str, float]:
    shares = values.histc(BINS) / len(values)
    found = {"mean": values.mean(), "std": values.std(), "min": values.min(), "max": values.max()}
    found["entropy"] = torch.special.entr(shares).sum() / math.log(2)
    found["zeros"] = (values == 0).double().mean()
    return {name: float(value) for name, value in found.items()}


def backgrounds(job: Job) -> dict[str, Any]:
    modules = [m for m in job.net.network.modules() if not list(m.children())]
    convolutions = [place for place, m in enumerate(modules) if isinstance(m, nn.Conv2d)]
    layers = [modules[convolutions[place] + later] for later in (0, 1) for place in PLACES.values()]
    rows, histograms = [], np.zeros((len(LAYERS), BINS))
    for item in items_of(job):
        if not covered(item, (1, 1)):
            continue
        *found, at_input = gradients(job.net, batch_of(job, [item]), layers)
        sides = ([*found[: len(PLACES)], at_input], [*found[len(PLACES) :], at_input])
        for name, histogram, before, after in zip(LAYERS, histograms, *sides, strict=True):
            background = covered(item, before.shape[1:]) == 0
            values = before[:, background].flatten().double()
            if not values.any():
                continue
            zeros_after = float((after[:, background] == 0).double().mean())
            rows.append({"photo": item.id, "layer": name, "zeros_after": zeros_after})
            rows[-1] |= describe(values)
            histogram += ((values / values.std()).histc(BINS, -REACH, REACH) / len(values)).numpy()
    columns = ["photo", "layer", *STATISTICS, "zeros", "zeros_after"]
    return {"rows": pd.DataFrame(rows, columns=columns), "histograms": histograms}


def measures(scale: str) -> list[Measure]:
    run = sized(on("coco", "vgg16", scale, keep=True), 50, 500, 50)
    return [Measure(backgrounds, [run])]


def _by_layer(results: Results, *columns: str) -> Iterable[pd.DataFrame]:
    """For each column a table of photos by layers."""
    rows = results.measured(measures(results.scale)[0])["rows"]
    for column in columns:
        yield rows.pivot(index="photo", columns="layer", values=column).reindex(columns=LAYERS)


@output("figure_12", "Background gradients by layer")
def figure(results: Results) -> Plot:
    histograms = results.measured(measures(results.scale)[0])["histograms"]
    zeros, std = _by_layer(results, "zeros", "std")
    drawn = Figure((WIDTH + 1, 4))
    top, bottom = drawn.subfigures(2, squeeze=False, height_ratios=(1, 1.2))[:, 0]
    axes = top.subplots(1, len(LAYERS), sharey=True)
    for axis, name, histogram in zip(axes, LAYERS, histograms, strict=True):
        shares = histogram / max(std[name].count(), 1)
        axis.stairs(shares, np.linspace(-REACH, REACH, BINS + 1), fill=True, color=COLOURS[0])
        axis.set(title=f"{name}\nstd {std[name].mean():.2g}", ylim=(1e-5, 1), yscale="log")
    axes[0].set_ylabel("Share of values")
    top.supxlabel("Gradient, in its photo's standard deviations", size=9)
    draw_spread(axis := bottom.subplots(), zeros, "Exact zeros")
    printed = [PAPER[name][-1] for name in LAYERS]
    axis.plot(printed, range(len(LAYERS)), "D", color=COLOURS[1], mfc="none", label="Paper")
    axis.xaxis.set_major_formatter(PercentFormatter(1))
    axis.legend(loc="lower right")
    caption = f"{WHAT} Above, the mean of the photos' histograms. Below, a dot is a photo, and "
    return Plot(drawn, caption + "black marks their mean with its 95% bootstrap interval.")


@output("table_07", "Statistics of background gradients")
def statistics(results: Results) -> Table:
    tables = dict(zip(STATISTICS, _by_layer(results, *STATISTICS), strict=True))
    rows: list[list[Cell | str]] = []
    for name in LAYERS:
        cells = [
            Cell(interval(estimate(table[name])), f"paper {printed}")
            for table, printed in zip(tables.values(), PAPER[name], strict=False)
        ]
        rows.append([name, str(tables["mean"][name].count()), *cells])
    caption = (
        f"{WHAT} Each statistic is taken per photo and averaged, with a 95% bootstrap interval. "
        f"Entropy is in bits over {BINS} equal bins. The paper gives neither its bins nor its way "
        "of pooling photos, so its entropies and extremes are not comparable with ours."
    )
    return Table(["Layer", "n", *STATISTICS.values()], rows, caption, summary(**tables))


@output("table_08", "Exact zeros among background gradients")
def sparsity(results: Results) -> Table:
    before, after = _by_layer(results, "zeros", "zeros_after")
    rows = [
        [
            *(name, str(before[name].count())),
            *(interval(estimate(100 * table[name])) for table in (before, after)),
            f"{100 * float(PAPER[name][-1]):.2f}",
        ]
        for name in LAYERS
    ]
    caption = (
        f"{WHAT} Percentages, as means over photos with 95% bootstrap intervals. The paper does "
        "not say on which side of the ReLU it measures, so both are given."
    )
    header = ["Layer", "n", "Before the ReLU", "After the ReLU", "Paper"]
    return Table(header, rows, caption, summary(zeros_before=before, zeros_after=after))


@claim(
    "C.9",
    "At the input, background gradients are noise around zero, and seldom exactly zero.",
    f"Holds if the share of exact zeros is significantly below {RARE:.0%} and |mean| / std below "
    f"{NEAR_ZERO}, and does not if either is significantly above.",
)
def noisy(results: Results) -> Finding:
    zeros, mean, std = (table["Input"] for table in _by_layer(results, "zeros", "mean", "std"))
    return all_of(
        {
            "Exact zeros": below(zeros.dropna(), RARE, "share"),
            "Centre": below((mean.abs() / std).dropna(), NEAR_ZERO, "|mean| / std"),
        }
    )


def _falling(results: Results, column: str) -> Finding:
    (table,) = _by_layer(results, column)
    distance = pd.Series(range(len(LAYERS)), LAYERS)
    correlations = table.corrwith(distance, axis=1, method="spearman").dropna()
    return below(correlations, 0, "Rank correlation")


@claim(
    "C.9",
    "Exact zeros get rarer from the deep layers towards the input.",
    "Holds if the photos' rank correlation between distance from the output and share of zeros is "
    "significantly below 0, and does not if above.",
    others={"after the ReLU": lambda results: _falling(results, "zeros_after")},
)
def shattered(results: Results) -> Finding:
    return _falling(results, "zeros")
