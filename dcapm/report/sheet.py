"""A run's first samples beside their maps: a sheet of photos, a page of texts or charts."""

from contextlib import suppress
from pathlib import Path

from PIL import Image
from torch import Tensor

from dcapm.data.pictures import SKIP_MARKER
from dcapm.features import KINDS
from dcapm.files import write
from dcapm.hashing import digest
from dcapm.report.parts import Shown, readable, state
from dcapm.report.tokens import token_page
from dcapm.run.job import Job
from dcapm.run.provenance import environment
from dcapm.scores import Row
from dcapm.store.maps import load_attribution

MOST = {"picture": 16, "signal": 8, "volume": 4, "text": 50, "table": 8, "points": 2000}


def save_sheet(job: Job, rows: list[Row]) -> Path | None:
    config = job.config
    layout = "points" if config.dataset.get("source") == "toy" else job.kind
    mapped = [row for row in rows if row["status"] != "failed"]
    rows, overall = mapped[: MOST[layout]], OVERALL.get(layout)
    if not rows:
        return None
    title, path = title_of(job), place_of(job, "sheets", ".png")
    drawn_from = (title, job.notes, mapped if overall else rows)
    write(path.with_name(SKIP_MARKER), b"")
    shown = (shown_of(job, row) for row in rows)
    if KINDS[job.kind].padded:  # texts read better on a page
        write(path := path.with_suffix(".html"), token_page(title, list(shown), *job.notes))
    elif _source(path) != (source := digest(environment(job.device), *drawn_from)):
        # Imported here, so that a finished run does not wait for matplotlib.
        from matplotlib.figure import Figure

        from dcapm.report import plots

        first = job.items[rows[0]["position"]]
        objects = "annotated objects" if first.objects else ""
        outlined = "the real photo, among filler" if first.planted else objects
        panels = [*shown, overall(job, mapped)] if overall else list(shown)
        figure = plots.draw(Figure(), layout, panels, title, *job.notes, outlined=outlined)
        write(path, plots.png(figure, {"Source": source}))
    return path


def title_of(job: Job) -> str:
    return f"{job.method.title} on {job.config.dataset['name']} with {job.config.model['name']}"


def place_of(job: Job, folder: str, suffix: str = "") -> Path:
    """Where this run, or this shard of it, keeps something in a folder of the outputs."""
    config = job.config
    name = job.run + (f"-shard{config.shard}" if config.shards > 1 else "")
    return Path(config.output_dir).expanduser() / folder / (name + suffix)


def _source(path: Path) -> str | None:
    """The hash of what a sheet was drawn from, if it is there and whole."""
    with suppress(OSError, SyntaxError), Image.open(path) as sheet:
        sheet.verify()
        return sheet.info.get("Source")
    return None


def _map(job: Job, row: Row) -> Tensor:
    return load_attribution(row | {"power": job.method.power}, job.config.output_dir)


def shown_of(job: Job, row: Row) -> Shown:
    item, encoder = job.items[row["position"]], job.model.encoder
    sample = encoder(item.read())
    attribution = _map(job, row)
    label = row["label_name"] if row["label"] is None else job.answers[row["label"]]
    remarks = (
        state(row["status"], job.method.streams, row["steps"], row["stop_reason"]),
        sample.note,
    )
    return Shown(
        row["sample_id"],
        row["target_name"]
        + ("" if job.against is None else f" against {job.model.classes[job.against]}"),
        " · ".join(filter(None, remarks)),
        attribution if sample.attention_mask is None else attribution[sample.attention_mask],
        sample.inputs,
        encoder.normalisation,
        readable(encoder.tokens(sample)),
        row["group"] or label,
        ~item.planted.mask() if item.planted else item.objects() if item.objects else None,
        job.method.signed,
    )


def _importance(job: Job, rows: list[Row]) -> Shown:
    first = shown_of(job, rows[0])
    mean = sum((_map(job, row).abs() for row in rows[1:]), first.attribution.double().abs()) / len(
        rows
    )
    name = f"Importance: mean absolute attribution over {len(rows)} rows"
    return first._replace(
        name=name, target="", state="", label=None, attribution=mean, signed=False
    )


OVERALL = {"table": _importance}  # the layouts that end with a panel on all rows
