"""Four photos that ship with scikit-image. docs/data.md credits them."""

from importlib.resources import files
from pathlib import Path

from dcapm.data import Dataset, Item

KIND = "picture"
PHOTOS = ("chelsea.png", "coffee.png", "rocket.jpg", "astronaut.png")


def load(root: Path) -> Dataset:
    folder = files("skimage") / "data"
    return Dataset([Item(name, (folder / name).read_bytes) for name in PHOTOS], shuffled=False)
