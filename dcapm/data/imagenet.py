"""ImageNet-1k: wnid folders, or the hub's parquet files."""

from pathlib import Path

from dcapm.data import Dataset, Item
from dcapm.data._sources import hub_pictures, hub_rows
from dcapm.data.pictures import find_pictures
from dcapm.errors import DcapmError

KIND = "picture"
HUB = "ILSVRC/imagenet-1k"


def load(root: Path) -> Dataset:
    from timm.data import ImageNetInfo

    # A subset's folders would give the wrong numbers, so the classes come from the full list.
    wnids = ImageNetInfo().label_names()
    folder = root / "imagenet"
    expected = f"{folder}/val/<wnid>/*.JPEG (on the hub: accept the terms, then `hf auth login`)"
    if folder.is_dir():
        items = _folders(folder / "val", wnids)
        if not (folder / "train").is_dir():
            return Dataset(items, wnids)
        return Dataset(items, wnids, lambda: _folders(folder / "train", wnids))
    items = hub_pictures(hub_rows(HUB, "data/validation-*.parquet", expected), "validation")
    # Training pictures serve only as references, so one file of the 150 GB is enough.
    first_file = "data/train-00000-*.parquet"
    return Dataset(items, wnids, lambda: hub_pictures(hub_rows(HUB, first_file, expected), "train"))


def _folders(split: Path, wnids: list[str]) -> list[Item]:
    labels = {wnid: label for label, wnid in enumerate(wnids)}
    paths = find_pictures(split) if split.is_dir() else []
    stray = next((path for path in paths if path.parent.name not in labels), None)
    if stray or not paths:
        raise DcapmError(
            f"Expected {split}/<wnid>/*.JPEG, but found {stray or 'nothing'}. Get it from "
            "https://image-net.org; torchvision.datasets.ImageNet sorts them into folders."
        )
    return [Item(f"{p.parent.name}/{p.name}", p.read_bytes, labels[p.parent.name]) for p in paths]
