"""Numbers that no row holds: JSON, with any arrays beside it in a zip file, which has checksums."""

import io
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from dcapm.files import write
from dcapm.store import Store


def save_measured(store: Store, path: Path, record: dict[str, Any]) -> None:
    """The record's `values` are arrays, DataFrames (without their index) or what JSON holds."""
    values = record["values"]
    if arrays := {key: value for key, value in values.items() if isinstance(value, np.ndarray)}:
        np.savez_compressed(packed := io.BytesIO(), allow_pickle=False, **arrays)
        write(path.with_suffix(".npz"), packed.getvalue())
    frames = {k: v.to_dict("list") for k, v in values.items() if isinstance(v, pd.DataFrame)}
    plain = {key: value for key, value in values.items() if key not in arrays | frames}
    # Last, as it marks the measure as taken.
    store.write_json(path, record | {"arrays": bool(arrays), "frames": frames, "values": plain})


def read_measured(store: Store, path: Path) -> dict[str, Any] | None:
    def parse(file: BinaryIO) -> tuple[int, dict[str, Any]]:
        return 1, dict(np.load(file, allow_pickle=False))

    if not (record := store.read_json(path, "sources", "values")):
        return None
    if (arrays := store.read(path.with_suffix(".npz"), parse) if record["arrays"] else {}) is None:
        return None
    frames = {name: pd.DataFrame(data) for name, data in record["frames"].items()}
    return record | {"values": record["values"] | frames | arrays}
