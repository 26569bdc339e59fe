"""A job through the pipeline and into the store: only what is missing is computed."""

import contextlib
import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from dcapm.batch import NO_LABEL, Batch, Explained, Maps
from dcapm.errors import DcapmError, out_of_memory
from dcapm.hashing import digest
from dcapm.metrics import Case, Metric
from dcapm.models.encoders import Encoded, stack
from dcapm.pipeline import Memory, scored, settings_of
from dcapm.progress import progress
from dcapm.run.behaviour import own_code
from dcapm.run.format1 import upgrade
from dcapm.run.job import Job
from dcapm.run.provenance import environment
from dcapm.run.survey import UNREADABLE, survey
from dcapm.scores import Row, Score
from dcapm.store import Store
from dcapm.store.maps import Shelf
from dcapm.store.rows import read_rows, same_scores, save_rows
from dcapm.store.samples import Samples, pool_of
from dcapm.store.writer import Writer

NOT_FINITE = "the model's logit or the map is NaN or infinite"
BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}, about {remaining} to go{postfix}"


@dataclass
class Outcome:
    rows: list[Row]  # of the samples asked for, in order
    reused: int  # how many were complete already
    record: str


def run(job: Job) -> Outcome:
    store = Store.at(job.config.output_dir, repairs=True)
    contents = survey(job, store, upgrade(job, store))
    own_pool = job.method.needs_pool and not job.dataset.training
    pool = pool_of(contents, vars(job.config)) if own_pool else None
    record = register(job, store, pool=pool, explained=job.config.samples)
    store.tidy(job.identity.procedure)
    shelf = Shelf(store, job.identity.procedure)
    stored, pending = _pending(job, shelf, record, contents)
    reused = len(job.items) - len(pending)
    while pending and not _attempt(job, shelf, record, stored, pending):
        if job.batch_size() == 1:
            raise DcapmError(
                "Memory ran out, even for one sample at a time. All that had finished is stored: "
                "free some, or choose a smaller model or pool_size, and repeat the command."
            )
        job.net.batch_size = job.batch_size() // 2
        print(f"Memory ran out: going on with batch_size={job.batch_size()}.", file=sys.stderr)
        stored, pending = _pending(job, shelf, record, contents)
    stored = stored if reused == len(job.items) else read_rows(store, job.run)
    return Outcome([stored[item.id] for item in job.items.values()], reused, record)


def register(job: Job, store: Store, **more: Any) -> str:
    """Store the job's record, which makes it the last word on its data, network and code."""
    dataset = {"fingerprint": job.dataset.fingerprint, "size": len(job.dataset.items)}
    dataset |= {"source": job.source, "shuffled": job.dataset.shuffled}
    if job.dataset.header:
        dataset["columns"] = [column.name for column in job.dataset.header]
    record = {
        "run": job.run,
        "config": job.spec.resolved(),
        "dataset": dataset,
        "notes": job.notes,
        "model": {"weights": job.weights, "training": job.model.training},
        "labels": dict(zip(job.dataset.classes, job.labels, strict=True)),
        "code": own_code(job.spec),
        "revisions": {metric.name: metric.revision for metric in job.spec.metrics},
        "environment": environment(job.device),
    }
    return store.save_record(record | more)


def _attempt(
    job: Job, shelf: Shelf, record: str, stored: dict[str, Row], pending: list[int]
) -> bool:
    """False if memory ran out. Returning lets go of all that the attempt held."""
    try:
        with torch.no_grad(), Writer(shelf, job.run, job.config.keep_maps) as writer:
            _Work(job, writer, record, stored).finish(pending)
    except (MemoryError, RuntimeError) as error:
        if not out_of_memory(error):
            raise
        return False
    return True


def _pending(
    job: Job, shelf: Shelf, record: str, contents: Samples
) -> tuple[dict[str, Row], list[int]]:
    """The stored rows, and the positions of those that need the network to be this job's.

    Rows that differ only in their `_facts`, as all do when a photo is added, are renewed here.
    """
    store, renewed, unmapped = shelf.store, [], []
    stored, older = read_rows(store, job.run), Shelf(store, None)
    alike = {name for name, each in store.records().items() if each["notes"] == job.notes}

    def done(position: int) -> bool:
        if not (row := stored.get(job.items[position].id)) or not row["attribution"]:
            return False
        facts = _facts(job, position) | {"target_name": job.model.classes[row["target"]]}
        if (row["content"], row["label"]) != (contents[row["sample_id"]][1], facts["label"]):
            return False
        scored = all(_score_in(row, metric) for metric in job.spec.metrics)
        # Where the row says that it is, since that is where `load_attribution` looks.
        place = shelf if row["procedure"] else older
        if (job.config.keep_maps or not scored) and not place.read_map(row["attribution"]):
            unmapped.append(position)
            return False
        if scored and not facts.items() <= row.items() and row["record"] in alike:
            row |= facts | {"record": record}
            renewed.append(row)
        return scored and facts.items() <= row.items()

    def length(position: int) -> int:
        with contextlib.suppress(DcapmError, OSError):
            return job.model.encoder.length(job.items[position].read)
        return 0

    finished = set(itertools.compress(job.items, job.reading(done, job.items)))
    if renewed:
        save_rows(store, job.run, renewed)
    if unmapped:
        print(f"{len(unmapped)} rows have no stored map, so it is computed again.", file=sys.stderr)
    return stored, sorted((p for p in job.items if p not in finished), key=length)


def _score_in(row: Row, metric: Metric) -> Score | None:
    """If it was computed as this metric would."""
    score = row["scores"].get(metric.name, {})
    return score if settings_of(metric).items() <= score.items() else None


def _facts(job: Job, position: int) -> Row:
    """The columns that can change while a sample's map stays the same."""
    item = job.items[position]
    return {
        "label": None if job.label(item) == NO_LABEL else job.label(item),
        "label_name": job.label_name(item),
        "group": item.group,
        "position": position,
        "dataset_fingerprint": job.dataset.fingerprint,
        "dataset_size": len(job.dataset.items),
    }


class _Work(Memory):
    """The samples in flight, from their files to their rows."""

    def __init__(self, job: Job, writer: Writer, record: str, stored: dict[str, Row]) -> None:
        self.job, self.writer, self.shelf, self.record = job, writer, writer.shelf, record
        self.stored = stored  # the run's rows so far, by sample id
        self.rows: dict[int, Row] = {}  # begun, by position
        self.scores: dict[int, dict[str, Score]] = {}  # those that are stored for their maps
        self.mapped: list[int] = []  # the samples whose maps turn out to be stored
        self.bar = progress(job.method.title, bar_format=BAR, smoothing=0)
        self.explained = 0.0
        self.setting = job.setting(progress=self._advance)

    def _advance(self, explanations: float) -> None:
        self.explained += explanations
        self.bar.update(min(explanations, (self.bar.total or 0) - self.bar.n))

    def finish(self, pending: list[int]) -> None:
        job, metrics, done = self.job, self.job.spec.metrics, 0
        again = sum(metric.explanations for metric in metrics) or 0.1
        self.bar.total = len(pending) * (1 + again)
        both = itertools.chain(self._explain(pending), self._recall())
        stream = ((batch, job.method.finished(found, job.net)) for batch, found in both)
        with self.bar:
            for rows in scored(job.net, job.method, metrics, stream, job.batch_size(), self):
                self.writer.rows([self._ended(position, row) for position, row in rows.items()])
                done += len(rows)
                self.bar.set_postfix_str(f"{done} of {len(pending)} scored", refresh=False)
                self._advance(max(done * (1 + again) - len(self.mapped) - self.explained, 0))

    def recall(self, metric: Metric, case: Case) -> list[Score | None]:
        for position in set(case.batch.index) - self.scores.keys():
            self.scores[position] = self.shelf.read_scores(self.rows[position]["attribution"])
        return [self._known(metric, position) for position in case.batch.index]

    def _known(self, metric: Metric, position: int) -> Score | None:
        """From the map's scores, or else from the sample's row, which is all without maps."""
        row = self.rows[position]
        old = self.stored.get(row["sample_id"])
        found = self.scores[position].get(self._key(metric, position))
        return found or (_score_in(old, metric) if old and same_scores(old, row) else None)

    def keep(self, metric: Metric, case: Case, scores: list[Score]) -> None:
        self.writer.scores(
            (self.rows[position]["attribution"], self._key(metric, position), score)
            for position, score, status in zip(
                case.batch.index, scores, case.maps.status, strict=True
            )
            if status != "failed"
        )

    def _key(self, metric: Metric, position: int) -> str:
        return self.job.identity.score_key(metric, self.rows[position]["label"])

    def _read(self, position: int, unless_mapped: bool) -> tuple[Row, Encoded | None]:
        """A sample's row, begun, and its tensors unless it has failed or its map is stored."""
        job, item, row = self.job, self.job.items[position], self._begin(position)
        try:
            row["content"] = digest(content := item.read())
            key = job.identity.map_key(content, job.target(item))
            if unless_mapped and self.shelf.read_map(key):
                return row, None
            encoded = job.model.encoder(content)
            return row | {"attribution": key, "note": _joined(row["note"], encoded.note)}, encoded
        except (DcapmError, OSError) as error:
            return row | {"status": "failed", "reason": f"{item.id}: {error}"}, None

    def _samples(self, positions: list[int], unless_mapped: bool) -> Iterator[tuple[int, Encoded]]:
        reads = self.job.reading(partial(self._read, unless_mapped=unless_mapped), positions)
        for row, encoded in reads:
            if encoded:
                self.rows[row["position"]] = row
                yield row["position"], encoded
            elif "reason" in row:
                self.writer.rows([row])
            else:
                self.mapped.append(row["position"])
                self.bar.total = (self.bar.total or 0) - 1

    def _batches(self, positions: list[int], unless_mapped: bool = False) -> Iterator[Batch]:
        job, waiting = self.job, self._samples(positions, unless_mapped)
        while samples := dict(itertools.islice(waiting, job.batch_size())):
            items = [job.items[position] for position in samples]
            batch = job.batch(items, None, stack(list(samples.values())), self.setting)
            for position, answer in zip(samples, job.predicted(batch), strict=True):
                self.rows[position]["predicted"] = answer
            if job.target_rule != "predicted":
                batch.target = batch.target.new_tensor([job.target(item) for item in items])
            yield batch.replace(index=list(samples))

    def _recall(self) -> Explained:
        """Stored maps."""
        for batch in self._batches(self.mapped):
            parts = []
            for row in (self.rows[position] for position in batch.index):
                if not (found := self.shelf.read_map(row["attribution"])):
                    raise DcapmError(f"{row['sample_id']} changed during the run. Repeat it.")
                parts.append(found[0])
                row["seconds"] = found[1]
            yield batch, Maps.join(parts).to(self.job.device)

    def _explain(self, positions: list[int]) -> Explained:
        """New maps, each stored as it ends. A sample's time is its share of the passes so far."""
        net, method = self.job.net, self.job.method
        seconds = passes = 0.0
        clock, count = self.job.clock(), net.passes
        for batch, found in method.stream(net, self._batches(positions, unless_mapped=True)):
            steps = found.steps.tolist()  # waits for the device, as the clock must
            elapsed = self.job.clock() - clock
            seconds, passes = seconds + elapsed, passes + net.passes - count
            rows = [self.rows[position] for position in batch.index]
            for row, taken in zip(rows, steps, strict=True):
                own = (taken + 2) * seconds / max(passes, 1)
                row["seconds"] = own if method.streams else elapsed / len(batch)
            self.writer.maps([r["attribution"] for r in rows], found, [r["seconds"] for r in rows])
            yield batch, found
            clock, count = self.job.clock(), net.passes

    def _begin(self, position: int) -> Row:
        """What is known of a sample's row before its file is read."""
        job, config, item = self.job, self.job.config, self.job.items[position]
        return {
            **{group: getattr(config, group)["name"] for group in ("dataset", "model", "method")},
            **{name: getattr(config, name) for name in ("scale", "precision", "reference", "seed")},
            **_facts(job, position),
            "sample_id": item.id,
            "content": UNREADABLE,
            "note": _joined(*job.notes),
            "options": job.method.all_options,
            "scores": {},
            "run": job.run,
            "record": self.record,
            "procedure": self.shelf.procedure,
            "weights": job.weights,
            "device": job.device.type,
            "target_rule": str(job.target_rule),
            "revision": job.method.revision,
            "part": job.dataset.part(position, item, config.seed),
        }

    def _ended(self, position: int, found: Row) -> Row:
        self.scores.pop(position, None)
        row = self.rows.pop(position)
        row |= found | {"note": _joined(found["note"], row["note"])}
        row["target_name"] = self.job.model.classes[row["target"]]
        failure = {"reason": f"{row['sample_id']}: {NOT_FINITE}", "attribution": None}
        return row | failure if row["status"] == "failed" else row


def _joined(*notes: str) -> str:
    return "; ".join(note.rstrip(".") for note in notes if note)
