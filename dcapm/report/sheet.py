"""A run's first samples beside their maps: a sheet of photos, a page of texts or charts."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from dcapm.data import Item
from dcapm.data.pictures import SKIP_MARKER
from dcapm.features import Features
from dcapm.files import write
from dcapm.hashing import digest
from dcapm.job import Job
from dcapm.models.encoders import Encoded
from dcapm.provenance import environment
from dcapm.report.tokens import token_page
from dcapm.store import Row, load_attribution

MOST = {"picture": 16, "text": 50, "table": 8, "points": 2000}


class Shown(NamedTuple):
    row: Row
    item: Item
    encoded: Encoded
    attribution: Tensor
    importance: Tensor  # per feature


def save_sheet(job: Job, rows: list[Row]) -> Path | None:
    config = job.config
    layout = "points" if config.dataset.get("source") == "toy" else job.kind
    rows = [row for row in rows if row["status"] != "failed"][: MOST[layout]]
    if not rows:
        return None
    title = f"{job.method.title} on {config.dataset['name']} with {config.model['name']}"
    name = job.run + (f"-shard{config.shard}" if config.shards > 1 else "")
    suffix = "html" if layout == "text" else "png"
    path = Path(config.output_dir).expanduser() / "sheets" / f"{name}.{suffix}"
    write(path.with_name(SKIP_MARKER), b"")
    if layout == "text":
        write(path, _page(job, title, [_shown(job, row) for row in rows]).encode())
        return path
    source = digest(environment(job.device)["code"], title, job.notes, rows)
    if _source(path) != source:
        write(path, _figure(job, layout, title, [_shown(job, row) for row in rows], source))
    return path


def _source(path: Path) -> str | None:
    """The hash of what a sheet was drawn from, if it is there and whole."""
    with suppress(OSError, SyntaxError), Image.open(path) as sheet:
        sheet.verify()
        return sheet.info.get("Source")
    return None


def _shown(job: Job, row: Row) -> Shown:
    item = job.items[row["position"]]
    attribution = load_attribution(row | {"power": job.method.power}, job.config.output_dir)
    importance = Features(job.kind, attribution.shape).magnitude(attribution[None])[0]
    return Shown(row, item, job.model.encoder(item.read()), attribution, importance)


def _page(job: Job, title: str, shown: list[Shown]) -> str:
    tokenizer: Any = getattr(job.model.encoder, "tokenizer")  # noqa: B009
    texts = [
        (row, tokenizer.convert_ids_to_tokens(ids[real].tolist()), importance[real].tolist())
        for row, _, (ids, real, *_), _, importance in shown
    ]
    return token_page(title, job.notes, texts)


def _figure(job: Job, layout: str, title: str, shown: list[Shown], source: str) -> bytes:
    # Imported here, so that a finished run does not wait for matplotlib.
    from matplotlib.figure import Figure

    from dcapm.report import plots

    def photo(sample: Shown) -> plots.Photo:
        row, item, picture = sample.row, sample.item, job.normalisation.undo(sample.encoded.inputs)
        label = row["group"] or row["label_name"]
        if row["label"] is not None and not row["group"]:
            label = job.model.classes[row["label"]]
        steps = f"{row['steps']} steps, {row['stop_reason']}" if job.method.streams else ""
        state = "empty map" if row["status"] == "empty" else steps
        return plots.Photo(
            picture,
            sample.importance.view(picture.shape[1:]),
            f"{_end(row['sample_id'])}\n{plots.class_title('label', label)}",
            f"{plots.class_title('for', row['target_name'])}\n{state}",
            ~item.planted.mask() if item.planted else item.objects() if item.objects else None,
        )

    figure, first = Figure(), shown[0].item
    with plots.titled(figure, title, *job.notes):
        if layout == "picture":
            objects = "annotated objects" if first.objects else ""
            outlined = "the real photo, among filler" if first.planted else objects
            plots.photos(figure, [photo(sample) for sample in shown], outlined)
        else:
            values = torch.stack([sample.attribution for sample in shown])
            if layout == "points":
                plots.points(figure, torch.stack([s.encoded.inputs for s in shown]), values)
            else:
                names = [f"{s.row['sample_id']}, for: {s.row['target_name']}" for s in shown]
                plots.bars(figure, names, values, first.planted and first.planted.mask())
    return plots.png(figure, {"Source": source})


def _end(text: str) -> str:
    return text if len(text) <= 30 else "…" + text[-29:]
