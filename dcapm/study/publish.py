"""Add a store's results to the published ones, and write docs/results.md from them."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dcapm.errors import DcapmError
from dcapm.files import write
from dcapm.report.document import claims_markdown
from dcapm.report.formats import markdown_text
from dcapm.report.parts import Plot
from dcapm.scores import Row
from dcapm.store import Store
from dcapm.store.measured import read_measured, save_measured
from dcapm.store.rows import as_rows, as_table, merged, write_table
from dcapm.study.artefacts import Artefact
from dcapm.study.report import Report, build
from dcapm.study.stored import Stored

MOST_BYTES = 8_000_000  # with the figures in docs/, under 10 MB
DIGITS = 7


def publish(own: Stored, published: Stored, chosen: Sequence[Artefact]) -> int:
    """Join the current rows and public measures that artefacts ask for. Gives the new size.

    `own` may hold a single run. Curves, map keys and paths stay behind.
    """
    scales = ("quick", "paper")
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
    rows, target = _current(published, wanted), published.folder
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


def write_docs(report: Report, docs: Path) -> None:
    made = [entry for entry in report.entries if entry.content]
    shutil.rmtree(docs / "results", ignore_errors=True)
    for entry in (entry for entry in made if isinstance(entry.content, Plot)):
        write(docs / "results" / f"{entry.name}.png", entry.png)
    absent = [entry.heading for entry in report.entries if not entry.content]
    blocks = [
        "# Results",
        "Generated from the published rows by `make publish`; do not edit. "
        "[Tables and figures](tables.md) says how to compute your own.",
        *map(markdown_text, report.notes()),
        claims_markdown(report.groups).rstrip(),
        *(entry.markdown("results/").rstrip() for entry in made),
        *_absent(absent),
    ]
    write(docs / "results.md", ("\n\n".join(blocks) + "\n").encode())


def _absent(titles: Sequence[str]) -> list[str]:
    why = "These show a dataset's content, or have not been run. `make tables` makes them."
    listed = "\n".join(f"- {markdown_text(title)}" for title in titles)
    return ["## Not shown here", why, listed] if titles else []
