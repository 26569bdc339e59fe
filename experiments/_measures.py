"""Numbers that rows do not hold: taken once from prepared jobs, and stored by content."""

import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dcapm.files import write
from dcapm.hashing import digest
from dcapm.job import Job
from dcapm.provenance import hardware

from ._runs import Run

FORMAT = 1


@dataclass(frozen=True)
class Measure:
    """`function(*jobs)` gets one prepared `Job` per run and returns a dict.

    Its values are NumPy arrays, DataFrames (without their index) or anything that JSON holds. A run
    is only prepared: list it in the artefact's `runs` too if the function reads its rows or maps:
    `Store(job.config.output_dir).rows(job.run)` and `dcapm.load_attribution` give them.
    """

    function: Callable[..., dict[str, Any]]
    runs: Sequence[Run]
    revision: int = 1  # raise it when the function comes to give other numbers
    private: bool = False  # it holds photos, reviews or maps of them, so it is never published
    seconds: float = 10  # roughly, on two cores at scale=quick
    timed: bool = False  # its numbers belong to the machine, so each machine takes its own

    @property
    def name(self) -> str:
        return f"{self.function.__module__.rpartition('.')[2]}-{self.function.__name__}"

    def stem(self, folder: Path) -> Path:
        """How its files' names start. The rest depends on the data, the weights and n."""
        parts = [("methods", run["method"]) for run in self.runs]
        parts += [("metrics", name) for run in self.runs for name in run.metrics]
        revisions = [import_module(f"dcapm.{group}.{name}").REVISION for group, name in parts]
        key = digest(self.revision, revisions, [run.signature for run in self.runs])
        return folder / ("panels" if self.private else "measured") / f"{self.name}-{key[:10]}"

    def take(self, jobs: list[Job], folder: Path) -> None:
        """Measure and store, unless that has been done."""
        sources = [_source(job) for job in jobs]
        content = [(job.run, job.dataset.fingerprint, _contents(job)) for job in jobs]
        key = digest(content, [source["hardware"] for source in sources if self.timed])
        path = Path(f"{self.stem(folder)}-{key[:10]}.json")
        if path.exists():
            path.touch()  # of measures that are equally large, a report shows the newest
            return
        values = self.function(*jobs)
        if arrays := {k: v for k, v in values.items() if isinstance(v, np.ndarray)}:
            packed = io.BytesIO()
            np.savez_compressed(packed, allow_pickle=False, **arrays)
            write(path.with_suffix(".npz"), packed.getvalue())
        frames = {k: v.to_dict("list") for k, v in values.items() if isinstance(v, pd.DataFrame)}
        plain = {key: value for key, value in values.items() if key not in arrays | frames}
        record = {"format": FORMAT, "sources": sources, "arrays": bool(arrays)}
        record |= {"runs": [job.run for job in jobs], "frames": frames, "values": plain}
        write(path, json.dumps(record).encode())  # last, as it marks the measure as taken

    def stored(self, folder: Path) -> list[Path]:
        stem = self.stem(folder)
        return sorted(stem.parent.glob(f"{stem.name}-*.json"))


def _contents(job: Job) -> str:
    return digest([digest(item.read()) for item in job.items.values()])


def read(path: Path) -> dict[str, Any]:
    """A stored measure: its `sources`, one per job, and its `values`."""
    record: dict[str, Any] = json.loads(path.read_bytes())
    record["values"] |= {name: pd.DataFrame(data) for name, data in record["frames"].items()}
    if record["arrays"]:
        with np.load(path.with_suffix(".npz"), allow_pickle=False) as arrays:
            record["values"] |= dict(arrays)
    return record


def _source(job: Job) -> dict[str, Any]:
    return {
        "n": len(job.items),
        "dataset_size": len(job.dataset.items),
        "notes": job.notes,
        "hardware": hardware(job.device),
        "training": {k: v for k, v in job.model.training.items() if k != "checkpoint"},
    }
