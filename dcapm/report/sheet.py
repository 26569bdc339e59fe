"""A run's first samples beside their maps: a sheet of photos, a page of texts or charts."""

from contextlib import suppress
from pathlib import Path

from PIL import Image

from dcapm.data.pictures import SKIP_MARKER
from dcapm.features import KINDS
from dcapm.files import write
from dcapm.hashing import digest
from dcapm.report.parts import Shown, state
from dcapm.report.tokens import PAGE, token_list
from dcapm.run.job import Job
from dcapm.run.provenance import environment
from dcapm.scores import Row
from dcapm.store.maps import load_attribution

MOST = {"picture": 16, "text": 50, "table": 8, "points": 2000}


def save_sheet(job: Job, rows: list[Row]) -> Path | None:
    config = job.config
    layout = "points" if config.dataset.get("source") == "toy" else job.kind
    rows = [row for row in rows if row["status"] != "failed"][: MOST[layout]]
    if not rows:
        return None
    title = f"{job.method.title} on {config.dataset['name']} with {config.model['name']}"
    name = job.run + (f"-shard{config.shard}" if config.shards > 1 else "")
    path = Path(config.output_dir).expanduser() / "sheets" / f"{name}.png"
    write(path.with_name(SKIP_MARKER), b"")
    shown = (_shown(job, row) for row in rows)
    if KINDS[job.kind].padded:  # texts read better on a page
        page = PAGE.format(title, token_list(title, list(shown), *job.notes))
        write(path := path.with_suffix(".html"), page.encode())
    elif _source(path) != (source := digest(environment(job.device), title, job.notes, rows)):
        # Imported here, so that a finished run does not wait for matplotlib.
        from matplotlib.figure import Figure

        from dcapm.report import plots

        first = job.items[rows[0]["position"]]
        objects = "annotated objects" if first.objects else ""
        outlined = "the real photo, among filler" if first.planted else objects
        figure = plots.draw(Figure(), layout, list(shown), title, *job.notes, outlined=outlined)
        write(path, plots.png(figure, {"Source": source}))
    return path


def _source(path: Path) -> str | None:
    """The hash of what a sheet was drawn from, if it is there and whole."""
    with suppress(OSError, SyntaxError), Image.open(path) as sheet:
        sheet.verify()
        return sheet.info.get("Source")
    return None


def _shown(job: Job, row: Row) -> Shown:
    item, encoder = job.items[row["position"]], job.model.encoder
    sample = encoder(item.read())
    attribution = load_attribution(row | {"power": job.method.power}, job.config.output_dir)
    label = row["label_name"] if row["label"] is None else job.model.classes[row["label"]]
    remarks = (
        state(row["status"], job.method.streams, row["steps"], row["stop_reason"]),
        sample.note,
    )
    return Shown(
        row["sample_id"],
        row["target_name"],
        " · ".join(filter(None, remarks)),
        attribution if sample.attention_mask is None else attribution[sample.attention_mask],
        sample.inputs,
        encoder.normalisation,
        encoder.tokens(sample),
        row["group"] or label,
        ~item.planted.mask() if item.planted else item.objects() if item.objects else None,
    )
