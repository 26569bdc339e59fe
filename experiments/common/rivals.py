"""Verdicts and plots for a measured table with one column per method and one row per sample."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dcapm.report.statistics import estimate, interval
from dcapm.study.claims import ahead_of, both_ways

from .. import COLOURS, Finding

DOTS: dict[str, Any] = {"ms": 2.5, "mew": 0, "alpha": 0.6, "clip_on": False, "in_layout": False}


def means(table: pd.DataFrame) -> str:
    found = {name: estimate(column) for name, column in table.items()}
    return "; ".join(f"{name} {interval(each)}, n={each.n}" for name, each in found.items())


def ahead(
    table: pd.DataFrame,
    ours: str,
    rivals: Iterable[str],
    what: str,
    higher: bool = False,
    share: float = 1,
) -> Finding:
    """By the rule `BEATS`. Columns that are no rivals, such as controls, are only quoted."""
    compared = table[[ours, *rivals]]
    found = both_ways(lambda each: ahead_of(each, ours, what, higher, share), compared, higher)
    return found.saying(after=f"Means: {means(table)}.")


def summary(**tables: pd.DataFrame) -> pd.DataFrame:
    """The means behind a figure, for its CSV file."""
    return pd.DataFrame(
        {"quantity": quantity, "row": name, **estimate(column)._asdict()}
        for quantity, table in tables.items()
        for name, column in table.items()
    )


def draw_spread(axis: Axes, table: pd.DataFrame, label: str) -> None:
    """A line per column: its values as dots, and their mean with its 95% interval."""
    names = []
    for line, (name, column) in enumerate(table.items()):
        values, found = column.dropna(), estimate(column)
        heights = line + np.linspace(-0.25, 0.25, len(values))
        colour = COLOURS[name == "DCAPM"]
        axis.plot(values, heights, "o", color=colour, **DOTS)
        axis.plot([found.low, found.high], [line, line], color="black", lw=1.2)
        axis.plot(found.mean, line, "|", color="black", ms=9, mew=1.5)
        names.append(f"{name} (n={found.n})")
    axis.set_yticks(range(len(names)), names)
    axis.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
