"""`dcapm table` for one run in a store of a million rows, beside the same run alone in a store."""

import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from dcapm.hashing import digest
from dcapm.store import Store
from dcapm.store.rows import as_table, write_table
from dcapm.study.runs import Run, exactly

ROWS = 1_000_000
METHODS = ("dcapm", "ig", "saliency", "smoothgrad", "gradcam")
METRICS = ("diffid", "insertion", "deletion", "entropy")
# A child's peak memory counts its parent's, so a small process in between starts the command.
WATCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
"""
COMMAND = [sys.executable, "-c", "from dcapm.cli import main; main()", "table"]


def made_up_runs(count: int) -> list[Run]:
    base = exactly("imagenet", "vgg16", "paper").scored(*METRICS)
    pairs = (divmod(number, len(METHODS)) for number in range(count))
    return [base.using(METHODS[method]).set(seed=seed) for seed, method in pairs]


def made_up_rows(run: Run, samples: int) -> pa.Table:
    shared = {"status": "ok", "label": 0, "predicted": 0, "target": 0, "steps": 50, "part": "0"}
    shared |= {"dataset": run["dataset"], "model": run["model"], "scale": run["scale"]}
    shared |= {"dataset_fingerprint": "photos", "dataset_size": samples, "weights": "weights"}
    rows = []
    for position, values in enumerate(np.random.default_rng(0).random((samples, len(METRICS)))):
        scores = {
            metric.name: {"values": {metric.name: value}, "missing": {}}
            | {"options": metric.options, "revision": metric.revision}
            for metric, value in zip(run.spec.metrics, values, strict=True)
        }
        own = {"sample_id": str(position), "position": position, "scores": scores, "options": {}}
        rows.append(shared | own | {"content": digest(position)})
    return as_table(rows)


def build(folder: Path, runs: Iterable[Run], rows: pa.Table) -> None:
    """Every run has the same scores, which makes a large store in seconds."""
    for run in runs:
        name, method = f"imagenet-vgg16-{run['method']}-{run.signature[:10]}", run.spec.method
        record = {
            "run": name,
            "config": run.spec.resolved(),
            "dataset": {"fingerprint": "photos", "size": len(rows)},
            "notes": [],
            "model": {"weights": "weights", "training": {}},
            "environment": {"hardware": "none"},
        }
        own = {"run": name, "record": Store(folder).save_record(record), "seed": run["seed"]}
        own |= {"method": method.name, "revision": method.revision}
        for column, value in own.items():
            place = rows.schema.get_field_index(column)
            rows = rows.set_column(place, column, pa.repeat(value, len(rows)))
        write_table(folder / "rows" / f"{name}-0.parquet", rows)


def table_cost(folder: Path, run: Run) -> tuple[float, float]:
    """Processor seconds and peak gigabytes of the whole command."""
    words = [f"method={run['method']}", f"seed={run['seed']}", f"output_dir={folder}"]
    printed = subprocess.check_output([sys.executable, "-c", WATCHER, *COMMAND, *words])
    seconds, peak = map(float, printed.split())
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def print_store(repeats: int = 3, sizes: Iterable[int] = (50_000, 500)) -> None:
    print("| Store | One run alone | Among a million rows | Time | Memory |")
    print("| --- | --- | --- | --- | --- |")
    for samples in sizes:
        runs = made_up_runs(ROWS // samples)
        rows = made_up_rows(runs[0], samples)
        with tempfile.TemporaryDirectory() as work:
            build(alone := Path(work, "alone"), runs[:1], rows)
            build(among := Path(work, "among"), runs, rows)
            rounds = [[table_cost(f, runs[0]) for f in (alone, among)] for _ in range(repeats)]
        costs = np.median(rounds, 0)
        cells = [f"{len(runs):,} runs of {samples:,} samples"]
        cells += [f"{seconds:.1f} s, {peak:.2f} GB" for seconds, peak in costs]
        cells += [f"{ratio:.2f}x" for ratio in costs[1] / costs[0]]
        print(f"| {' | '.join(cells)} |", flush=True)
