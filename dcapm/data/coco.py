"""COCO 2017 validation photos with their object masks. They have no class labels."""

import contextlib
import io
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dcapm.data import Dataset, Item
from dcapm.data._sources import archive
from dcapm.errors import DcapmError, cause

KIND = "picture"
HAS_REGION = True
URL = "http://images.cocodataset.org"
CHECKSUMS = {
    "zips/val2017.zip": "sha256:4f7e2ccb2866ec5041993c9cf2a952bbed69647b115d0f74da7ce8f4bef82f05",
    "annotations/annotations_trainval2017.zip": (
        "sha256:113a836d90195ee1f884e704da6304dfaaecff1f023f49b6ca93c4aaae470268"
    ),
}


def load(root: Path) -> Dataset:
    from pycocotools.coco import COCO

    folder = root / "coco"
    expected = f"{folder}/val2017/*.jpg with annotations/instances_val2017.json"
    photos, annotations = (
        folder if folder.is_dir() else archive(f"{URL}/{part}", checksum, expected)
        for part, checksum in CHECKSUMS.items()
    )
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # it prints its progress
            index = COCO(annotations / "annotations" / "instances_val2017.json")
    except (OSError, ValueError) as error:
        raise DcapmError(f"Expected {expected}, from {URL} ({cause(error)}).") from None

    def objects(photo: Any) -> Any:
        covered = np.zeros((photo["height"], photo["width"]), bool)
        for annotation in index.imgToAnns[photo["id"]]:
            covered |= index.annToMask(annotation) > 0
        return covered

    def item(name: str, photo: Any) -> Item:
        read, mask = (photos / "val2017" / name).read_bytes, partial(objects, photo)
        return Item(name, read, objects=mask, region=lambda: {None: mask()})

    records = {photo["file_name"]: photo for photo in index.imgs.values()}
    return Dataset([item(*record) for record in sorted(records.items())])
