"""Add a store's results to the published ones, and write docs/results.md from them."""

import io
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from dcapm.errors import DcapmError
from dcapm.files import write
from dcapm.report.document import Document, Entry, markdown
from dcapm.report.formats import markdown_text
from dcapm.report.parts import Plot
from dcapm.scores import Row
from dcapm.store import Store
from dcapm.store.measured import read_measured, save_measured
from dcapm.store.rows import as_rows, as_table, merged, write_table
from dcapm.study.artefacts import THOROUGH, Artefact
from dcapm.study.claims import Verdict
from dcapm.study.edition import EDITION, edition
from dcapm.study.report import Report, build
from dcapm.study.stored import Stored

MOST_BYTES = 8_000_000  # with the figures in docs/, under 10 MB
DIGITS = 7
RESULTS, STAND_INS = "results", "stand-ins"
GENERATED = (
    "Generated from the published rows by `make publish`; do not edit. "
    "[Tables and figures](tables.md) says how to compute your own."
)


def publish(own: Stored, published: Stored, chosen: Sequence[Artefact]) -> int:
    """Join the current rows and public measures that artefacts ask for. Gives the new size.

    `own` may hold a single run. Curves, map keys and paths stay behind.
    """
    scales = ("quick", *THOROUGH)
    runs = [run for artefact in chosen for scale in scales for run in artefact.runs(scale)]
    wanted = {run.set(precision=each).signature for run in runs for each in ("fp32", "mixed")}
    rows = _current(published, wanted)
    rows |= {key: merged(rows.get(key), row) for key, row in _current(own, wanted).items()}
    for record in published.records.values():
        record["time"] = 0  # so that other weights of yours replace theirs
    names = {run for run, _ in rows}
    published.add(
        {k: r for k, r in own.records.items() if r["run"] in names}, as_table(rows.values())
    )
    for stem, paths in own.measured.items():
        published.measured[stem][:0] = paths
    reports = [build(published, chosen, scale) for scale in scales]
    if errors := [error for report in reports for error in report.errors]:
        raise DcapmError(f"Only a report without errors can be published: {errors[0]}")
    rows, target, stamp = _current(published, wanted), published.folder, edition()
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as work:
        new = Store(Path(work, "new"))
        write_table(new.folder / "rows/rows.parquet", as_table(rows.values()), level=15)
        for key in {row["record"] for row in rows.values()} & published.records.keys():
            new.write_json(new.folder / "runs" / f"{key}.json", _public(published.records[key]))
        read = (pair for report in reports for each in report.read for pair in each.files.items())
        for path, measure in dict(read).items():
            if not measure.private and (found := read_measured(new, path)):
                name = f"{measure.stem}-{path.stem.rpartition('-')[2]}.json"
                save_measured(new, new.folder / "measured" / name, found)
        write(new.folder / EDITION, f"{stamp}\n".encode())
        size = sum(path.stat().st_size for path in new.folder.glob("*/*"))
        if size > MOST_BYTES:
            raise DcapmError(f"That would be {size:,} bytes, and the limit is {MOST_BYTES:,}.")
        shutil.rmtree(target, ignore_errors=True)
        new.folder.rename(target)
    return size


def _current(stored: Stored, wanted: set[str]) -> dict[tuple[str, str], Row]:
    return {
        (name, row["sample_id"]): _compact(row)
        for name in stored.names
        if stored.last(name).get("signature") in wanted
        for row in as_rows(stored.table(name))
        if row["sample_id"] in stored.current(name).index
    }


def _compact(row: Row) -> Row:
    for score in row["scores"].values():
        values = score["values"].items()
        score["values"] = {name: _short(v) for name, v in values if not isinstance(v, list)}
    dropped = dict.fromkeys(("attribution", "procedure", "reason"))
    return {name: _short(value) for name, value in row.items()} | dropped


def _short(value: Any) -> Any:
    return float(f"{value:.{DIGITS}g}") if isinstance(value, float) else value


def _public(record: dict[str, Any]) -> dict[str, Any]:
    config = record["config"] | {"data_dir": None, "output_dir": "outputs"}
    if Path(config["model"].get("checkpoint") or "").is_absolute():
        config["model"] = config["model"] | {"checkpoint": Path(config["model"]["checkpoint"]).name}
    training = {k: v for k, v in record["model"]["training"].items() if k != "checkpoint"}
    kept = {key: record[key] for key in ("run", "dataset", "notes", "environment")} | {"time": 0}
    return kept | {"config": config, "model": record["model"] | {"training": training}}


def beyond(report: Report, stand_ins: Report) -> Report:
    """What the report on stand-in networks has, and the other has not, or has in part."""
    sizes = {entry.name: _size(entry) for entry in report.entries}
    judged = {claim.text for claim in report.claims if claim.verdict != Verdict.NOT_RUN}
    claims = [claim for claim in stand_ins.claims if claim.verdict != Verdict.NOT_RUN]
    return replace(
        stand_ins,
        entries=[entry for entry in stand_ins.entries if _size(entry) > sizes[entry.name]],
        claims=[claim for claim in claims if claim.text not in judged],
    )


def _size(entry: Entry) -> int:
    """How many means it gives."""
    if not entry.content:
        return -1
    data = entry.content.data
    return 0 if data is None or "row" not in data else len(data)


def write_docs(report: Report, stand_ins: Report, cover: Document, docs: Path) -> None:
    """What only the `stand_ins` have gets a page of its own."""
    for name in (RESULTS, STAND_INS):
        shutil.rmtree(docs / name, ignore_errors=True)
        (docs / f"{name}.md").unlink(missing_ok=True)
    rest, lead = beyond(report, stand_ins), ""
    if rest.entries or rest.claims:
        other = rest.document(Document("Results on stand-in networks", origin=cover.origin))
        beside = f"These are what [the results]({RESULTS}.md) lack on the paper's own networks."
        _write_page(replace(other, findings=(), method=()), docs / STAND_INS, beside, [])
        lead = f"Most of what is not run here has been run [on smaller networks]({STAND_INS}.md)."
    tail = _absent([entry.heading for entry in report.entries if not entry.content])
    _write_page(report.document(cover), docs / RESULTS, lead, tail)


def _write_page(document: Document, folder: Path, lead: str, tail: list[str]) -> None:
    """Beside the `folder` of its pictures."""
    made = [entry for entry in document.entries if entry.content]
    for entry in (*made, *filter(None, [document.figure])):
        if isinstance(entry.content, Plot):
            # With a palette, a panel of maps takes a third of the space.
            picture = Image.open(io.BytesIO(entry.png)).convert("RGB").quantize(256)
            picture.save(file := io.BytesIO(), "PNG", optimize=True)
            write(folder / f"{entry.name}.png", file.getvalue())
    title, rest = markdown(replace(document, entries=made), f"{folder.name}/").split("\n\n", 1)
    blocks = [title, f"{GENERATED} {lead}".strip(), rest.rstrip(), *tail]
    write(folder.with_suffix(".md"), ("\n\n".join(blocks) + "\n").encode())


def _absent(titles: Sequence[str]) -> list[str]:
    why = "These show a dataset's content, or have not been run. `make tables` makes them."
    listed = "\n".join(f"- {markdown_text(title)}" for title in titles)
    return ["## Not shown here", why, listed] if titles else []
