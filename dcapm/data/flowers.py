"""Flowers: five classes with no official split, so 9:1 with seed 42, as in the paper."""

from pathlib import Path

from dcapm.data import Dataset, Item, in_seeded_order
from dcapm.data._sources import archive
from dcapm.data.pictures import find_pictures
from dcapm.errors import DcapmError

KIND = "picture"
CLASSES = ("daisy", "dandelion", "rose", "sunflower", "tulip")
URL = "http://download.tensorflow.org/example_images/flower_photos.tgz"
CHECKSUM = "sha256:4c54ace7911aaffe13a365c34f650e71dd5bf1be0a58b464e5a7183e3e595d9c"


def load(root: Path) -> Dataset:
    expected = f"{root / 'flowers'}/<class>/*.jpg"
    folder = next((root / n for n in ("flowers", "flower_photos") if (root / n).is_dir()), None)
    folder = folder or archive(URL, CHECKSUM, expected) / "flower_photos"
    items = []
    for label, name in enumerate(CLASSES):
        # Kaggle's folders are singular; some of TensorFlow's are plural.
        spellings = [folder / spelt for spelt in (name, f"{name}s") if (folder / spelt).is_dir()]
        paths = find_pictures(spellings[0]) if spellings else []
        if not paths:
            raise DcapmError(f"{folder / name} holds no photos. Expected {expected}, as in {URL}.")
        items += [Item(f"{name}/{path.name}", path.read_bytes, label) for path in paths]
    items = in_seeded_order(items, "split 42")
    held_out = max(len(items) // 10, 1)
    return Dataset(items[:held_out], CLASSES, lambda: items[held_out:])
