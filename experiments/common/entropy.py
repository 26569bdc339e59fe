"""Distributions of entropy, one method to a line."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dcapm.report.statistics import estimate, interval
from dcapm.study.tables import lost, tabulate

from .. import COLOURS, Plot, Results, Run, scores


def distributions(results: Results, runs: Mapping[str, Run], paper: Mapping[str, float]) -> Plot:
    sides = results.paired(runs, partly=True)
    table = scores(sides, "entropy")
    figure = Figure((7, 1 + 0.42 * max(len(table.columns), 4)))
    axis = figure.subplots()
    summaries = []
    for line, (name, column) in enumerate(table.items()):
        values, found = column.dropna().to_numpy(), estimate(column)
        colour = COLOURS[name == "DCAPM"]
        if len(values) > 1 and np.ptp(values):
            violin = axis.violinplot(
                values, [line], widths=0.85, orientation="horizontal", showextrema=False
            )
            for body in violin["bodies"]:  # type: ignore[attr-defined]
                body.set(facecolor=colour, alpha=0.55)
        axis.plot([found.low, found.high], [line, line], color="black")
        axis.plot(found.mean, line, "o", color="black", ms=3.5, label="Mean" * (not line))
        if name in paper:
            mark = {"mfc": "none", "mec": "black", "label": "Paper's mean" * (name == "DCAPM")}
            axis.plot(paper[str(name)], line, "D", **mark)
        gone = ", ".join(f"{count} {status}" for status, count in lost(sides[str(name)]).items())
        summaries.append(f"{interval(found)}\nn={found.n}; {gone}")
    lines = range(len(summaries))
    axis.set_yticks(lines, list(table.columns))
    axis.set(xlabel="Entropy of a map (bits); lower is sparser", ylim=(len(lines) - 0.4, -0.6))
    beside = axis.secondary_yaxis("right")
    beside.set_yticks(lines, summaries, fontsize=7.5)
    beside.tick_params(length=0)
    beside.spines["right"].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2)
    printed = {name: [str(value)] for name, value in paper.items()}
    data: pd.DataFrame | None = tabulate(sides, list(sides), ["entropy"], printed).data
    caption = "Each method's distribution, with its mean and a 95% bootstrap interval."
    if absent := [name for name in runs if name not in table]:
        caption += f" Not run: {', '.join(absent)}."
    return Plot(figure, caption, data)
