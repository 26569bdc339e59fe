"""Waterbirds: two kinds of bird on two kinds of background, which makes four groups."""

from pathlib import Path

from dcapm.data import Dataset, Item, in_seeded_order
from dcapm.data._sources import hub_pictures, hub_rows
from dcapm.data._tables import read_table
from dcapm.errors import DcapmError

KIND = "picture"
HUB = "grodino/waterbirds"
URL = "https://nlp.stanford.edu/data/dro/waterbird_complete95_forest2water2.tar.gz"
CLASSES = ("landbird", "waterbird")
GROUPS = [f"{bird} on {place}" for bird in CLASSES for place in ("land", "water")]
SHARES = {group: size / 4795 for group, size in zip(GROUPS, (3498, 184, 56, 1057), strict=True)}


def load(root: Path, *, may_split_test: bool) -> Dataset:
    names = ("waterbirds", "waterbird_complete95_forest2water2")
    folder = next((root / name for name in names if (root / name).is_dir()), None)
    if folder is None:
        expected = f"{root / names[0]}/metadata.csv with its pictures (from {URL})"
        test = _hub("test", expected)
        return Dataset(test, CLASSES, lambda: _hub("train", expected), group_shares=SHARES)

    training, _, test = _folder(folder)
    notes = []
    if not training:
        if not may_split_test:
            raise DcapmError(
                f"{folder}/metadata.csv has no training rows, and scale=paper does not train on "
                f"test rows. Get the whole dataset from {URL}, or use scale=quick."
            )
        groups = [in_seeded_order([i for i in test if i.group == g], "split 42") for g in GROUPS]
        training = [item for group in groups for item in group[: len(group) // 2]]
        test = [item for group in groups for item in group[len(group) // 2 :]]
        notes = [
            f"Not the official split: the folder has no training rows, so its test rows were split "
            f"by group, {len(training)} to train and {len(test)} to test."
        ]
    return Dataset(test, CLASSES, lambda: training, notes=notes, group_shares=SHARES)


def _folder(folder: Path) -> list[list[Item]]:
    """The training, validation and test items."""
    splits: list[list[Item]] = [[], [], []]
    path = folder / "metadata.csv"
    for line, row in read_table(path, ["img_filename", "y", "place", "split"]).rows:
        if {row["y"], row["place"]} - {"0", "1"} or row["split"] not in ("0", "1", "2"):
            raise DcapmError(f"{path}, line {line}: y and place must be 0 or 1, and split 0 to 2.")
        name, bird, place = row["img_filename"], int(row["y"]), int(row["place"])
        item = Item(name, (folder / name).read_bytes, bird, GROUPS[2 * bird + place])
        splits[int(row["split"])].append(item)
    return splits


def _hub(split: str, expected: str) -> list[Item]:
    rows = hub_rows(HUB, f"data/{split}-*.parquet", expected)
    birds, places = (rows.data.column(name).to_pylist() for name in ("label", "place"))
    groups = [GROUPS[2 * bird + place] for bird, place in zip(birds, places, strict=True)]
    return hub_pictures(rows, split, groups)
