"""Each sample's map, and all its scores, by the map's key."""

import json
import zlib
from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from safetensors.numpy import load, save
from torch import Tensor

from dcapm.batch import Maps, maps
from dcapm.errors import DcapmError
from dcapm.store import FORMAT, Store
from dcapm.store.packs import Packs

Timed = tuple[Maps, float]  # one sample's map, before any power, and the seconds that it took


class Shelf:
    """The maps and scores of one `Identity.procedure`, so that a lookup reads no other's packs.

    Formats 1 and 2 had no procedure, and a file per map. Every shelf finds those too.
    """

    def __init__(self, store: Store, procedure: str | None) -> None:
        self.store, self.procedure = store, procedure

    @cached_property
    def maps(self) -> Packs:
        return self._packs("attributions", ".safetensors")

    @cached_property
    def scores(self) -> Packs:
        return self._packs("scores", ".json")

    def _packs(self, kind: str, suffix: str) -> Packs:
        packs = Packs(self.store, self.store.folder / kind / (self.procedure or "none"), suffix)
        packs.refresh()
        return packs

    def _single(self, packs: Packs, key: str) -> Path:
        return packs.folder.with_name(key[:2]) / (key + packs.suffix)

    def save_maps(self, found: Mapping[str, Timed]) -> None:
        """By key."""
        self.maps.add({key: _encoded(*each) for key, each in found.items()})

    def read_map(self, key: str) -> Timed | None:
        if packed := self.maps.read(key):
            return _decoded(packed[0])[1]
        return self.store.read(self._single(self.maps, key), _decoded_file)

    def add_scores(self, scores: Mapping[str, dict[str, Any]]) -> None:
        """By a map's key, its new scores under their own keys."""
        self.scores.add({key: json.dumps(new).encode() for key, new in scores.items()})

    def read_scores(self, key: str) -> dict[str, Any]:
        """By a hash of each one's settings."""
        single = self.store.read_json(self._single(self.scores, key), "scores") or {"scores": {}}
        parts = [single["scores"], *map(json.loads, self.scores.read(key))]
        return {name: score for part in parts for name, score in part.items()}


def _encoded(found: Maps, seconds: float) -> bytes:
    # As arrays: torch would start a pool of its own in the writing thread.
    arrays = {n: v.numpy(force=True) for n, v in vars(found).items() if isinstance(v, Tensor)}
    whole = arrays["attribution"]
    # The zeros at the end of a sample's first axis, such as a text's padding, are left out.
    used = np.flatnonzero(whole.reshape(whole.shape[1], -1).any(1)).max(initial=0) + 1
    arrays["attribution"] = whole[:, :used]
    facts = {"stop_reason": found.stop_reason[0], "note": found.note[0], "seconds": repr(seconds)}
    facts |= {"format": str(FORMAT), "length": str(whole.shape[1])}
    return save({name: np.ascontiguousarray(array) for name, array in arrays.items()}, facts)


def _decoded(data: bytes, packed: bool = True) -> tuple[int, Timed]:
    arrays = load(data)
    facts = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
    if packed:
        widths = [(0, 0)] * (kept := arrays["attribution"]).ndim
        widths[1] = 0, int(facts["length"]) - kept.shape[1]
        arrays["attribution"] = np.pad(kept, widths)
    else:
        checksum = facts.pop("crc32", None)  # the first maps of format 1 have none
        if (checksum or facts["format"] != "1") and checksum != _checksum(arrays, facts):
            raise ValueError("its checksum does not match")
    tensors: dict[str, Any] = {name: torch.from_numpy(a) for name, a in arrays.items()}
    found = maps(**tensors, stop_reason=[facts["stop_reason"]], note=[facts["note"]])
    return int(facts["format"]), (found, float(facts["seconds"]))


def _decoded_file(file: BinaryIO) -> tuple[int, Timed]:
    return _decoded(file.read(), packed=False)


def _checksum(arrays: Mapping[str, Any], facts: Mapping[str, str]) -> str:
    parts = [arrays[name] for name in sorted(arrays)]
    if facts["format"] != "1":  # which covered the values alone
        parts.append(json.dumps([sorted(facts.items()), [part.shape for part in parts]]).encode())
    return " ".join(f"{zlib.crc32(part):x}" for part in parts)


_opened = lru_cache(32)(Shelf)  # a loop over rows reads each pack's directory once


def stored_map(row: Mapping[str, Any], output_dir: str | Path) -> Tensor | None:
    """A row's map, with its power, if the store has it."""
    if not isinstance(key := row["attribution"], str):
        return None
    store, procedure = Store(Path(output_dir).expanduser().absolute()), row.get("procedure")
    shelf = _opened(store, procedure if isinstance(procedure, str) else None)
    if not (found := shelf.read_map(key)):
        shelf.maps.refresh()
        found = shelf.read_map(key)
    return found[0].raised(row["power"]).attribution[0] if found else None


def load_attribution(row: Mapping[str, Any], output_dir: str | Path = "outputs") -> Tensor:
    """The map behind a row of `load_results`. A text's is padded with zeros to the limit."""
    if row["status"] == "failed":
        raise DcapmError(f"{row['sample_id']} has no map: {row['reason']}.")
    if (found := stored_map(row, output_dir)) is None:
        raise DcapmError(
            f"{output_dir} holds no map of {row['sample_id']}. Repeat its run, with keep_maps=true."
        )
    return found
