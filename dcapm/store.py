"""Results on disk. docs/results-store.md describes the layout and what the keys hold."""

import json
import sys
import zlib
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from torch import Tensor

from dcapm.batch import Maps, maps
from dcapm.errors import DcapmError, cause
from dcapm.files import locked, write
from dcapm.hashing import digest
from dcapm.methods import raised
from dcapm.metrics import score_columns
from dcapm.options import choices

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1

# Fixed for this format, so that all files share a schema. Any other metric is in `scores` alone.
HEADLINES = (
    *("diffid", "insertion", "deletion", "non_sensitivity", "dummy_consistency"),
    *("dummy_consistency_kept", "entropy", "road", "randomisation", "completeness"),
    *("filler_auc", "filler_shift"),
)
_TEXT, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()
SCHEMA = pa.schema(
    {
        **dict.fromkeys(("dataset", "model", "method", "sample_id"), _TEXT),
        **dict.fromkeys(("label", "predicted", "target"), _WHOLE),
        **dict.fromkeys(("status", "reason"), _TEXT),
        "steps": _WHOLE,
        "stop_reason": _TEXT,
        **dict.fromkeys(("score_start", "score_end", "seconds", *HEADLINES), _REAL),
        **dict.fromkeys(("label_name", "target_name", "group", "note"), _TEXT),
        **dict.fromkeys(("options", "scores"), _TEXT),  # JSON
        **dict.fromkeys(
            ("run", "part", "record", "attribution", "weights", "dataset_fingerprint"), _TEXT
        ),
        **dict.fromkeys(("scale", "precision", "device", "reference", "target_rule"), _TEXT),
        **dict.fromkeys(("seed", "revision", "dataset_size", "position", "format"), _WHOLE),
    }
)
Row = dict[str, Any]


class Store:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self._damaged: set[Path] = set()

    def _report(self, path: Path, what: str) -> None:
        if path not in self._damaged:
            self._damaged.add(path)
            print(f"{path} is damaged, so {what} computed again.", file=sys.stderr)

    def _path(self, kind: str, key: str, suffix: str) -> Path:
        return self.folder / f"{kind}/{key[:2]}/{key}.{suffix}"

    def save_record(self, record: Mapping[str, Any]) -> str:
        name = digest(record)[:16]
        text = json.dumps({"format": FORMAT, **record}, indent=1)
        write(self.folder / "runs" / f"{name}.json", text.encode())
        return name

    def has_attribution(self, key: str) -> bool:
        """Reads the header, which gives away a file that was cut short."""
        path = self._path("attributions", key, "safetensors")
        try:
            with safe_open(path, "numpy"):
                return True
        except SafetensorError:
            self._report(path, "its map is")
        except FileNotFoundError:
            pass
        return False

    def save_attribution(self, key: str, found: Maps, seconds: float) -> None:
        """One sample's map, before any power."""
        # As arrays: torch would start a pool of its own in the writing thread.
        arrays = {n: v.numpy(force=True) for n, v in vars(found).items() if isinstance(v, Tensor)}
        arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        facts = {"stop_reason": found.stop_reason[0], "note": found.note[0]}
        facts |= {"format": str(FORMAT), "seconds": repr(seconds), "crc32": _checksum(arrays)}
        write(self._path("attributions", key, "safetensors"), save(arrays, facts))

    def attribution(self, key: str) -> tuple[Maps, float]:
        """One sample's map, and the seconds that it took."""
        path = self._path("attributions", key, "safetensors")
        try:
            with safe_open(path, "numpy") as file:
                facts = file.metadata()
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if "crc32" in facts and facts["crc32"] != _checksum(arrays):
                raise ValueError("its checksum does not match")
        except (SafetensorError, FileNotFoundError, ValueError) as error:
            raise DcapmError(
                f"{path} is missing or damaged ({cause(error)}). Delete it and repeat its run."
            ) from None
        _check_format(int(facts["format"]), path)
        tensors: dict[str, Any] = {name: torch.from_numpy(a) for name, a in arrays.items()}
        found = maps(**tensors, stop_reason=[facts["stop_reason"]], note=[facts["note"]])
        return found, float(facts["seconds"])

    def scores(self, key: str) -> dict[str, Any]:
        """All scores of one attribution, by a hash of each one's settings."""
        path = self._path("scores", key, "json")
        try:
            stored = json.loads(path.read_bytes())
            version, scores = int(stored["format"]), dict(stored["scores"])
        except FileNotFoundError:
            return {}
        except (ValueError, KeyError, TypeError):
            self._report(path, "its scores are")
            return {}
        _check_format(version, path)
        return scores

    def add_scores(self, scores: Mapping[str, dict[str, Any]]) -> None:
        """By an attribution's key, its new scores under their own keys."""
        with locked(self.folder / ".lock"):
            for key, new in scores.items():
                stored = {"format": FORMAT, "scores": self.scores(key) | new}
                write(self._path("scores", key, "json"), json.dumps(stored).encode())

    def rows(self, run: str) -> dict[str, Row]:
        """One run's rows, by sample id."""
        files = sorted((self.folder / "rows").glob(f"{run}-*.parquet"))
        return {row["sample_id"]: row for file in files for row in _read(file).to_pylist()}

    def save_rows(self, run: str, rows: list[Row]) -> None:
        """Add or replace rows. A row that keeps its attribution keeps its other metrics too."""
        self._edit_rows(run, rows, _merged)

    def drop_rows(self, run: str, rows: list[Row]) -> None:
        self._edit_rows(run, rows, lambda old, new: None)

    def _edit_rows(
        self, run: str, rows: list[Row], edit: Callable[[Row | None, Row], Row | None]
    ) -> None:
        parts: dict[str, list[Row]] = {}
        for row in rows:
            parts.setdefault(row["part"], []).append(row)
        with locked(self.folder / ".lock"):
            for part, changes in parts.items():
                path = self.folder / "rows" / f"{run}-{part}.parquet"
                old = _read(path) if path.exists() else SCHEMA.empty_table()
                changed = pc.is_in(old["sample_id"], pa.array(r["sample_id"] for r in changes))
                by_id: dict[str, Any] = {r["sample_id"]: r for r in old.filter(changed).to_pylist()}
                for row in changes:
                    by_id[row["sample_id"]] = edit(by_id.get(row["sample_id"]), row)
                new = pa.Table.from_pylist([row for row in by_id.values() if row], SCHEMA)
                table = pa.concat_tables([old.filter(pc.invert(changed)), new])
                sink = pa.BufferOutputStream()
                pq.write_table(
                    table.sort_by("position"), sink, compression="zstd", write_page_checksum=True
                )
                write(path, sink.getvalue().to_pybytes(), durable=True)


def _checksum(arrays: Mapping[str, Any]) -> str:
    return " ".join(f"{zlib.crc32(arrays[name]):x}" for name in sorted(arrays))


def _merged(old: Row | None, new: Row) -> Row:
    same = old and all(old[name] == new.get(name) for name in ("attribution", "label"))
    scores = (json.loads(old["scores"]) if old and same else {}) | new["scores"]
    headlines = {name: scores[name]["values"][name] for name in HEADLINES if name in scores}
    return new | headlines | {"scores": json.dumps(scores), "format": FORMAT}


def _read(path: Path) -> pa.Table:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            table = file.read(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise DcapmError(
            f"{path} is damaged ({cause(error)}). Delete it and repeat its run, which rebuilds the "
            "rows from the stored maps and scores."
        ) from None
    if "format" not in table.column_names:
        raise DcapmError(f"{path} does not hold dcapm's rows. Move it out of that folder.")
    _check_format(max(table["format"].to_pylist(), default=FORMAT), path)
    return table


def _check_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise DcapmError(f"{path} has format {version}, which needs a newer dcapm.")


def _revision(group: str, name: str) -> int | None:
    known = name in choices(group.removesuffix("s"))
    return import_module(f"dcapm.{group}.{name}").REVISION if known else None


def as_frame(table: pa.Table, outdated_scores: bool = True) -> "pd.DataFrame":
    """Stored rows with their options and scores spread into columns."""
    import pandas as pd

    frame = table.to_pandas(types_mapper={_WHOLE: pd.Int64Dtype()}.get)
    extras, current = [], cache(_revision)
    for method, revision, options, text in frame[
        ["method", "revision", "options", "scores"]
    ].values:
        scores = json.loads(text)
        valid = {n: each for n, each in scores.items() if each["revision"] == current("metrics", n)}
        scores = scores if outdated_scores else valid
        settings = {f"{m}.{k}": v for m, each in scores.items() for k, v in each["options"].items()}
        outdated = revision != current("methods", method) or len(valid) < len(scores)
        extras.append(
            score_columns(scores) | json.loads(options) | settings | {"outdated": outdated}
        )
    extra = pd.DataFrame(extras, columns=None if extras else ["missing"])
    frame = frame.drop(columns=["options", "scores", *HEADLINES])
    extra = extra.rename(
        columns={name: f"method.{name}" for name in frame}
    )  # IG's `steps`, for one
    cut = frame.columns.get_loc("label_name")
    return pd.concat([frame.iloc[:, :cut], extra, frame.iloc[:, cut:]], axis=1)


def load_results(output_dir: str | Path = "outputs") -> "pd.DataFrame":
    """Every stored row: one per run and sample, with a column per option and per score."""
    return as_frame(_all_rows(Path(output_dir).expanduser()))


def current_results(folder: Path) -> "pd.DataFrame":
    """As `load_results`, less a changed method's rows and a changed metric's scores."""
    rows = as_frame(_all_rows(folder), outdated_scores=False)
    return rows[~rows["outdated"].astype(bool)] if len(rows) else rows


def _all_rows(folder: Path) -> pa.Table:
    if not folder.is_dir():
        raise DcapmError(f"There is no folder {folder.absolute()}.")
    tables = [_read(path) for path in sorted((folder / "rows").glob("[!.]*.parquet"))]
    table = pa.concat_tables([SCHEMA.empty_table(), *tables])
    return table.sort_by([("run", "ascending"), ("position", "ascending")])


def load_attribution(row: Mapping[str, Any], output_dir: str | Path = "outputs") -> Tensor:
    """The map behind a row of `load_results`. A text's is padded with zeros to the limit."""
    if row["status"] == "failed":
        raise DcapmError(f"{row['sample_id']} has no map: {row['reason']}.")
    found, _ = Store(output_dir).attribution(row["attribution"])
    return raised(found.attribution, row["power"])[0]
