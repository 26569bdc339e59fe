"""ImageNet-1k: wnid folders, Kaggle's layout, a flat folder, or the hub's parquet files.

A photo's id is `<wnid>/<its original name>` in all of them, so one seed picks the same photos.
"""

import json
import re
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dcapm.data import Dataset, Item
from dcapm.data._imagenet_labels import class_numbers, listed_wnids
from dcapm.data._sources import hub_files
from dcapm.data.pictures import find_pictures
from dcapm.errors import DcapmError, cause

KIND = "picture"
HUB = "ILSVRC/imagenet-1k"
HOMES = ("imagenet", "imagenet-1k", "imagenet-object-localization-challenge")
KAGGLE = "ILSVRC/Data/CLS-LOC/val"
VAL = ("val", KAGGLE, "validation", "ILSVRC2012_img_val")
# The hub appends the wnid to a photo's name. A training photo's name also begins with it.
APPENDED = re.compile(r"_n\d{8}(?=\.\w+$)")
Photo = tuple[str, str, Callable[[], bytes]]  # its wnid, its name and its reader


def load(root: Path) -> Dataset:
    homes = [root / name for name in HOMES]
    for home, val in [*((h, h / name) for h in homes for name in VAL), (root, root / KAGGLE)]:
        if val.is_dir() and (paths := find_pictures(val)):
            train = val.with_name("train")
            training = partial(_training, train, home) if train.is_dir() else None
            return _dataset(_files(paths, val, home), training)
    for home in homes:
        if files := _parquet_files(home, "val"):
            rest = _parquet_files(home, "train")
            return _dataset(_parquet(files), partial(_parquet, rest) if rest else None)
    expected = f"{homes[0]}/val/<wnid>/*.JPEG"
    if homes[0].is_dir():
        raise DcapmError(
            f"Expected {expected}, a flat val/ with its label file, Kaggle's {KAGGLE} or the "
            "hub's validation-*.parquet, but found none. Get it from https://image-net.org."
        )
    expected += " (on the hub: accept the terms, then `hf auth login`)"
    items = _parquet(hub_files(HUB, "data/validation-*.parquet", expected))
    # Training pictures serve only as references, so one file of the 150 GB is enough.
    return _dataset(items, lambda: _parquet(hub_files(HUB, "data/train-00000-*.parquet", expected)))


def _dataset(items: list[Item], training: Callable[[], list[Item]] | None) -> Dataset:
    # A subset's folders would give the wrong numbers, so the classes come from the full list.
    return Dataset(items, list(class_numbers()), training)


def _items(photos: Iterable[Photo]) -> list[Item]:
    return [Item(f"{wnid}/{name}", read, class_numbers()[wnid]) for wnid, name, read in photos]


def _as_in_folders(photos: Iterable[Photo]) -> list[Item]:
    readers = {(wnid, APPENDED.sub("", name)): read for wnid, name, read in photos}
    return _items((*key, readers[key]) for key in sorted(readers))


def _wnid_in(name: str) -> str | None:
    return next((w for w in re.findall(r"n\d{8}", name) if w in class_numbers()), None)


def _training(split: Path, home: Path) -> list[Item]:
    if not (paths := find_pictures(split)):
        raise DcapmError(f"Expected {split}/<wnid>/*.JPEG, but found nothing.")
    return _files(paths, split, home)


def _files(paths: list[Path], split: Path, home: Path) -> list[Item]:
    if all(path.parent.name in class_numbers() for path in paths):
        return _items((path.parent.name, path.name, path.read_bytes) for path in paths)
    known = {path: _wnid_in(f"{path.parent.name}/{path.name}") for path in paths}
    strays = [path for path in paths if not known[path]]
    listed = listed_wnids(strays, [split, split.parent, home]) if strays else {}
    return _as_in_folders((known[p] or listed[p.stem], p.name, p.read_bytes) for p in paths)


def _parquet_files(home: Path, split: str) -> list[Path]:
    found = (sorted(home.glob(f"{folder}/{split}*.parquet")) for folder in (".", "data", "*"))
    return next(filter(None, found), [])


def _parquet(files: list[Path]) -> list[Item]:
    """Reads the names and labels alone, and copies no picture to a cache."""

    @lru_cache(2)
    def pictures(file: Path, group: int) -> Any:
        with pq.ParquetFile(file) as table:
            return table.read_row_group(group, ["image.bytes"]).flatten()[0]

    def read(file: Path, group: int, row: int) -> bytes:
        return pictures(file, group)[row].as_py() or b""

    photos: list[Photo] = []
    for file in files:
        try:
            for group, row, name, wnid in _rows(file):
                photos.append((wnid, name, partial(read, file, group, row)))
        except (pa.ArrowException, KeyError, ValueError) as error:
            raise DcapmError(
                f"{file} is not a file of {HUB}, with the columns image and label "
                f"({cause(error)}). Download it again."
            ) from error
    return _as_in_folders(photos)


def _rows(file: Path) -> Iterable[tuple[int, int, str, str]]:
    """Each row's group, its place in that, and its photo's name and wnid."""
    with pq.ParquetFile(file) as table:
        about = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        names = about.get("info", {}).get("features", {}).get("label", {}).get("names")
        # A cut such as ImageNet-100 numbers its classes anew.
        wnids = dict(enumerate(class_numbers())) if not names or len(names) == 1000 else {}
        for group in range(table.num_row_groups):
            cells = table.read_row_group(group, ["image.path", "label"]).flatten().to_pydict()
            for row, path in enumerate(cells["image.path"]):
                name = Path(path).name if path else f"{file.stem}-{group}-{row}"
                if not (wnid := _wnid_in(name) or wnids.get(cells["label"][row])):
                    raise ValueError(f"the label of {name} is not one of the 1,000 classes")
                yield group, row, name, wnid
