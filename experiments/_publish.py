"""Make a store's results the published ones, and write docs/results.md from them."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dcapm.errors import DcapmError
from dcapm.files import write
from dcapm.report.document import claims_markdown
from dcapm.report.formats import markdown_text
from dcapm.report.parts import Plot
from dcapm.store import SCHEMA, Row, Store

from ._report import Report

MOST_BYTES = 8_000_000  # with the figures in docs/, under 10 MB
DIGITS = 7


def publish(report: Report, target: Path) -> int:
    """Replace `target` by the rows, records and public measures that a report read. Gives its size.

    Curves, times, map keys and paths stay behind.
    """
    if report.scale == "smoke" or report.errors:
        raise DcapmError("Only a report without errors, at scale=quick or paper, can be published.")
    stored = report.stored
    names = sorted({name for results in report.read for name in results.names})
    files = {path for results in report.read for path in results.files}
    store = Store(stored.folder)
    rows = [_compact(row) for name in names for row in store.rows(name).values()]
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as work:
        new = Path(work, "new")
        (new / "rows").mkdir(parents=True)
        table = pa.Table.from_pylist(rows, SCHEMA)
        pq.write_table(table, new / "rows/rows.parquet", compression="zstd", compression_level=15)
        for key, record in stored.records.items():
            if record["run"] in names:
                write(new / "runs" / f"{key}.json", json.dumps(_without_paths(record)).encode())
        for path in (path for path in files if path.parent.name == "measured"):
            for file in path.parent.glob(f"{path.stem}.*"):
                write(new / "measured" / file.name, file.read_bytes())
        size = sum(path.stat().st_size for path in new.glob("*/*"))
        if size > MOST_BYTES:
            raise DcapmError(f"That would be {size:,} bytes, and the limit is {MOST_BYTES:,}.")
        shutil.rmtree(target, ignore_errors=True)
        new.rename(target)
    return size


def _compact(row: Row) -> Row:
    scores = json.loads(row["scores"])
    for score in scores.values():
        values = score["values"].items()
        score["values"] = {name: _short(v) for name, v in values if not isinstance(v, list)}
    dropped = dict.fromkeys(("seconds", "attribution", "reason"))
    return {name: _short(v) for name, v in row.items()} | dropped | {"scores": json.dumps(scores)}


def _short(value: Any) -> Any:
    return float(f"{value:.{DIGITS}g}") if isinstance(value, float) else value


def _without_paths(record: dict[str, Any]) -> dict[str, Any]:
    config = record["config"] | {"data_dir": None, "output_dir": "outputs"}
    if Path(config["model"].get("checkpoint") or "").is_absolute():
        config["model"] = config["model"] | {"checkpoint": Path(config["model"]["checkpoint"]).name}
    training = {k: v for k, v in record["model"]["training"].items() if k != "checkpoint"}
    return record | {"config": config, "model": record["model"] | {"training": training}}


def write_docs(report: Report, docs: Path) -> None:
    made = [entry for entry in report.entries if entry.content]
    shutil.rmtree(docs / "results", ignore_errors=True)
    for entry in (entry for entry in made if isinstance(entry.content, Plot)):
        write(docs / "results" / f"{entry.name}.png", entry.png)
    absent = [entry.title for entry in report.entries if not entry.content]
    blocks = [
        "# Results",
        "Generated from the published rows by `make publish`; do not edit. "
        "[Tables and figures](tables.md) says how to compute your own.",
        *map(markdown_text, report.notes()),
        claims_markdown(report.groups).rstrip(),
        *(entry.markdown("results/").replace(f"{report.origin} ", "").rstrip() for entry in made),
        *_absent(absent),
    ]
    write(docs / "results.md", ("\n\n".join(blocks) + "\n").encode())


def _absent(titles: Sequence[str]) -> list[str]:
    why = "These show a dataset's content, or have not been run. `make tables` makes them."
    listed = "\n".join(f"- {markdown_text(title)}" for title in titles)
    return ["## Not shown here", why, listed] if titles else []
