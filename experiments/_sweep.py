"""A user's own runs as a table, and as a plot against each number that was swept."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from dcapm.errors import DcapmError, unknown
from dcapm.metrics import PRESETS, metric_names
from dcapm.options import as_typed
from dcapm.report.document import Entry, styled
from dcapm.report.parts import Plot
from dcapm.report.statistics import estimate

from ._captions import network, setting
from ._compare import QUANTITIES, stacked, tabulate, title_of
from ._report import SMOKE
from ._results import Missing, Results, Stored, is_scored, same_samples, scores
from ._runs import GROUPS
from ._selection import Swept, is_number, select_runs


def sweep_entries(stored: Stored, given: Mapping[str, str], name: str) -> list[Entry]:
    """The table, then the plots. Runs share a block if they share data and weights."""
    chosen = select_runs(stored, given)
    columns = _columns(chosen, given.get("metric", "all"))
    groups: dict[tuple[Any, ...], list[Swept]] = defaultdict(list)
    for swept in chosen:
        first = swept.rows.iloc[0]
        groups[first["dataset_fingerprint"], first["weights"], first["scale"] == "smoke"].append(
            swept
        )
    titles = _labels([group[0] for group in groups.values()], blocks=True)
    results, blocks = Results(stored, ""), {}
    for title, group in zip(titles, groups.values(), strict=True):
        runs = dict(zip(_labels(group), group, strict=True))
        shared = same_samples({label: swept.rows for label, swept in runs.items()})
        if not len(next(iter(shared.values()))):
            raise DcapmError(f"The runs on {title} share no sample. Select some, as in seed=42.")
        blocks[title] = {label: runs[label]._replace(rows=rows) for label, rows in shared.items()}
        for swept in blocks[title].values():
            results.sources += results.sources_of(swept.run, swept.rows)
    behind = setting(results.sources) + f" {SMOKE}" * any(smoke for *_, smoke in groups)
    table = stacked(
        {
            title: partial(tabulate, _sides(block), list(block), columns, heading="Run")
            for title, block in blocks.items()
        }
    )
    caption = f"{table.caption} Only the samples that all runs of a block share are used. {behind}"
    entries = [Entry(name, "Stored runs", table, caption)]
    for key in dict.fromkeys(key for block in blocks.values() for key in _swept_numbers(block)):
        with styled():
            data = _points(blocks, key, columns)
            if data.empty:
                continue
            plot = _plot(data, key)
        file = f"{name}_{re.sub(r'[^A-Za-z0-9]', '_', key)}"
        entries.append(Entry(file, f"Scores against {key}", plot, f"{plot.caption} {behind}"))
    return entries


def _sides(block: Mapping[str, Swept]) -> dict[str, pd.DataFrame]:
    return {label: swept.rows for label, swept in block.items()}


def _columns(chosen: Sequence[Swept], wanted: str) -> list[str]:
    names = [name for name in re.split(r"[\[\],'\" ]+", wanted) if name]
    for name in names:
        if name not in (*QUANTITIES, *PRESETS):
            raise unknown("metric", name, QUANTITIES)
    if not set(names) & set(PRESETS):
        return names or ["steps"]
    scored = [
        n for n in metric_names() if any(n in s.rows and is_scored(s.rows, n).any() for s in chosen)
    ]
    return scored or ["steps"]


def _varied(runs: Sequence[Swept], one: Swept) -> list[str]:
    """The settings of `one` that another run has otherwise. A method's options are its own."""
    found = []
    for key, value in one.settings.items():
        group = key.split(".")[0]
        own = group in GROUPS and "." in key and key != "method.power"
        peers = [s.settings for s in runs if not own or s.settings[group] == one.settings[group]]
        absent = None if own else value  # a metric that another run lacks is no difference
        if key not in GROUPS and any(other.get(key, absent) != value for other in peers):
            found.append(key)
    return found


def _labels(runs: Sequence[Swept], blocks: bool = False, without: str = "") -> list[str]:
    labels = []
    for swept in runs:
        keys = _varied(runs, swept)
        if len(keys) > 2:  # a long label would hide what is special about the run
            keys = [key for key in keys if not swept.is_default(key)]
        keys = [key for key in keys if key != without]
        if blocks:
            keys = [key for key in keys if key.startswith(("dataset.", "model.", "scale"))]
        name = f"{title_of(swept.settings['dataset'])} with {network(swept.run)}"
        words = [f"{k.removeprefix('method.')}={as_typed(swept.settings[k])}" for k in keys]
        labels.append(" ".join([name if blocks else title_of(swept.settings["method"]), *words]))
    counts = Counter(labels)
    return [
        f"{label} ({swept.rows['run'].iloc[0][-10:]})"
        if counts[label] > 1 and not without
        else label
        for label, swept in zip(labels, runs, strict=True)
    ]


def _swept_numbers(block: Mapping[str, Swept]) -> list[str]:
    runs = list(block.values())
    return [k for s in runs for k in _varied(runs, s) if is_number(s.settings[k]) and k != "seed"]


def _points(
    blocks: Mapping[str, Mapping[str, Swept]], key: str, columns: Sequence[str]
) -> pd.DataFrame:
    """A line for each set of runs that differ in `key` alone."""
    points = []
    for title, block in blocks.items():
        lines = dict(zip(block, _labels(list(block.values()), without=key), strict=True))
        for column in columns:
            try:
                table = scores(_sides(block), column)
            except Missing:
                continue
            for label in table.columns:
                if is_number(value := block[label].settings.get(key)):
                    line = f"{title}: {lines[label]}" if len(blocks) > 1 else lines[label]
                    found = estimate(table[label])._asdict()
                    points.append({"line": line, "score": column, key: value, **found})
    data = pd.DataFrame(points, columns=["line", "score", key, "mean", "low", "high", "n"])
    return data[data.duplicated(["line", "score"], keep=False)].sort_values(key, kind="stable")


def _plot(data: pd.DataFrame, key: str) -> Plot:
    columns = list(dict.fromkeys(data["score"]))
    across, names = min(len(columns), 3), list(dict.fromkeys(data["line"]))
    down = -(-len(columns) // across)
    figure = Figure((max(2.7 * across, 4.5), 2.3 * down + 0.2 * len(names) + 0.2))
    for place, column in enumerate(columns):
        axis = figure.add_subplot(down, across, place + 1)
        for number, name in enumerate(names):
            line = data[(data["line"] == name) & (data["score"] == column)]
            style = {"marker": "osD^v"[number % 5], "label": name.replace("$", r"\$") * (not place)}
            (drawn,) = axis.plot(line[key], line["mean"], ms=4, **style)
            axis.vlines(line[key], line["low"], line["high"], drawn.get_color())
        values = sorted(set(data[key]))
        if values and 0 < 8 * values[0] <= values[-1]:
            axis.set_xscale("log")
        if len(values) <= 8:
            axis.set_xticks(values, [f"{value:g}" for value in values])
            axis.minorticks_off()
        axis.set(xlabel=key, ylabel=QUANTITIES[column].heading)
    figure.legend(loc="outside upper center")
    return Plot(figure, "Means with 95% bootstrap intervals.", data)
