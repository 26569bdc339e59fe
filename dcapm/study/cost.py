"""How long missing work will take, judged by the work that is stored. NaN where nothing tells."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from dcapm.network.devices import choose_device, hardware
from dcapm.store.measured import read_measured
from dcapm.study.measures import Measure
from dcapm.study.runs import PRECISIONS, Run
from dcapm.study.stored import Record, Stored

FORWARD = 0.5  # of a pass, whose backward half does as much arithmetic
MANY_STEPS = 8  # a map of fewer is no measure of a pass: most of its time goes elsewhere
READING_POINTS = {"diffid_readings": 54, "non_sensitivity_readings": 30}


class Costs:
    """Earlier `stores` count first. `timings` are measures that timed a method's steps."""

    def __init__(self, stores: Sequence[Stored], timings: Sequence[Measure] = ()) -> None:
        self.stores, self.timings = stores, timings
        self.machines: set[str] = set()  # on which the times used were taken
        self._passes: dict[str, float] = {}

    def explaining(self, run: Run) -> float:
        """Seconds for one map: as for the same ones before, or by their steps on any network."""
        method = run.spec.resolved()["method"] | {"power": None}

        def alike(record: Record) -> bool:
            return bool(record["config"]["method"] | {"power": None} == method)

        for record, rows in self._rows(lambda record: alike(record) and _on(record, run)):
            if rows["seconds"].notna().any():
                return self._noted(record["environment"]["hardware"], rows["seconds"].mean())
        for network in (run["model"], None):
            for record, rows in self._rows(alike):
                if network in (None, record["config"]["model"]["name"]):
                    return float(rows["steps"].astype(float).mean() + 1) * self._pass(run)
        return math.nan

    def scoring(self, run: Run) -> dict[str, float]:
        """Seconds for one sample, by metric."""
        found = {}
        for metric in run.spec.metrics:
            # Readings share the plain metric's second map, and its passes.
            plain = metric.choice.removesuffix("_readings")
            again = metric.explanations * (plain == metric.choice or plain not in run.metrics)
            found[metric.choice] = again and again * self.explaining(run)
            if points := READING_POINTS.get(metric.choice) or _points(metric.options):
                found[metric.choice] += points * FORWARD * self._pass(run)
        return found

    def training(self, run: Run) -> float:
        recipe = run.config.dataset.get("training")
        if not recipe or not run.config.model["fine_tune"]:
            return 0
        records = (record for stored in self.stores for record in stored.records.values())
        trained = (
            r["model"]["training"]
            for r in records
            if r["config"]["dataset"]["name"] == run["dataset"]
        )
        whole = (each["examples"] for each in trained if each and not each["recipe"]["examples"])
        # Training also takes the weights' gradients, which is a third half.
        passes = FORWARD if recipe["layers"] == "head" else 3 * FORWARD * recipe["epochs"]
        return float(self._pass(run) * passes * (recipe["examples"] or next(whole, math.nan)))

    def measuring(self, measure: Measure) -> float:
        for machine, record in self._measured(measure, measure.runs[0]):
            if "seconds" in record:
                return self._noted(machine, record["seconds"])
        return math.nan

    def _pass(self, run: Run) -> float:
        """Seconds for one input to go forward and backward through the run's network."""
        if (key := str([run.config.model, run.config.precision])) not in self._passes:
            self._passes[key] = math.nan
            for machine, rows in self._timed(run):
                if len(rows := rows[rows["seconds"].notna() & (rows["steps"] >= MANY_STEPS)]):
                    seconds = rows["seconds"].sum() / (rows["steps"] + 1).sum()
                    self._passes[key] = self._noted(machine, seconds)
                    break
        return self._passes[key]

    def _timed(self, run: Run) -> Iterator[tuple[str, pd.DataFrame]]:
        for record, rows in self._rows(lambda record: _on(record, run)):
            yield record["environment"]["hardware"], rows
        for measure in (m.over(each) for m in self.timings for each in PRECISIONS):
            if _same_network(vars(measure.runs[0].config), run):
                for machine, record in self._measured(measure, run):
                    yield machine, record["values"]["times"]

    def _rows(self, wanted: Callable[[Record], bool]) -> Iterator[tuple[Record, pd.DataFrame]]:
        for stored in self.stores:
            for name in stored.names:
                if (record := stored.last(name)) and wanted(record) and len(stored.current(name)):
                    yield record, stored.current(name)

    def _measured(self, measure: Measure, run: Run) -> Iterable[tuple[str, Record]]:
        for stored in self.stores:
            for record in filter(
                None, (read_measured(stored.store, p) for p in stored.measured[measure.stem])
            ):
                if _same_kind(machine := record["sources"][0]["hardware"], run):
                    yield machine, record

    def _noted(self, machine: str, seconds: Any) -> float:
        self.machines.add(machine)
        return float(seconds)


def _points(options: Mapping[str, Any]) -> int:
    """How many perturbed inputs a metric with these options has the network score."""
    return int(
        2 * len(options.get("fractions", ())) + options.get("groups", 0) + options.get("steps", 0)
    )


def _on(record: Record, run: Run) -> bool:
    """Whether its times say anything about the run's."""
    return _same_network(record["config"], run) and _same_kind(
        record["environment"]["hardware"], run
    )


def _same_network(config: Mapping[str, Any], run: Run) -> bool:
    """An older record lacks the settings that came later."""
    same = config["model"].items() <= run.config.model.items()
    return bool(same and config["precision"] == run.config.precision)


def _same_kind(machine: str, run: Run) -> bool:
    return (" CPU " in machine) == (" CPU " in hardware(choose_device(run.config.device)))


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds, -1), 10):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
