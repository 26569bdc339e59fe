"""2 x 2 grids of ImageNet photos of four classes, after Rao, Böhle and Schiele.

Each photo that a network classifies with confidence gives one grid, and is its label.
"""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import numpy as np
import torch
from PIL import Image

from dcapm.classifier import Classifier
from dcapm.data import Dataset, Item, imagenet, in_seeded_order
from dcapm.data.pictures import decode
from dcapm.errors import DcapmError
from dcapm.files import cache_dir, write
from dcapm.hashing import digest, seed_from
from dcapm.models import timm
from dcapm.models.labels import match_classes
from dcapm.models.training import batches
from dcapm.objective import reading
from dcapm.options import Count, Range, Share
from dcapm.progress import progress

KIND = "picture"
HAS_REGION = True
REVISION = 1  # raise it when the same options come to give other pictures


def load(
    root: Path,
    *,
    split: Literal["validation", "train"],
    side: Annotated[int, Range(8, 1024)],
    candidates: Count,
    chosen_by: str,
    confidence: Share,
) -> Dataset:
    source = imagenet.load(root)

    def grids(photos: Sequence[Item]) -> list[Item]:
        photos = in_seeded_order(photos, "grid")[:candidates]
        chances = zip(photos, _probabilities(source, photos, chosen_by, side), strict=True)
        sure = [photo for photo, chance in chances if chance >= confidence]
        if len({photo.label for photo in sure}) < 4:
            raise DcapmError(
                f"A grid needs four classes, and {chosen_by} is sure of fewer in {len(photos)} "
                "photos. Lower dataset.confidence, or raise dataset.candidates."
            )
        return [_grid(photo, sure, side) for photo in sure]

    if split == "train" and not source.training:
        raise DcapmError("dataset.split=train needs ImageNet's training photos, in train/.")
    return Dataset(
        grids(source.training_items() if split == "train" else source.items),
        source.classes,
        (lambda: grids(source.training_items())) if source.training else None,
        variant=f"{side} {REVISION}",
        notes=["A grid shows four classes, so its label is often not the prediction."],
    )


def _probabilities(
    source: Dataset, photos: Sequence[Item], checkpoint: str, side: int
) -> list[float]:
    """Of each photo's label. They are kept in the cache, so that opening is quick next time."""
    key = digest(checkpoint, side, [digest(photo.read(), photo.label) for photo in photos])
    path = cache_dir() / "grids" / f"{key[:16]}.json"
    if not path.exists():
        model = timm.load("picture", None, checkpoint=checkpoint, size=side)
        if None in (numbers := match_classes(source, model.classes)):
            raise DcapmError(f"dataset.chosen_by: {checkpoint} lacks some of ImageNet's classes.")
        net, found = Classifier(model.network.eval().requires_grad_(False)), []
        with progress("choosing photos", len(photos)) as bar:
            for part in batches(model, photos, 32):
                found.append(net.logits(part.inputs))
                bar.update(len(part.inputs))
        labels = torch.tensor([numbers[cast(int, photo.label)] for photo in photos])
        write(path, json.dumps(reading(torch.cat(found), labels, "softmax").tolist()).encode())
    return list(json.loads(path.read_bytes()))


def _grid(photo: Item, sure: Sequence[Item], side: int) -> Item:
    by_class, draw = {photo.label: photo}, 0
    while len(by_class) < 4:
        other = sure[seed_from(photo.id, draw := draw + 1) % len(sure)]
        by_class.setdefault(other.label, other)
    grid = Grid(in_seeded_order(list(by_class.values()), photo.id), side)
    outline = partial(grid.cell, grid.photos.index(photo))
    return Item(photo.id, grid.draw, photo.label, objects=outline, region=grid.cells)


@dataclass(frozen=True)
class Grid:
    photos: Sequence[Item]  # left to right, top to bottom
    side: int

    def draw(self) -> bytes:
        canvas, file = Image.new("RGB", (2 * self.side,) * 2), io.BytesIO()
        for place, photo in enumerate(self.photos):
            corner = (place % 2 * self.side, place // 2 * self.side)
            canvas.paste(decode(cast(bytes, photo.read()), (self.side,) * 2), corner)
        canvas.save(file, "PPM")
        return file.getvalue()

    def cell(self, place: int) -> Any:
        return (np.arange(4).reshape(2, 2) == place).repeat(self.side, 0).repeat(self.side, 1)

    def cells(self) -> dict[int | None, Any]:
        return {photo.label: self.cell(place) for place, photo in enumerate(self.photos)}
