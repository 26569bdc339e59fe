"""Table 10 (D.1): the datasets, the networks and their measured accuracy."""

import io
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, cast

import pandas as pd

from dcapm.data import Item
from dcapm.data.pictures import decode
from dcapm.models.training import predict
from dcapm.report.statistics import estimate, interval
from dcapm.run.job import Job
from dcapm.study.captions import is_subset, network_cell

from . import (
    Cell,
    Finding,
    Measure,
    Missing,
    Results,
    Run,
    Table,
    Verdict,
    all_of,
    attempt,
    claim,
    judge,
    on,
    output,
    title_of,
)

MARGIN = 0.02
CROP, UNCROPPED = 224 / 256, "not cropped"


class Printed(NamedTuple):
    dataset: str
    model: str
    accuracy: float


PAPER = (
    Printed("flowers", "vgg16", 0.9305),
    Printed("oxford_pet", "vgg16", 0.9021),
    Printed("imagenet", "vgg16", 0.7159),
    Printed("imagenet", "inception_v3", 0.6954),
    Printed("imagenet", "resnet18", 0.6976),
    Printed("imdb", "bert", 0.8909),
    Printed("imdb", "bert_large", 0.9464),
    Printed("circles", "mlp", 1.0),
    Printed("twomoons", "mlp", 0.9045),
)


def accuracy(job: Job) -> dict[str, Any]:
    return _tally(job, list(job.items.values()))


def _tally(job: Job, items: list[Item]) -> dict[str, Any]:
    answers = predict(job.model, items, job.device, "accuracy")
    right = sum(job.label(item) == answer for item, answer in zip(items, answers, strict=True))
    return {"right": right, "n": len(items), "classes": len(job.dataset.classes)}


def _centre(item: Item) -> bytes:
    """Once it is scaled to 224 pixels, this is the usual crop of 224 out of 256."""
    photo = decode(cast(bytes, item.read()))
    side = min(photo.size) * CROP
    left, top = ((length - side) / 2 for length in photo.size)
    photo.crop((left, top, left + side, top + side)).save(file := io.BytesIO(), "PPM")
    return file.getvalue()


def cropped_accuracy(job: Job) -> dict[str, Any]:
    """ImageNet's photos come in all shapes. If these have one, they are not the originals."""
    first = islice(job.items.values(), 100)
    if len({decode(cast(bytes, item.read())).size for item in first}) < 2:
        return {}
    cropped = {k: replace(item, read=partial(_centre, item)) for k, item in job.items.items()}
    return _tally(job, list(cropped.values()))


def _run(printed: Printed, scale: str) -> Run:
    run = on(printed.dataset, printed.model, scale, keep=printed.dataset == "imagenet")
    run = run.using("random").set(
        samples={"smoke": 2, "quick": 1000, "published": 1000, "paper": 50_000}[scale]
    )
    # In the file's order, IMDB's first half is all negative.
    return run.set({"dataset.shuffle": True}) if printed.dataset == "imdb" else run


def _measures(printed: Printed, scale: str) -> list[Measure]:
    functions = [accuracy, *[cropped_accuracy] * (printed.dataset == "imagenet")]
    return [Measure(function, [_run(printed, scale)]) for function in functions]


def _found(results: Results, printed: Printed) -> tuple[dict[str, Any], str]:
    """With the crop if that could be measured, and a word on it."""
    plain, *cropped = _measures(printed, results.scale)
    with suppress(Missing):
        if cropped and (found := results.measured(cropped[0])):
            return found, "centre crop"
    return results.measured(plain), UNCROPPED * bool(cropped)


def measures(scale: str) -> list[Measure]:
    return [measure for printed in PAPER for measure in _measures(printed, scale)]


def _answers(found: dict[str, Any]) -> list[float]:
    return [1.0] * found["right"] + [0.0] * (found["n"] - found["right"])


@output("table_10", "Datasets, networks and accuracy")
def layout(results: Results) -> Table:
    rows, data = [], []
    for printed in PAPER:
        run = _run(printed, results.scale)
        start, paper = (
            [Cell(title_of(printed.dataset)), network_cell(run)],
            f"paper {printed.accuracy}",
        )
        try:
            found, how = _found(results, printed)
        except Missing:
            rows.append([*start, *[Cell("")] * 3, Cell("not run", paper)])
            continue
        source, measured = results.sources[-1], estimate(_answers(found))
        sizes = {"classes": found["classes"], "trained_on": source.training.get("examples")}
        sizes["held_out"] = source.dataset_size
        counts = [Cell(f"{size:,}" if size else "") for size in sizes.values()]
        below = "; ".join(filter(None, (f"n={measured.n}", how, paper)))
        rows.append([*start, *counts, Cell(interval(measured), below)])
        facts = {"dataset": printed.dataset, "model": run["model"], **sizes, **measured._asdict()}
        data.append(facts | {"paper": printed.accuracy})
    if not data:
        raise Missing("No accuracy has been measured")
    header = ["Dataset", "Network", "Classes", "Trained here on", "Held out", "Accuracy"]
    caption = (
        "Accuracy on n held-out samples, with 95% bootstrap intervals. It tests the paper's value "
        "only where neither a subset nor a stand-in is named. Its ImageNet values are the usual "
        "ones for a centre crop, which needs the original photos."
    )
    return Table(header, rows, caption, pd.DataFrame(data))


@claim(
    "D.1",
    "The pretrained networks have the printed accuracies.",
    f"On the paper's own network and split: holds if each 95% interval comes within {MARGIN} of "
    "the printed value, and does not otherwise. A subset, a stand-in or ImageNet without "
    "its centre crop decides nothing.",
)
def as_printed(results: Results) -> Finding:
    def check(printed: Printed) -> Finding:
        answers, how = _found(results, printed)
        found = estimate(_answers(answers))
        evidence, source = f"{interval(found)} against {printed.accuracy}.", results.sources[-1]
        if is_subset(source) or source.run.stands_for or how == UNCROPPED:
            return Finding(Verdict.INCONCLUSIVE, evidence)
        near = found.low - MARGIN <= printed.accuracy <= found.high + MARGIN
        return judge(near, not near, evidence)

    pretrained = [printed for printed in PAPER if printed.dataset in ("imagenet", "imdb")]
    return all_of({title_of(printed.model): attempt(check, printed) for printed in pretrained})
