"""Numbers that rows do not hold: taken once from prepared jobs, and stored by content."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dcapm.hashing import digest
from dcapm.network.devices import hardware
from dcapm.run.job import Job
from dcapm.run.runner import register
from dcapm.store.measured import read_measured, save_measured
from dcapm.study.runs import Run
from dcapm.study.stored import Stored


@dataclass(frozen=True)
class Measure:
    """`function(*jobs)` gets one prepared `Job` per run and returns a dict.

    Its values are NumPy arrays, DataFrames (without their index) or anything that JSON holds. It
    must take every method and metric from its jobs, whose revisions decide when it is taken again.
    A run is only prepared: list it in the artefact's `runs` too if the function reads its maps.
    """

    function: Callable[..., dict[str, Any]]
    runs: Sequence[Run]
    revision: int = 1  # raise it when the function comes to give other numbers
    private: bool = False  # it holds photos, reviews or maps of them, so it is never published
    panel: bool = False  # it is only shown, so it is not taken again under other readings
    # Each machine takes its own. Plans read its frame `times`, with `seconds` and `steps`.
    timed: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)  # the function's keyword arguments

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def stem(self) -> str:
        """How its files' names start. The rest depends on the data, the weights and n."""
        revisions = [run.spec.method.revision for run in self.runs]
        revisions += [metric.revision for run in self.runs for metric in run.spec.metrics]
        parts = [self.revision, revisions, [run.signature for run in self.runs]]
        return f"{self.name}-{digest(*parts, *[self.options] * bool(self.options))[:10]}"

    def varied(self, choice: Mapping[str, Any]) -> "Measure":
        return replace(self, runs=[run.varied(choice) for run in self.runs])

    def over(self, defaults: Mapping[str, Any]) -> "Measure":
        return replace(self, runs=[run.over(defaults) for run in self.runs])

    def take(self, jobs: list[Job], stored: Stored) -> None:
        """Measure and store, unless that has been done."""
        store, sources = stored.store, [_source(job) for job in jobs]
        for job in jobs:
            register(job, store)
        content = [(job.run, job.dataset.fingerprint, _contents(job)) for job in jobs]
        key = digest(content, [source["hardware"] for source in sources if self.timed])[:10]
        for path in stored.measured[self.stem]:
            if path.stem.endswith(key) and read_measured(store, path):
                return path.touch()  # of measures that are equally large, the newest is shown
        path = store.folder / ("panels" if self.private else "measured") / f"{self.stem}-{key}.json"
        record = {"sources": sources, "runs": [job.run for job in jobs]}
        start, values = time.perf_counter(), self.function(*jobs, **self.options)
        save_measured(
            store, path, record | {"values": values, "seconds": time.perf_counter() - start}
        )
        stored.measured[self.stem].insert(0, path)


def _contents(job: Job) -> str:
    return digest([digest(item.read()) for item in job.items.values()])


def _source(job: Job) -> dict[str, Any]:
    return {
        "n": len(job.items),
        "dataset_size": len(job.dataset.items),
        "notes": job.notes,
        "hardware": hardware(job.device),
        "training": {k: v for k, v in job.model.training.items() if k != "checkpoint"},
    }
