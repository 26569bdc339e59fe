"""Measures as format 1 stored them: under other names, with fewer runs, or in a control's place."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from dcapm.hashing import digest
from dcapm.store.measured import read_measured
from dcapm.store.rows import as_rows, as_table
from dcapm.study.stored import Stored

from .. import Measure, Run, figure_13, figure_14, squared, table_03, table_04
from .toy import surveyed


def upgraded(stored: Stored) -> Stored:
    """With those under their present names, unless a method or metric has changed since."""
    names = {stem.rpartition("-")[0] for stem in stored.measured}
    for scale in ("smoke", "quick", "paper") if any("-" in name for name in names) else ():
        for name, runs, now in _renamed(scale):
            if _unchanged(*now.runs):
                stored.measured[now.stem] += stored.measured[_stem(name, now, runs)]
        sides, runs = squared.signs_lost(scale), [squared.signs_kept(scale)[squared.SIGNED]]
        paths = stored.measured[_stem("squared-unsigned", Measure(dict, runs), runs)]
        for path in paths if _unchanged(control := sides[squared.UNSIGNED]) else ():
            _add_control(stored, read_measured(stored.store, path) or {}, control, sides["DCAPM"])
    return stored


def _unchanged(*runs: Run) -> bool:
    """Their methods and metrics all had revision 1 then."""
    parts: list[Any] = [part for run in runs for part in (run.spec.method, *run.spec.metrics)]
    return all(part.revision == 1 for part in parts)


def _stem(name: str, now: Measure, runs: list[Run]) -> str:
    return f"{name}-{replace(now, runs=runs).stem.rpartition('-')[2]}"


def _renamed(scale: str) -> Iterator[tuple[str, list[Run], Measure]]:
    for toy in (surveyed("circles", scale), surveyed("twomoons", scale)):
        yield "_toy-survey", [toy.runs[0]], toy
    yield "figure_13-survey", [*(paths := figure_13.surveyed(scale)).runs], paths
    *others, square = (noise := figure_14.measures(scale)[1]).runs
    yield "figure_14-scored", [*others, square.using("ig", power=2)], noise
    for table, both in (
        ("table_03", table_03.review(scale)),
        ("table_04", table_04.measures(scale)),
    ):
        for name, now in zip(("weights", "words"), both, strict=False):
            yield f"{table}-{name}", [run.scored() for run in now.runs], now


def _add_control(stored: Stored, found: dict[str, Any], run: Run, beside: Run) -> None:
    frame, source = found["values"]["rows"].set_index("sample_id"), found["sources"][0]
    for other in stored.matching(beside.signature):
        theirs = stored.last(other["run"].iloc[0])
        if theirs["model"]["weights"] != found["values"]["weights"]:
            continue
        name = f"{run['dataset']}-{run['model']}-{run['method']}-"
        name += digest(run.signature, theirs["source"], len(frame))[:10]
        record = {key: theirs[key] for key in ("dataset", "model")} | {"time": len(frame)}
        record |= {"run": name, "config": run.spec.resolved(), "notes": source["notes"]}
        record["environment"] = {"hardware": source["hardware"]}
        shared = {"run": name, "record": name[-10:], "method": run["method"], "note": ""}
        shared |= {"options": run.spec.method.all_options, "revision": run.spec.method.revision}
        shared |= dict.fromkeys(("steps", "stop_reason", "score_end", "seconds", "attribution"))
        shared |= {"dataset_size": source["dataset_size"], "device": None}
        rows = [
            row | shared | _outcome(frame.loc[row["sample_id"]], run)
            for row in as_rows(stored.table(theirs["run"]))
            if row["sample_id"] in frame.index
        ]
        stored.add({name[-10:]: record}, as_table(rows))


def _outcome(row: pd.Series, run: Run) -> dict[str, Any]:
    """Format 1 gave the reasons for missing scores in words alone."""
    reasons = dict(part.split(": ", 1) for part in row["missing"].split("; ") if ": " in part)
    scores = {}
    for metric in run.spec.metrics:
        value = row.get(metric.name)
        scores[metric.name] = {
            "values": {metric.name: None if pd.isna(value) else value},
            "missing": {metric.name: reasons.get(metric.name, "undefined")}
            if pd.isna(value)
            else {},
            "options": metric.options,
            "revision": metric.revision,
        }
    return {"status": row["status"], "scores": scores}
