"""Flowers photos planted on a canvas of filler, whose pixels are dummies by construction."""

import io
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import numpy as np
from PIL import Image

from dcapm.data import Dataset, Item, flowers
from dcapm.data.pictures import decode
from dcapm.hashing import digest, seed_from
from dcapm.options import Range

KIND = "picture"
HAS_FILLER = True
REVISION = 1  # raise it when the same options come to give other pictures
CANVAS = 224
# They ship with scikit-image, and show no flower. docs/data.md credits them.
UNRELATED = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg")


def load(
    root: Path, *, filler: Literal["noise", "photos"], side: Annotated[int, Range(16, CANVAS - 16)]
) -> Dataset:
    source = flowers.load(root)

    def plant(photo: Item) -> Item:
        planted = PlantedPhoto(photo, filler, side)
        return Item(photo.id, planted.draw, photo.label, planted=planted)

    return Dataset(
        [plant(photo) for photo in source.items],
        source.classes,
        lambda: [plant(photo) for photo in source.training_items()],
        variant=f"{filler} {side} {REVISION}",
        notes=[f"Filler: {filler}, around a photo of {side} pixels on a canvas of {CANVAS}."],
    )


@dataclass(frozen=True)
class PlantedPhoto:
    photo: Item
    filler: str
    side: int

    def draw(self, filling: int = 0, placing: int = 0) -> bytes:
        random = self._random("filler", filling)
        canvas = _noise(random) if self.filler == "noise" else _unrelated(random)
        photo = decode(cast(bytes, self.photo.read()), (self.side, self.side))
        canvas.paste(photo, self._corner(placing))
        file = io.BytesIO()
        canvas.save(file, "PPM")  # exact, with no time spent on compression
        return file.getvalue()

    def mask(self) -> Any:
        left, top = self._corner(0)
        filler = np.ones((CANVAS, CANVAS), bool)
        filler[top : top + self.side, left : left + self.side] = False
        return filler

    def origin(self) -> str:
        return digest(self.photo.id, self.photo.read())

    def _corner(self, placing: int) -> tuple[int, int]:
        """Centred anywhere, then pushed inside: a uniform corner favours the middle far more."""
        centre = self._random("place", placing).randint(CANVAS, size=2)
        left, top = (centre - self.side // 2).clip(0, CANVAS - self.side)
        return int(left), int(top)

    def _random(self, *purpose: str | int) -> np.random.RandomState:
        """RandomState, because NumPy keeps its streams the same in every version."""
        return np.random.RandomState(np.random.PCG64(seed_from(self.photo.id, *purpose)))


def _noise(random: np.random.RandomState) -> Image.Image:
    return Image.frombytes("RGB", (CANVAS, CANVAS), random.bytes(3 * CANVAS * CANVAS))


def _unrelated(random: np.random.RandomState) -> Image.Image:
    """A square from one of the unrelated photos, of any size and place, and mirrored or not."""
    photo = _opened(UNRELATED[random.randint(len(UNRELATED))])
    side = random.randint(min(photo.size) // 3, min(photo.size) + 1)
    left, top = (random.randint(length - side + 1) for length in photo.size)
    box = (left, top, left + side, top + side)
    crop = photo.resize((CANVAS, CANVAS), Image.Resampling.BILINEAR, box)
    return crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.randint(2) else crop


@cache
def _opened(name: str) -> Image.Image:
    return decode((files("skimage") / "data" / name).read_bytes())
