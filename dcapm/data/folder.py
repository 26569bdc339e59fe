"""The user's pictures: one file, a flat folder, or one folder per class."""

import os
from functools import partial
from pathlib import Path

from dcapm.data import Dataset, Item
from dcapm.data.pictures import find_pictures, read_picture
from dcapm.errors import DcapmError

KIND = "picture"


def load(root: Path, *, path: str) -> Dataset:
    given = Path(path).expanduser()
    if not given.exists():
        raise DcapmError(f"dataset.path: there is no file or folder {given.absolute()}.")
    top, paths = (given, find_pictures(given)) if given.is_dir() else (given.parent, [given])
    if not paths:
        raise DcapmError(f"dataset.path: {given.absolute()} holds no pictures.")
    # A name from an old archive may not be UTF-8, which parquet needs.
    names = [
        os.fsencode(p.relative_to(top).as_posix()).decode(errors="backslashreplace") for p in paths
    ]
    folders = [name.partition("/")[0] if "/" in name else "" for name in names]
    labels = {name: label for label, name in enumerate(sorted(set(folders) - {""}))}
    items = [
        Item(name, partial(read_picture, file), labels.get(folder))
        for name, file, folder in zip(names, paths, folders, strict=True)
    ]
    return Dataset(items, list(labels), numbered=False)
