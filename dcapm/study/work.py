"""What artefacts need: listing it, and computing what is missing."""

import math
import sys
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from dcapm.errors import DcapmError, TrainingError, cause
from dcapm.hashing import digest
from dcapm.run.job import Job
from dcapm.run.prepare import Loaded, prepare
from dcapm.run.runner import run as execute
from dcapm.study.artefacts import Artefact
from dcapm.study.cost import Costs, duration
from dcapm.study.measures import Measure
from dcapm.study.results import is_scored
from dcapm.study.runs import Run, merged
from dcapm.study.stored import Stored
from dcapm.study.walks import Walks, family


def _setup(run: Run) -> str:
    """What a machine may lack: its dataset, its network and its precision."""
    parts = ("dataset", "model", "precision")
    return " ".join(f"{k}={v}" for k, v in sorted(run.settings) if k.startswith(parts))


def _ordered(runs: Sequence[Run]) -> list[Run]:
    """By setup. Within one, those that can share work follow each other."""
    first: dict[str, int] = {}

    def place(run: Run) -> tuple[str, int, int]:
        same = digest(kin := family(run), run.spec.method.options)
        return _setup(run), first.setdefault(kin, len(first)), first.setdefault(same, len(first))

    return sorted(runs, key=place)


class Work:
    """`settings` are the user's, such as `samples` and `data_dir`."""

    def __init__(self, chosen: Sequence[Artefact], scale: str, settings: Mapping[str, Any]) -> None:
        self.needs = {a.name: a.runs(scale, settings) for a in chosen}
        self.measures = {a.name: a.measures(scale, settings) for a in chosen}
        self.runs = _ordered(merged(run for runs in self.needs.values() for run in runs))
        self.unavailable: dict[str, str] = {}  # why a setup's data or network cannot be had
        self.failures: list[str] = []
        self.fresh: set[str] = set()  # the names of the runs on the present data and weights
        self._loaded: Loaded = {}
        self._open: set[str] = set()  # the setups in `_loaded`

    def plan(self, stored: Stored, costs: Costs) -> str:
        """What is missing of each artefact, and a guess at the time."""
        lines, counted = [], dict[Any, float]()
        for name, needed in self.needs.items():
            runs = [run for run in merged(needed) if _lacking(run, stored)]
            measures = [m for m in self.measures[name] if not stored.measured[m.stem]]
            parts: dict[Any, float] = {m.stem: costs.measuring(m) for m in measures}
            for run in runs:
                count, samples = _lacking(run, stored), run.config.samples
                walk = digest(run.spec.method.options | {"weighting": None})
                parts[family(run), walk, samples] = count * costs.explaining(run)
                for metric, seconds in costs.scoring(run).items():
                    parts[run.signature, samples, metric] = count * seconds
                if not stored.matching(run.signature):
                    parts[_setup(run)] = costs.training(run)
            new = {key: seconds for key, seconds in parts.items() if key not in counted}
            counted |= new
            if parts:
                time = _time(new.values()) if new else "shared"
                lines.append(f"  {name:<16}{len(runs):>3} runs{len(measures):>3} measures  {time}")
        if not lines:
            return "Nothing seems to be missing. Checking the rows against the data and weights."
        total = [f"Time: {_time(counted.values())}."]
        if costs.machines:
            total.append(f"That is by earlier times on: {'; '.join(sorted(costs.machines))}.")
        if any(map(math.isnan, counted.values())):
            total.append("Nothing like the unknown work has been timed. samples=2 times the runs.")
        return "\n".join(["Missing:", *lines, *total, "You can stop, and repeat the command."])

    def compute(self, stored: Stored) -> None:
        steps: list[tuple[str, Sequence[Run], Callable[..., None]]] = []
        for kin in (list(group) for _, group in groupby(self.runs, family)):
            walks = Walks()
            for place, run in enumerate(kin, 1):
                steps.append((run.label, [run], partial(self._run, walks, kin[place:], stored)))
        measures = {m.stem: m for each in self.measures.values() for m in each}
        for measure in (m for each in self.measures.values() for m in each):
            if measures[measure.stem].function != measure.function:
                raise DcapmError(f"Two measures of the same runs are called {measure.name}.")
        for measure in sorted(measures.values(), key=lambda m: [_setup(run) for run in m.runs]):
            steps.append((measure.name, measure.runs, partial(self._measure, measure, stored)))
        for number, (name, runs, step) in enumerate(steps, 1):
            try:
                if self._available(runs):
                    print(f"[{number}/{len(steps)}] {name}", file=sys.stderr, flush=True)
                    step(*runs)
            except Exception as error:  # one failure must not cost the rest of a long night
                if not isinstance(error, DcapmError | OSError):
                    traceback.print_exc()
                self.failures.append(f"{name}: {cause(error)}")

    def _available(self, runs: Sequence[Run]) -> bool:
        """Load their datasets and networks, and let go of all others."""
        setups = {_setup(run): run for run in runs}
        if setups.keys() & self.unavailable.keys():
            return False
        if not setups.keys() <= self._open:
            self._loaded.clear()
            self._open.clear()
        for setup, run in setups.items():
            try:
                prepare(run.using("random").scored().config, self._loaded)
            except DcapmError as error:
                self.unavailable[setup] = str(error)
                if isinstance(error, TrainingError):
                    self.failures.append(f"{setup}: {error}")
                print(f"Skipping {setup}: {error}", file=sys.stderr)
                return False
            self._open.add(setup)
        return True

    def _job(self, run: Run, change: Callable[[Job], Job] = lambda job: job) -> Job:
        job = change(prepare(run.config, self._loaded))
        self.fresh.add(job.run)
        return job

    def _run(self, walks: Walks, later: Sequence[Run], stored: Stored, run: Run) -> None:
        try:
            later = [other for other in later if _lacking(other, stored)]
            rows = execute(self._job(run, partial(walks.joined, later=later))).rows
        finally:
            if not later:
                walks.kept.clear()
        if failed := [row["reason"] for row in rows if row["status"] == "failed"]:
            raise DcapmError(f"{len(failed)} of {len(rows)} samples failed, first {failed[0]}")

    def _measure(self, measure: Measure, stored: Stored, *runs: Run) -> None:
        measure.take([self._job(run) for run in runs], stored)

    def problems(self) -> dict[str, list[str]]:
        """By artefact, why some of its data or networks could not be had."""
        found = {}
        for name, runs in self.needs.items():
            every = [*runs, *(run for measure in self.measures[name] for run in measure.runs)]
            reasons = (self.unavailable.get(_setup(run)) for run in every)
            found[name] = list(dict.fromkeys(filter(None, reasons)))
        return found


def _time(parts: Collection[float]) -> str:
    known = sum(seconds for seconds in parts if not math.isnan(seconds))
    if not any(map(math.isnan, parts)):
        return f"about {duration(known)}"
    return f"about {duration(known)}, and more that is unknown" if known else "unknown"


def _lacking(run: Run, stored: Stored) -> int:
    """How many of its samples have no complete row."""
    counts = [run.config.samples]
    for rows in stored.matching(run.signature):
        wanted = min(run.config.samples, rows["dataset_size"].iloc[0])
        done = rows["position"] < wanted
        for name in run.metrics:
            done &= is_scored(rows, name)
        counts.append(wanted - int(done.sum()))
    return max(min(counts), 0)
