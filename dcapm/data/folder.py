"""The user's pictures: one file, a flat folder, or one folder per class, perhaps in splits."""

import os
import re
from functools import partial
from pathlib import Path

from dcapm.data import Dataset, Item
from dcapm.data.pictures import find_pictures, read_picture
from dcapm.errors import DcapmError

KIND = "picture"
SPLIT = re.compile(
    r"(?<![a-z])(train(ing|val)?|val(id|idation)?|test(ing)?|dev|eval(uation)?|hold_?out|extra"
    r"|pred(ict|iction)?|unlabell?ed)(?=(set|data)?(?![a-z]))"
)
FILLER = re.compile(r"(set|data|images|imgs|split|[\W\d_])*")  # as in test_set or val2017


def load(root: Path, *, path: str) -> Dataset:
    given = Path(path).expanduser()
    if not given.exists():
        raise DcapmError(f"dataset.path: there is no file or folder {given.absolute()}.")
    top, paths = (given, find_pictures(given)) if given.is_dir() else (given.parent, [given])
    if not paths:
        raise DcapmError(f"dataset.path: {given.absolute()} holds no pictures.")
    paths = _without_linked_copies(paths)
    # A name from an old archive may not be UTF-8, which parquet needs.
    names = [
        os.fsencode(p.relative_to(top).as_posix()).decode(errors="backslashreplace") for p in paths
    ]
    folders = _classes([name.split("/")[:-1] for name in names])
    labels = {name: label for label, name in enumerate(sorted(set(folders) - {""}))}
    items = [
        Item(name, partial(read_picture, file), labels.get(folder))
        for name, file, folder in zip(names, paths, folders, strict=True)
    ]
    return Dataset(items, list(labels), numbered=False)


def _without_linked_copies(paths: list[Path]) -> list[Path]:
    links = {path for path in paths if path.is_symlink()}
    originals = {os.path.realpath(path) for path in paths if links and path not in links}
    return [path for path in paths if path not in links or os.path.realpath(path) not in originals]


def _classes(places: list[list[str]], parent: str = "") -> list[str]:
    """Each picture's class, from the folders that it lies in: the first that is no split."""
    firsts = [place[0] if place else "" for place in places]
    names = set(firsts) - {""}
    splits = _splits(names)
    if len(names) == 1:  # an archive often unpacks into one more folder
        below = {place[1] for place in places if len(place) > 1}
        splits = names if names == {parent} or _splits(below) else splits
    inner = {
        split: _classes([place[1:] for place in places if place[:1] == [split]], split)
        for split in splits
    }
    if known := {name for found in inner.values() for name in found} - {""}:
        # A folder beside splits that hold the classes is no class of its own.
        others = [next((name for name in place if name in known), "") for place in places]
    else:
        others = firsts
    rest = {split: iter(found) for split, found in inner.items()}
    return [next(rest[f]) if f in rest else other for f, other in zip(firsts, others, strict=True)]


def _splits(names: set[str]) -> set[str]:
    """Those of some neighbouring folders that are parts of the data: not train beside bus."""
    rests = {name: SPLIT.sub("", name.lower()) for name in names if SPLIT.search(name.lower())}
    bare = {name for name, rest in rests.items() if FILLER.fullmatch(rest)}
    if len(names) > 1 and [name.lower() for name in bare] == ["train"]:
        bare = set()
    paired = {name for name, rest in rests.items() if list(rests.values()).count(rest) > 1}
    return bare | paired  # cars_train beside cars_test, but no test_tube
