"""A user's own runs as a table, and as a plot against each number that was swept."""

import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from dcapm.errors import DcapmError, unknown
from dcapm.metrics.registry import members
from dcapm.options import OWN, as_typed, convert
from dcapm.report.document import Entry, styled
from dcapm.report.parts import Plot
from dcapm.report.statistics import estimate
from dcapm.sources import name_of
from dcapm.study.captions import network, setting, unverified
from dcapm.study.report import SMOKE
from dcapm.study.results import Missing, Results, is_scored, same_samples, scores
from dcapm.study.runs import GROUPS, Run
from dcapm.study.selection import IGNORED, Given, candidates, select_runs, settings_of, stored_run
from dcapm.study.stored import GONE, Stored
from dcapm.study.tables import QUANTITIES, Quantity, entry_of, stacked, tabulate, title_of

OF_BLOCKS = ("dataset.", "model.", "scale", "output", "against", "target_function")


class Swept(NamedTuple):
    run: Run
    settings: dict[str, Any]  # by the keys of the command line
    rows: pd.DataFrame


def sweep_entries(
    stored: Stored, given: Given, sweep: bool, name: str, caption: str | None, compact: bool
) -> tuple[list[Entry], list[str]]:
    """The table and the plots, and what is left out. A block's runs share data and weights."""
    chosen, notes = _chosen(stored, given, sweep)
    chosen, own = _own_metrics(chosen, given.get("metric.own.function"))
    columns = _columns(chosen, given, own)
    groups: dict[tuple[Any, ...], list[Swept]] = defaultdict(list)
    for swept in chosen:
        first = swept.rows.iloc[0]
        config = swept.run.config  # scores of other readings are in other units
        reading = ((config.output != "softmax" and config.output) or None, config.against)
        groups[
            first["data_source"], first["weights"], reading, swept.run["scale"] == "smoke"
        ].append(swept)
    titles = _labels([group[0] for group in groups.values()], blocks=True)
    results, blocks = Results(stored, ""), {}
    for title, group in zip(titles, groups.values(), strict=True):
        runs = dict(zip(_labels(group), group, strict=True))
        shared = same_samples(_sides(runs))
        if not len(next(iter(shared.values()))):
            raise DcapmError(f"The runs on {title} share no sample. Select some, as in seed=42.")
        blocks[title] = {label: runs[label]._replace(rows=rows) for label, rows in shared.items()}
        for swept in blocks[title].values():
            results.sources += results.sources_of(swept.run.set(samples=1).scored(), swept.rows)
    smoke = [SMOKE] * any(smoke for *_, smoke in groups)
    behind = " ".join([setting(results.sources), *smoke])
    caveats = " ".join([*(f"{caveat}." for caveat in unverified(results.sources)), *smoke])
    table = stacked(
        {
            title: partial(tabulate, _sides(block), list(block), columns, own=own)
            for title, block in blocks.items()
        }
    )
    table.caption += " Only the samples that all runs of a block share are used."
    entries = [entry_of(name, table, caption, behind, caveats, compact)]
    for key in dict.fromkeys(key for block in blocks.values() for key in _swept_numbers(block)):
        with styled():
            data = _points(blocks, key, columns)
            if data.empty:
                continue
            plot = _plot(data, key, QUANTITIES | own)
        file = f"{name}_{re.sub(r'[^A-Za-z0-9]', '_', key)}"
        entries.append(Entry(file, f"Scores against {key}", plot, f"{plot.caption} {behind}"))
    return entries, notes


def _selected(
    stored: Stored, names: list[str], given: Given, sweep: bool
) -> tuple[dict[str, Run], list[str]]:
    runs = {}
    for name in names:
        with suppress(DcapmError, OSError, ImportError):  # one of its choices is gone
            runs[name] = stored_run(stored, name)
    repeated = {stored.last(name).get("signature") for name in runs if not stored.superseded(name)}
    runs = {
        n: r for n, r in runs.items() if not stored.superseded(n) or r.signature not in repeated
    }
    return select_runs(runs, given, sweep) if runs else ({}, [])


def _chosen(stored: Stored, given: Given, sweep: bool) -> tuple[list[Swept], list[str]]:
    runs: dict[str, Run] = {}
    with suppress(DcapmError):
        runs, absent = _selected(stored, candidates(stored, given), given, sweep)
    if not runs:  # the message says what is stored instead, which takes them all
        runs, absent = _selected(stored, stored.names, given, sweep)
    stored.fetch(runs)
    most = max(convert(int, each, "samples") for each in given.get("samples", [sys.maxsize]))
    chosen, notes = [], [f"Not stored: {word}." for word in absent]
    for name, run in runs.items():
        rows = stored.current(name, marked := stored.marked(name))
        left = Counter(marked["outdated_because"][marked["position"] < most])
        notes += [
            f"Left out {count} rows, because {why}. To renew them: dcapm {run.arguments()}"
            for why, count in left.items()
            if why and (why != GONE or rows.empty)
        ]
        if len(rows := rows[rows["position"] < most]):
            settings = settings_of(run).items()
            chosen.append(
                Swept(
                    run,
                    {k: v for k, v in settings if not IGNORED.match(k) and k[-5:] != ".name"},
                    rows,
                )
            )
    if not chosen:
        remedy = notes or ["Run a sweep, or set output_dir=."]
        raise DcapmError(" ".join([f"{stored.folder} holds no current rows of these.", *remedy]))
    typed = {name: place for place, name in enumerate(given.get("method", ()))}
    return sorted(chosen, key=lambda s: (typed.get(s.run["method"], 0), _order(s))), notes


def _is_number(value: Any) -> bool:
    return pd.api.types.is_number(value) and not isinstance(value, bool)


def _order(swept: Swept) -> list[tuple[str, float, str]]:
    pairs = [(group, swept.run[group]) for group in GROUPS] + sorted(swept.settings.items())
    return [(k, v, "") if _is_number(v) else (k, 0, str(v)) for k, v in pairs]


def _sides(block: Mapping[str, Swept]) -> dict[str, pd.DataFrame]:
    return {label: swept.rows for label, swept in block.items()}


def _own_metrics(chosen: list[Swept], paths: Any) -> tuple[list[Swept], dict[str, Quantity]]:
    """A user's metrics, or those at `paths`, and the runs without the scores of their namesakes."""
    used = {
        path: (key.removesuffix(".function"), rows[key.replace(".function", ".higher_is_better")])
        for swept in chosen
        for key in swept.rows.columns[swept.rows.columns.str.endswith(".function")]
        for path, rows in swept.rows.groupby(key)
    }
    own: dict[str, Quantity] = {}
    for path in paths or sorted(used):
        if path not in used:
            raise unknown("metric.own.function", path, used)
        name, higher = used[path][0], used[path][1].dropna()
        if name in own:
            raise DcapmError(f"Two metrics are called {name}. Choose: metric.own.function={path}")
        own[name] = Quantity(name, bool(higher.iloc[-1]) if len(higher) else None)
        for place, swept in enumerate(chosen):
            if name in (rows := swept.rows):
                scores = rows[name].where(rows[f"{name}.function"] == path)
                chosen[place] = swept._replace(rows=rows.assign(**{name: scores}))
    return chosen, own


def _columns(chosen: Sequence[Swept], given: Given, own: Mapping[str, Quantity]) -> list[str]:
    """A preset stands for those of its metrics that some run has."""
    wanted = given.get("metric", [["all", OWN]])
    columns: list[str] = []
    for name in (name for each in wanted for name in (each if isinstance(each, list) else [each])):
        names = (
            list(own) if name == OWN else [name] if name in QUANTITIES else sorted(members(name))
        )
        scored = [
            n for n in names if any(n in s.rows and is_scored(s.rows, n).any() for s in chosen)
        ]
        columns += names if name in QUANTITIES else scored
    return list(dict.fromkeys(columns)) or ["steps"]


def _varied(runs: Sequence[Swept], one: Swept) -> list[str]:
    """The settings of `one` that another run has otherwise. A method's options are its own."""
    found = []
    for key, value in one.settings.items():
        group = key.split(".")[0]
        own = group in GROUPS and "." in key and key != "method.power"
        same = (group, "method.function") if group == "method" else (group,)
        peers = [s.settings for s in runs]
        peers = [p for p in peers if not own or all(p.get(k) == one.settings.get(k) for k in same)]
        absent = None if own else value  # a metric that another run lacks is no difference
        if key not in GROUPS and any(other.get(key, absent) != value for other in peers):
            found.append(key)
    return found


def _labels(runs: Sequence[Swept], blocks: bool = False, without: str = "") -> list[str]:
    labels, functions = [], {swept.settings.get("method.function") for swept in runs}
    for swept in runs:
        keys = _varied(runs, swept)
        if len(keys) > 2:  # a long label would hide what is special about the run
            keys = [key for key in keys if swept.run.changes(key)]
        keys += [k for k in swept.settings if k.startswith("method.") and swept.run.changes(k)]
        keys = [key for key in dict.fromkeys(keys) if key not in (without, "method.function")]
        if blocks:
            keys = [key for key in keys if key.startswith(OF_BLOCKS)]
        function = swept.settings.get("method.function")
        name = name_of(function) if function else title_of(swept.run["method"])
        if function and sum(name_of(other) == name for other in functions) > 1:
            name = function
        name = f"{title_of(swept.run['dataset'])} with {network(swept.run)}" if blocks else name
        words = [f"{key.removeprefix('method.')}={_brief(swept, key, runs)}" for key in keys]
        labels.append(" ".join([name, *words]))
    counts = Counter(labels)
    return [
        f"{label} ({swept.rows['run'].iloc[0][-10:]})"
        if counts[label] > 1 and not without
        else label
        for label, swept in zip(labels, runs, strict=True)
    ]


def _brief(swept: Swept, key: str, runs: Sequence[Swept]) -> str:
    """A value, and of a path only what tells it from the others."""
    paths = [p for s in runs if os.path.isabs(p := str(s.settings.get(key)))]
    if (value := as_typed(swept.settings[key])) not in paths:
        return value
    return os.path.relpath(value, os.path.commonpath([os.path.dirname(path) for path in paths]))


def _swept_numbers(block: Mapping[str, Swept]) -> list[str]:
    runs = list(block.values())
    return [k for s in runs for k in _varied(runs, s) if _is_number(s.settings[k]) and k != "seed"]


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
                if _is_number(value := block[label].settings.get(key)):
                    line = f"{title}: {lines[label]}" if len(blocks) > 1 else lines[label]
                    found = estimate(table[label])._asdict()
                    points.append({"line": line, "score": column, key: value, **found})
    data = pd.DataFrame(points, columns=["line", "score", key, "mean", "low", "high", "n"])
    return data[data.duplicated(["line", "score"], keep=False)].sort_values(key, kind="stable")


def _plot(data: pd.DataFrame, key: str, quantities: Mapping[str, Quantity]) -> Plot:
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
        axis.set(xlabel=key, ylabel=quantities[column].heading)
    figure.legend(loc="outside upper center")
    return Plot(figure, "Means with 95% bootstrap intervals.", data)
