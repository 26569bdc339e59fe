"""Format 1 recorded neither a sample's content nor what a network computes. Both are measured."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from dcapm.errors import DcapmError
from dcapm.hashing import digest
from dcapm.objective import pick
from dcapm.run.config import PATHS, read_config
from dcapm.run.identity import source_of, specify
from dcapm.run.job import Job
from dcapm.scores import Row
from dcapm.store import Store
from dcapm.store.rows import read_rows, save_rows

OTHER_CONTENT = "other"


def _records(job: Job, store: Store) -> dict[str, dict[str, Any]]:
    """Those of format 1 on this job's kind of data and its weights."""
    return {
        name: record
        for name, record in store.records().items()
        if record["format"] == 1 and record["model"]["weights"] == job.weights
        if record["config"]["dataset"].get("path") or record["dataset"]["fingerprint"] == job.source
        if record["config"]["dataset"]["name"] == job.config.dataset["name"]
    }


def _checked(job: Job, store: Store, record: dict[str, Any]) -> tuple[list[Row], bool]:
    """A run's rows, with the present content if that gives their key; and if it is this data."""
    items, named = {item.id: item for item in job.dataset.items}, False
    rows = [r for r in read_rows(store, record["run"]).values() if r["attribution"]]
    with suppress(DcapmError, ImportError):  # its method may be gone, and its rows with it
        config = read_config(record["config"] | {"dataset": job.config.dataset})
        job = replace(job, spec=specify(config, any_metric=True))
        named = job.run == record["run"]
    for row in (rows := [row for row in rows if not row["content"]]):
        row["content"] = OTHER_CONTENT
        with suppress(DcapmError, OSError, KeyError):
            content = items[row["sample_id"]].read()
            target = None if row["target_rule"] == "predicted" else row["target"]
            if job.identity.map_key(content, target) == row["attribution"]:
                row["content"] = digest(content)
    # A relative path proves nothing, as the record does not say from where it leads.
    dataset = record["config"]["dataset"]
    there = source_of(dataset, record["dataset"]["fingerprint"]) == job.source
    sure = os.path.isabs(dataset.get("path", os.sep)) or job.method.needs_pool
    return rows, named or (there and (sure or any(r["content"] != OTHER_CONTENT for r in rows)))


def upgrade(job: Job, store: Store) -> set[str]:
    """Give the rows on this job's data and weights their content. Returns their samples."""
    records, samples = _records(job, store), set()
    for run, record in {record["run"]: record for record in records.values()}.items():
        rows, ours = _checked(job, store, record)
        if not ours:
            continue
        save_rows(store, run, rows, lambda old, new: old if old and old["content"] else new)
        samples |= {row["sample_id"] for row in rows}
        for name, each in ((name, each) for name, each in records.items() if each["run"] == run):
            each["dataset"]["source"] = job.source
            for group, key in PATHS:
                if key in each["config"][group] and os.path.isabs(
                    getattr(job.config, group).get(key) or ""
                ):
                    each["config"][group][key] = getattr(job.config, group)[key]
            store.write_json(store.folder / "runs" / f"{name}.json", each)
    return samples


def made_by(job: Job, store: Store) -> str | None:
    """The name that format 1 gave a user's network, if it still gives every stored score."""
    items, logits, confirmed = {item.id: item for item in job.dataset.items}, {}, False
    for record in {record["run"]: record for record in _records(job, store).values()}.values():
        for row in (r for r in _checked(job, store, record)[0] if r["content"] != OTHER_CONTENT):
            if (name := row["sample_id"]) not in logits:
                logits[name] = job.net.logits(job.batch([items[name]], 0).inputs).cpu()
            score = pick(logits[name], torch.tensor([row["target"]]))
            score = score - logits[name].mean() * (row["method"] == "dcapm_plus")  # as it was then
            coarse = "mixed" in (row["precision"], job.config.precision)
            tolerance = 3e-2 if coarse else 1e-4 if row["device"] == job.device.type else 5e-3
            if abs(score - row["score_start"]) > tolerance * logits[name].abs().max():
                return None
            confirmed = True
    return job.weights if confirmed else None
