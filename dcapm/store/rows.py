"""One row per run and sample, in parquet files that share a schema."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dcapm.errors import DcapmError
from dcapm.files import locked, write
from dcapm.scores import Row
from dcapm.store import FORMAT, Store

if TYPE_CHECKING:
    import pandas as pd

# Fixed for this format. Any other metric is in `scores` alone.
HEADLINES = (
    *("diffid", "insertion", "deletion", "non_sensitivity", "dummy_consistency"),
    *("dummy_consistency_kept", "entropy", "road", "randomisation", "completeness"),
    *("filler_auc", "filler_shift"),
)
NESTED = ("options", "scores")  # JSON in a file
ORDER = ("run", "position")
_TEXT, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()
SCHEMA = pa.schema(
    {
        **dict.fromkeys(("dataset", "model", "method", "sample_id"), _TEXT),
        **dict.fromkeys(("label", "predicted", "target"), _WHOLE),
        **dict.fromkeys(("status", "reason"), _TEXT),
        "steps": _WHOLE,
        "stop_reason": _TEXT,
        **dict.fromkeys(("score_start", "score_end", "gap", "seconds", *HEADLINES), _REAL),
        **dict.fromkeys((*NESTED, "label_name", "target_name", "group", "note"), _TEXT),
        **dict.fromkeys(("run", "part", "record", "attribution", "procedure", "content"), _TEXT),
        **dict.fromkeys(("weights", "dataset_fingerprint"), _TEXT),
        **dict.fromkeys(("scale", "precision", "device", "reference", "target_rule"), _TEXT),
        **dict.fromkeys(("seed", "revision", "dataset_size", "position", "format"), _WHOLE),
    }
)
COLUMNS = [name for name in SCHEMA.names if name not in HEADLINES]  # which `scores` repeats


def row_files(store: Store) -> dict[str, list[Path]]:
    """By run. A file that is not named after one, and may hold many, is under ""."""
    files = defaultdict(list)
    for path in sorted(store.folder.glob("rows/[!.]*.parquet"), key=str):
        files[path.stem.rpartition("-")[0]].append(path)
    return dict(files)


def read_table(
    store: Store,
    files: Iterable[Path],
    columns: Collection[str] = SCHEMA.names,
    runs: Collection[str] | None = None,
) -> pa.Table:
    """Only these columns are read from the disk, and only the row groups with any of `runs`."""
    filters = None if runs is None else pc.field("run").isin(pa.array(runs, _TEXT))

    def read(path: Path) -> pa.Table | None:
        def parse(file: BinaryIO) -> tuple[int, pa.Table]:
            if "format" not in (names := pq.read_schema(file).names):
                raise DcapmError(f"{path} does not hold dcapm's rows. Move it out of that folder.")
            table = pq.read_table(
                file,
                columns=[name for name in names if name in (*columns, "format")],
                filters=filters,
                use_threads=False,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            return pc.max(table["format"]).as_py() or FORMAT, table

        return store.read(path, parse)

    tables = [table for table in map(read, files) if table is not None]
    # Earlier formats lack some columns.
    empty = SCHEMA.empty_table().select(list(columns))
    return pa.concat_tables([empty, *tables], promote_options="default")


def as_rows(table: pa.Table) -> list[Row]:
    rows = table.select(COLUMNS).to_pylist()
    return [row | {name: json.loads(row[name]) for name in NESTED} for row in rows]


def as_frame(table: pa.Table) -> "pd.DataFrame":
    import pandas as pd

    frame = table.select(COLUMNS).to_pandas(types_mapper={_WHOLE: pd.Int64Dtype()}.get)
    return frame.assign(**{name: list(map(json.loads, frame[name])) for name in NESTED})


def as_table(rows: Iterable[Row]) -> pa.Table:
    def flat(row: Row) -> Row:
        main = {n: row["scores"][n]["values"][n] for n in HEADLINES if n in row["scores"]}
        return row | main | {name: json.dumps(row[name]) for name in NESTED} | {"format": FORMAT}

    return pa.Table.from_pylist(list(map(flat, rows)), SCHEMA)


def write_table(path: Path, table: pa.Table, level: int = 1) -> None:
    sink, table = pa.BufferOutputStream(), table.sort_by([(n, "ascending") for n in ORDER])
    pq.write_table(
        table, sink, compression="zstd", compression_level=level, write_page_checksum=True
    )
    write(path, sink.getvalue().to_pybytes(), durable=True)


def read_rows(store: Store, run: str) -> dict[str, Row]:
    """One run's, by sample id."""
    table = read_table(store, sorted(store.folder.glob(f"rows/{run}-*.parquet")))
    return {row["sample_id"]: row for row in as_rows(table)}


def same_scores(old: Row, new: Row) -> bool:
    """A row that keeps its map and its label keeps its scores too."""
    return all(old[name] == new.get(name) for name in ("attribution", "label"))


def merged(old: Row | None, new: Row) -> Row:
    kept = old["scores"] if old and same_scores(old, new) else {}
    return new | {"scores": kept | new["scores"]}


def save_rows(
    store: Store, run: str, rows: Iterable[Row], merge: Callable[[Row | None, Row], Row] = merged
) -> None:
    parts: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        parts[row["part"]].append(row)
    with locked(store.lock):
        for part, changes in parts.items():
            old = read_table(store, [path := store.folder / "rows" / f"{run}-{part}.parquet"])
            changed = pc.is_in(old["sample_id"], pa.array(row["sample_id"] for row in changes))
            by_id = {row["sample_id"]: row for row in as_rows(old.filter(changed))}
            for row in changes:
                by_id[row["sample_id"]] = merge(by_id.get(row["sample_id"]), row)
            write_table(
                path, pa.concat_tables([old.filter(pc.invert(changed)), as_table(by_id.values())])
            )
