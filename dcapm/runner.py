"""Samples to rows: explain what has no map, score what has no score, and store as it goes."""

import contextlib
import itertools
import json
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import torch

from dcapm.batch import NO_LABEL, Batch, Explained, Setting, regroup
from dcapm.errors import DcapmError
from dcapm.hashing import digest
from dcapm.inputs import make_batch, planted
from dcapm.job import Job
from dcapm.methods import raised
from dcapm.metrics import Case, Metric
from dcapm.models.encoders import PictureEncoder, stack
from dcapm.progress import progress
from dcapm.provenance import environment
from dcapm.store import Row, Store

NOT_FINITE = "the model's logit or its gradient is NaN or infinite"
BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}, about {remaining} to go{postfix}"


@dataclass
class Outcome:
    rows: list[Row]  # of the samples asked for, in order
    reused: int  # how many were complete already
    record: str


def run(job: Job) -> Outcome:
    store = Store(job.config.output_dir)
    record = store.save_record(_record(job))
    stored = store.rows(job.run)
    if job.dataset.place and (stale := list(_stale(job, stored))):
        store.drop_rows(job.run, stale)
    lengths: dict[int, int] = {}
    scoring, explaining = [], []
    for position, item in job.items.items():
        try:
            content = item.read()
            key = job.key(item, content)
        except (DcapmError, OSError):
            explaining.append(position)  # it fails again there, and gets its row
            continue
        if not store.has_attribution(key):
            explaining.append(position)
        elif not _complete(job, position, stored.get(item.id), key):
            scoring.append(position)
        lengths[position] = len(content) if job.kind == "text" else 0

    if scoring or explaining:
        for positions in (scoring, explaining):  # texts of like length share a batch
            positions.sort(key=lambda position: lengths.get(position, 0))
        with torch.no_grad():
            _Work(job, store, record).finish(scoring, explaining)
        stored = store.rows(job.run)
    reused = len(job.items) - len(scoring) - len(explaining)
    return Outcome([stored[item.id] for item in job.items.values()], reused, record)


def _complete(job: Job, position: int, row: Row | None, key: str) -> bool:
    """Whether a stored row is what this job would write."""
    if row is None or row["attribution"] != key:
        return False
    facts = _facts(job, position) | {"target_name": job.model.classes[row["target"]]}
    scores = json.loads(row["scores"])
    return all(row[name] == value for name, value in facts.items()) and all(
        _settings(metric).items() <= scores.get(metric.name, {}).items() for metric in job.metrics
    )


def _stale(job: Job, stored: dict[str, Row]) -> Iterator[Row]:
    """Rows that a user's edits have outdated, among those that this job will not write again."""
    items = {item.id: item for item in job.dataset.items}
    for name in stored.keys() - {item.id for item in job.items.values()}:
        row = stored[name]
        if name not in items:  # a removed file's result stays, but its failure is history
            if row["status"] == "failed":
                yield row
        elif row["attribution"]:
            with contextlib.suppress(DcapmError, OSError):
                if row["attribution"] != job.key(items[name], items[name].read()):
                    yield row


def _settings(metric: Metric) -> dict[str, Any]:
    return {"options": metric.options, "revision": metric.revision}


def _facts(job: Job, position: int) -> Row:
    """The columns that can change while a sample's map stays the same."""
    item = job.items[position]
    return {
        "label": None if job.label(item) == NO_LABEL else job.label(item),
        "label_name": None if item.label is None else job.dataset.classes[item.label],
        "group": item.group,
        "position": position,
        "dataset_fingerprint": job.dataset.fingerprint,
        "dataset_size": len(job.dataset.items),
    }


def _record(job: Job) -> dict[str, Any]:
    metrics = {metric.name: metric.options for metric in job.metrics}
    resolved = {"method": {"name": job.method.name, **job.method.all_options}, "metric": metrics}
    dataset = {"fingerprint": job.dataset.fingerprint, "size": len(job.dataset.items)}
    return {
        "run": job.run,
        "config": asdict(job.config) | resolved,
        "dataset": dataset,
        "notes": job.notes,
        "model": {"weights": job.model.fingerprint, "training": job.model.training},
        "environment": environment(job.device),
    }


class _Work:
    """The samples in flight, from their files to their rows."""

    def __init__(self, job: Job, store: Store, record: str) -> None:
        self.job, self.store, self.record = job, store, record
        self.rows: dict[int, Row] = {}  # begun, by position
        self.bar = progress(job.method.title, bar_format=BAR, smoothing=0)
        self.explained = 0.0
        self.setting = Setting(job.config.seed, job.normalisation, job.pool, progress=self._advance)

    def _advance(self, explanations: float) -> None:
        self.explained += explanations
        self.bar.update(min(explanations, (self.bar.total or 0) - self.bar.n))

    def finish(self, scoring: list[int], explaining: list[int]) -> None:
        again = sum(metric.explanations for metric in self.job.metrics)
        count, done = len(scoring) + len(explaining), 0
        self.bar.total = len(explaining) + count * (again or 0.1)
        with self.bar:
            stream = itertools.chain(self._recall(scoring), self._explain(explaining))
            for batch, found in regroup(stream, self.job.batch_size()):
                before = self.explained
                powered = found.replace(
                    attribution=raised(found.attribution, self.job.method.power)
                )
                self._score(Case(batch, powered, self.job.net, self.job.method))
                done += len(batch)
                self.bar.set_postfix_str(f"{done} of {count} rows stored", refresh=False)
                self._advance(max(len(batch) * (again or 0.1) - self.explained + before, 0))

    def _batches(self, positions: list[int]) -> Iterator[Batch]:
        """Decode samples a batch at a time. One that cannot be read gets a failed row."""
        job, waiting = self.job, iter(positions)
        while chunk := list(itertools.islice(waiting, job.batch_size())):
            samples, failed = {}, []
            for position in chunk:
                row, item = self._begin(position), job.items[position]
                try:
                    content = item.read()
                    key = job.key(item, content)
                    samples[position] = job.model.encoder(content)
                except (DcapmError, OSError) as error:
                    failed.append(row | {"status": "failed", "reason": f"{item.id}: {error}"})
                else:
                    notes = [row["note"], samples[position].note]
                    self.rows[position] = row | {"attribution": key, "note": _joined(notes)}
            if failed:
                self.store.save_rows(job.run, failed)
            if not samples:
                continue
            items = [job.items[position] for position in samples]
            inputs, mask, special, _ = stack(list(samples.values()))
            labels = [job.label(item) for item in items]
            batch = make_batch(
                job.net, inputs, self.setting, None, job.reference, labels, mask, special
            )
            for position, answer in zip(samples, batch.target.tolist(), strict=True):
                self.rows[position]["predicted"] = answer
            if job.target_rule != "predicted":
                batch.target = batch.target.new_tensor([job.target(item) for item in items])
            yield batch.replace(index=list(samples))

    def _recall(self, positions: list[int]) -> Explained:
        """Stored maps."""
        for sample in (s for batch in self._batches(positions) for s in batch.split(1)):
            row, device = self.rows[sample.index[0]], str(self.job.device)
            found, row["seconds"] = self.store.attribution(row["attribution"], device)
            yield sample, found

    def _explain(self, positions: list[int]) -> Explained:
        """New maps, each stored as it ends. A sample's time is its share of the passes so far."""
        net = self.job.net
        seconds = passes = 0.0
        clock, count = time.perf_counter(), net.passes
        for batch, found in self.job.method.stream(net, self._batches(positions)):
            elapsed = time.perf_counter() - clock
            seconds, passes = seconds + elapsed, passes + net.passes - count
            for place, position in enumerate(batch.index):
                row, one = self.rows[position], found[place : place + 1]
                own = (int(one.steps) + 2) * seconds / max(passes, 1)
                row["seconds"] = own if self.job.method.streams else elapsed / len(batch)
                if not one.failed:
                    self.store.save_attribution(row["attribution"], one, row["seconds"])
            yield batch, found
            clock, count = time.perf_counter(), net.passes

    def _score(self, case: Case) -> None:
        job, found = self.job, case.maps
        rows = [self.rows.pop(position) for position in case.batch.index]
        stored = [self.store.scores(row["attribution"]) for row in rows]
        status = found.status
        if any(metric.needs for metric in job.metrics):
            case = self._with_filler(case)
        for metric in job.metrics:
            keys = [self._score_key(metric, row) for row in rows]
            lacking = [place for place, key in enumerate(keys) if key not in stored[place]]
            if lacking:
                for place, score in zip(lacking, metric.score(case[lacking]), strict=True):
                    stored[place][keys[place]] = score
                kept = (place for place in lacking if status[place] != "failed")
                self.store.add_scores(
                    (rows[place]["attribution"], keys[place], stored[place][keys[place]])
                    for place in kept
                )
            for row, scores, key in zip(rows, stored, keys, strict=True):
                row["scores"][metric.name] = scores[key] | _settings(metric)
        for place, row in enumerate(rows):
            target, end = int(case.batch.target[place]), found.score_end[place]
            row |= {
                "target": target,
                "target_name": job.model.classes[target],
                "status": status[place],
                "steps": int(found.steps[place]),
                "stop_reason": found.stop_reason[place],
                "score_start": float(found.score_start[place]),
                "score_end": None if end.isnan() else float(end),
                "note": _joined([found.note[place], row["note"]]),
            }
            if status[place] == "failed":
                row |= {"reason": f"{row['sample_id']}: {NOT_FINITE}", "attribution": None}
        self.store.save_rows(job.run, rows)

    def _with_filler(self, case: Case) -> Case:
        encoder, items = self.job.model.encoder, self.job.items
        sources = [source for position in case.batch.index if (source := items[position].planted)]
        as_features = encoder.features if isinstance(encoder, PictureEncoder) else torch.as_tensor
        mask = torch.stack([as_features(source.mask()) for source in sources])
        others = stack([encoder(source.draw(filling=1)) for source in sources]).inputs
        filler, redrawn = planted(case.batch, mask, others)
        return case.replace(filler=filler, redrawn=redrawn)

    def _score_key(self, metric: Metric, row: Row) -> str:
        settings = [metric.revision, metric.options, self.job.method.power, row["label"]]
        return f"{metric.name}-{digest(settings)[:16]}"

    def _begin(self, position: int) -> Row:
        """What is known of a sample's row before its file is read."""
        job, config, item = self.job, self.job.config, self.job.items[position]
        return {
            "dataset": config.dataset["name"],
            "model": config.model["name"],
            "method": job.method.name,
            "sample_id": item.id,
            **_facts(job, position),
            "note": _joined(job.notes),
            "options": json.dumps(job.method.all_options),
            "scores": {},
            "run": job.run,
            "record": self.record,
            "weights": job.model.fingerprint,
            "scale": config.scale,
            "precision": config.precision,
            "device": job.device.type,
            "reference": config.reference,
            "target_rule": str(job.target_rule),
            "seed": config.seed,
            "revision": job.method.revision,
            "part": job.dataset.part(position, item, config.seed),
        }


def _joined(notes: list[str]) -> str:
    return "; ".join(note.rstrip(".") for note in notes if note)
