"""Samples to rows: explain what has no map, score what has no score, and store as it goes."""

import contextlib
import itertools
import json
import math
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, NamedTuple

import torch

from dcapm.batch import NO_LABEL, Batch, Explained, Maps, Setting, regroup
from dcapm.errors import DcapmError, out_of_memory
from dcapm.hashing import digest
from dcapm.inputs import make_batch, planted
from dcapm.job import Job
from dcapm.methods import raised
from dcapm.metrics import Case, Metric
from dcapm.models.encoders import Encoded, PictureEncoder, stack
from dcapm.progress import progress
from dcapm.provenance import environment
from dcapm.store import Row, Store
from dcapm.writer import Writer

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
    if stale := list(_stale(job, stored)):
        store.drop_rows(job.run, stale)
    pending = _pending(job, store, stored)
    reused = len(job.items) - len(pending)
    while pending:
        enough_memory = _attempt(job, store, record, pending)
        stored = store.rows(job.run)
        if enough_memory:
            break
        if job.batch_size() == 1:
            raise DcapmError(
                "Memory ran out, even for one sample at a time. All that had finished is stored: "
                "free some, or choose a smaller model or pool_size, and repeat the command."
            )
        job.net.batch_size = job.batch_size() // 2
        print(f"Memory ran out: going on with batch_size={job.batch_size()}.", file=sys.stderr)
        pending = _pending(job, store, stored)
    return Outcome([stored[item.id] for item in job.items.values()], reused, record)


def _attempt(job: Job, store: Store, record: str, pending: list[int]) -> bool:
    """False if memory ran out. Returning lets go of all that the attempt held."""
    try:
        with torch.no_grad(), Writer(store, job.run) as writer:
            _Work(job, writer, record).finish(pending)
    except (MemoryError, RuntimeError) as error:
        if not out_of_memory(error):
            raise
        return False
    return True


def _pending(job: Job, store: Store, stored: dict[str, Row]) -> list[int]:
    """The positions of the samples that lack a current row. Texts of like length are neighbours."""

    def done(position: int) -> bool:
        item = job.items[position]
        try:
            key = job.key(item, item.read())
        except (DcapmError, OSError):
            return False  # it fails again later, and gets its row
        return store.has_attribution(key) and _complete(job, position, stored[item.id], key)

    def length(position: int) -> int:
        with contextlib.suppress(DcapmError, OSError):
            return len(job.items[position].read())
        return 0

    known = [position for position, item in job.items.items() if item.id in stored]
    finished = set(itertools.compress(known, job.reading(done, known)))
    pending = [position for position in job.items if position not in finished]
    return sorted(pending, key=length) if job.kind == "text" else pending


def _complete(job: Job, position: int, row: Row, key: str) -> bool:
    """Whether a stored row is what this job would write."""
    if row["attribution"] != key:
        return False
    facts = _facts(job, position) | {"target_name": job.model.classes[row["target"]]}
    scores = json.loads(row["scores"])
    return all(row[name] == value for name, value in facts.items()) and all(
        _settings(metric).items() <= scores.get(metric.name, {}).items() for metric in job.metrics
    )


def _stale(job: Job, stored: dict[str, Row]) -> Iterator[Row]:
    """Rows that changed data has outdated, among those that this job will not write again."""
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


class _Read(NamedTuple):
    """A sample as the network takes it, or an error, or neither if its map is stored."""

    position: int
    key: str = ""
    encoded: Encoded | None = None
    error: str = ""


class _Work:
    """The samples in flight, from their files to their rows."""

    def __init__(self, job: Job, writer: Writer, record: str) -> None:
        self.job, self.writer, self.store, self.record = job, writer, writer.store, record
        self.rows: dict[int, Row] = {}  # begun, by position
        self.mapped: list[int] = []  # the samples whose maps turn out to be stored
        self.bar = progress(job.method.title, bar_format=BAR, smoothing=0)
        self.explained = 0.0
        self.setting = Setting(job.config.seed, job.normalisation, job.pool, progress=self._advance)

    def _advance(self, explanations: float) -> None:
        self.explained += explanations
        self.bar.update(min(explanations, (self.bar.total or 0) - self.bar.n))

    def finish(self, pending: list[int]) -> None:
        job, done = self.job, 0
        again = sum(metric.explanations for metric in job.metrics) or 0.1
        self.bar.total = len(pending) * (1 + again)
        with self.bar:
            stream = itertools.chain(self._explain(pending), self._recall())
            for batch, found in regroup(stream, job.batch_size()):
                before = self.explained
                powered = found.replace(attribution=raised(found.attribution, job.method.power))
                self._score(Case(batch, powered, job.net, job.method))
                done += len(batch)
                self.bar.set_postfix_str(f"{done} of {len(pending)} scored", refresh=False)
                self._advance(max(len(batch) * again - self.explained + before, 0))

    def _read(self, position: int, unless_mapped: bool) -> _Read:
        job, item = self.job, self.job.items[position]
        try:
            content = item.read()
            key = job.key(item, content)
            if unless_mapped and self.store.has_attribution(key):
                return _Read(position)
            return _Read(position, key, job.model.encoder(content))
        except (DcapmError, OSError) as error:
            return _Read(position, error=f"{item.id}: {error}")

    def _samples(self, positions: list[int], unless_mapped: bool) -> Iterator[tuple[int, Encoded]]:
        """Decoded samples, with their rows begun. One that cannot be read gets a failed row."""
        reads = self.job.reading(partial(self._read, unless_mapped=unless_mapped), positions)
        for position, key, encoded, error in reads:
            if error:
                self.writer.rows([self._begin(position) | {"status": "failed", "reason": error}])
            elif encoded is None:
                self.mapped.append(position)
                self.bar.total = (self.bar.total or 0) - 1
            else:
                row = self._begin(position)
                note = _joined([row["note"], encoded.note])
                self.rows[position] = row | {"attribution": key, "note": note}
                yield position, encoded

    def _batches(self, positions: list[int], unless_mapped: bool = False) -> Iterator[Batch]:
        job, waiting = self.job, self._samples(positions, unless_mapped)
        while samples := dict(itertools.islice(waiting, job.batch_size())):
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

    def _recall(self) -> Explained:
        """Stored maps."""
        for batch in self._batches(self.mapped):
            rows, parts = [self.rows[position] for position in batch.index], []
            for row in rows:
                found, row["seconds"] = self.store.attribution(row["attribution"])
                parts.append(found)
            yield batch, Maps.join(parts).to(self.job.device)

    def _explain(self, positions: list[int]) -> Explained:
        """New maps, each stored as it ends. A sample's time is its share of the passes so far."""
        net, method = self.job.net, self.job.method
        seconds = passes = 0.0
        clock, count = time.perf_counter(), net.passes
        for batch, found in method.stream(net, self._batches(positions, unless_mapped=True)):
            steps = found.steps.tolist()  # waits for the device, as the clock must
            elapsed = time.perf_counter() - clock
            seconds, passes = seconds + elapsed, passes + net.passes - count
            rows = [self.rows[position] for position in batch.index]
            for row, taken in zip(rows, steps, strict=True):
                own = (taken + 2) * seconds / max(passes, 1)
                row["seconds"] = own if method.streams else elapsed / len(batch)
            self.writer.maps([r["attribution"] for r in rows], found, [r["seconds"] for r in rows])
            yield batch, found
            clock, count = time.perf_counter(), net.passes

    def _score(self, case: Case) -> None:
        job, found = self.job, case.maps
        rows = [self.rows.pop(position) for position in case.batch.index]
        stored = [self.store.scores(row["attribution"]) if job.metrics else {} for row in rows]
        status = found.status
        if any(metric.needs for metric in job.metrics):
            case = self._with_filler(case)
        for metric in job.metrics:
            keys = [self._score_key(metric, row) for row in rows]
            lacking = [place for place, key in enumerate(keys) if key not in stored[place]]
            if lacking:
                new = metric.score(case if len(lacking) == len(case) else case[lacking])
                for place, score in zip(lacking, new, strict=True):
                    stored[place][keys[place]] = score
                self.writer.scores(
                    (rows[place]["attribution"], keys[place], stored[place][keys[place]])
                    for place in lacking
                    if status[place] != "failed"
                )
            for row, scores, key in zip(rows, stored, keys, strict=True):
                row["scores"][metric.name] = scores[key] | _settings(metric)
        numbers = (case.batch.target, found.steps, found.score_start, found.score_end)
        for place, values in enumerate(zip(*(each.tolist() for each in numbers), strict=True)):
            row, (target, steps, start, end) = rows[place], values
            row |= {
                "target": target,
                "target_name": job.model.classes[target],
                "status": status[place],
                "steps": steps,
                "stop_reason": found.stop_reason[place],
                "score_start": start,
                "score_end": None if math.isnan(end) else end,
                "note": _joined([found.note[place], row["note"]]),
            }
            if status[place] == "failed":
                row |= {"reason": f"{row['sample_id']}: {NOT_FINITE}", "attribution": None}
        self.writer.rows(rows)

    def _with_filler(self, case: Case) -> Case:
        encoder, items = self.job.model.encoder, self.job.items
        sources = [source for position in case.batch.index if (source := items[position].planted)]
        as_features = encoder.features if isinstance(encoder, PictureEncoder) else torch.as_tensor
        mask = torch.stack([as_features(source.mask()) for source in sources])
        others = self.job.reading(lambda source: encoder(source.draw(filling=1)), sources)
        filler, redrawn = planted(case.batch, mask, stack(list(others)).inputs)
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
