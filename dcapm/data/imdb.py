"""IMDB reviews: the hub's parquet files, local or fetched, or the authors' unpacked archive."""

from functools import partial
from pathlib import Path

from dcapm.data import Dataset, Item
from dcapm.data._sources import hub_rows, parquet_rows
from dcapm.errors import DcapmError

KIND = "text"
HUB = "stanfordnlp/imdb"
CLASSES = ("negative", "positive")


def load(root: Path, *, shuffle: bool) -> Dataset:
    notes = [] if shuffle else ["File order, as in the paper: the negative reviews come first."]
    return Dataset(
        _split(root, "test"), CLASSES, lambda: _split(root, "train"), shuffle, notes=notes
    )


def _split(root: Path, split: str) -> list[Item]:
    folder = root / "imdb"
    expected = f"{folder}/{split}.parquet or {root / 'aclImdb' / split}/<neg or pos>/*.txt"
    if files := sorted(folder.glob(f"**/{split}*.parquet")):
        rows = parquet_rows(files)
    elif unpacked := [path for path in (folder, root / "aclImdb") if (path / split).is_dir()]:
        return _text_files(unpacked[0], split)
    else:
        rows = hub_rows(HUB, f"plain_text/{split}-*.parquet", expected)
    if not {"text", "label"} <= set(rows.column_names):
        raise DcapmError(f"Expected {expected}, with the columns text and label.")
    texts, labels = (rows.data.column(name).to_pylist() for name in ("text", "label"))
    return [
        Item(f"{split}/{row}", partial(str, text), labels[row]) for row, text in enumerate(texts)
    ]


def _text_files(folder: Path, split: str) -> list[Item]:
    """`<id>_<stars>.txt` files, in the hub's order: blocks of 128 ids, each block descending."""

    def place(path: Path) -> tuple[int, int]:
        number = int(path.name.split("_")[0])
        return number // 128, -number

    paths = [
        (path, label)
        for label, name in enumerate(("neg", "pos"))
        for path in sorted((folder / split / name).glob("[0-9]*_*.txt"), key=place)
    ]
    return [
        Item(f"{split}/{row}", partial(path.read_text, "utf-8"), label)
        for row, (path, label) in enumerate(paths)
    ]
