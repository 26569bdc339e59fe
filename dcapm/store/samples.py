"""A dataset as it was last run: each sample's label and, if it has any rows, its content."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dcapm.files import locked
from dcapm.hashing import digest, seeded
from dcapm.store import Store

# By sample id, in the dataset's order: the label's name, a hash of the content, and a stamp of
# the file that it was read from. Format 2 has no stamps.
Samples = dict[str, list[str | None]]


def _path(store: Store, source: str) -> Path:
    return store.folder / "samples" / f"{digest(source)[:16]}.json"


def read_samples(store: Store, source: str) -> dict[str, Samples]:
    """Those that are `present`, and those that are `gone` but have rows. Empty if never run."""
    found = store.read_json(_path(store, source)) or {}
    return {name: found[name] for name in ("present", "gone") if found}


def save_samples(store: Store, source: str, present: Samples) -> None:
    with locked(store.lock):
        old = read_samples(store, source)
        known = {name: facts for part in old.values() for name, facts in part.items() if facts[1]}
        for name in known.keys() & present.keys():  # another process may have just added it
            if not present[name][1]:
                present[name][1:] = known[name][1:]
        new = {"present": present, "gone": {n: f for n, f in known.items() if n not in present}}
        if new != old:
            store.write_json(_path(store, source), new)


def pool_of(present: Mapping[str, Any], config: Mapping[str, Any]) -> str:
    """A hash of the samples that a run draws references from, for want of a training split."""
    return digest([present[n][1] for n in seeded(present, config["seed"])[: config["pool_size"]]])
