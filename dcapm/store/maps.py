"""One sample's map, and all its scores, by the map's key."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load, save
from torch import Tensor

from dcapm.batch import Maps, maps
from dcapm.errors import DcapmError
from dcapm.files import locked, write
from dcapm.store import FORMAT, Store


def _path(store: Store, kind: str, key: str) -> Path:
    return store.folder / kind / key[:2] / f"{key}.{'json' if kind == 'scores' else 'safetensors'}"


def _checksum(arrays: Mapping[str, Any], facts: Mapping[str, str]) -> str:
    parts = [arrays[name] for name in sorted(arrays)]
    if facts["format"] != "1":  # which covered the values alone
        parts.append(json.dumps([sorted(facts.items()), [part.shape for part in parts]]).encode())
    return " ".join(f"{zlib.crc32(part):x}" for part in parts)


def save_map(store: Store, key: str, found: Maps, seconds: float) -> None:
    """Before any power."""
    # As arrays: torch would start a pool of its own in the writing thread.
    arrays = {n: v.numpy(force=True) for n, v in vars(found).items() if isinstance(v, Tensor)}
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    facts = {"stop_reason": found.stop_reason[0], "note": found.note[0]}
    facts |= {"format": str(FORMAT), "seconds": repr(seconds)}
    data = save(arrays, facts | {"crc32": _checksum(arrays, facts)})
    write(_path(store, "attributions", key), data)


def read_map(store: Store, key: str) -> tuple[Maps, float] | None:
    """With the seconds that it took."""

    def parse(data: bytes) -> tuple[int, tuple[Maps, float]]:
        arrays = load(data)
        facts = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
        checksum = facts.pop("crc32", None)  # the first maps of format 1 have none
        if (checksum or facts["format"] != "1") and checksum != _checksum(arrays, facts):
            raise ValueError("its checksum does not match")
        tensors: dict[str, Any] = {name: torch.from_numpy(a) for name, a in arrays.items()}
        found = maps(**tensors, stop_reason=[facts["stop_reason"]], note=[facts["note"]])
        return int(facts["format"]), (found, float(facts["seconds"]))

    return store.read(_path(store, "attributions", key), parse)


def read_scores(store: Store, key: str) -> dict[str, Any]:
    """By a hash of each one's settings."""
    return dict((store.read_json(_path(store, "scores", key), "scores") or {}).get("scores", {}))


def add_scores(store: Store, scores: Mapping[str, dict[str, Any]]) -> None:
    """By a map's key, its new scores under their own keys."""
    with locked(store.lock):
        for key, new in scores.items():
            store.write_json(_path(store, "scores", key), {"scores": read_scores(store, key) | new})


def load_attribution(row: Mapping[str, Any], output_dir: str | Path = "outputs") -> Tensor:
    """The map behind a row of `load_results`. A text's is padded with zeros to the limit."""
    if row["status"] == "failed":
        raise DcapmError(f"{row['sample_id']} has no map: {row['reason']}.")
    key = row["attribution"] if isinstance(row["attribution"], str) else "none"
    if not (found := read_map(Store.at(output_dir), key)):
        raise DcapmError(f"{output_dir} holds no map of {row['sample_id']}. Repeat its run.")
    return found[0].raised(row["power"]).attribution[0]
