"""The label files that come with a flat folder of ImageNet's validation photos."""

import json
import re
from functools import cache
from importlib.resources import files
from pathlib import Path

from dcapm.errors import DcapmError

NAMES = ("*val*.csv", "*synset_labels.txt", "*val*.txt")
FOLDERS = (".", "meta", "*devkit*/data", "ILSVRC/devkit/data", "data")
PHOTO = "ILSVRC2012_val_{:08d}"


@cache
def class_numbers() -> dict[str, int]:
    """By wnid, in sorted order, as models number them."""
    from timm.data import ImageNetInfo

    return {wnid: number for number, wnid in enumerate(ImageNetInfo().label_names())}


def listed_wnids(photos: list[Path], near: list[Path]) -> dict[str, str]:
    """By the stem of its name, each photo's wnid, from the first file that has them all."""
    problems = []
    for file in _find(near, NAMES):
        labels = _read(file)
        if missing := next((photo for photo in photos if photo.stem not in labels), None):
            problems.append(f"{file} has no label for {missing.name}.")
        elif wnids := _as_wnids(labels, file, near):
            return wnids
        else:
            problems.append(
                f"{file} holds neither wnids nor class numbers that fit the photos. If they are "
                "the devkit's, put its data/meta.mat beside that file."
            )
    raise DcapmError(
        f"{photos[0]} is in no wnid folder, and no file gives its class. "
        + "".join(f"{problem} " for problem in problems)
        + f"Put LOC_val_solution.csv, a val.txt or the unpacked devkit in {near[-1]}, or let "
        "torchvision.datasets.ImageNet unpack the photos, which sorts them into folders."
    )


def _find(near: list[Path], names: tuple[str, ...]) -> list[Path]:
    patterns = [f"{folder}/{name}" for name in names for folder in FOLDERS]
    found = (file for pattern in patterns for top in near for file in sorted(top.glob(pattern)))
    return [file for file in dict.fromkeys(found) if not file.name.startswith(".")]


def _lines(file: Path) -> list[list[str]]:
    text = file.read_text("utf-8-sig", "replace")
    return [words for line in text.splitlines() if (words := re.findall(r'[^\s,;"]+', line))]


def _read(file: Path) -> dict[str, str]:
    """A line has a photo's name and its label, or the label alone of the photo of that number."""
    lines = _lines(file)
    if all(len(words) == 1 for words in lines):
        return {PHOTO.format(number): label for number, (label,) in enumerate(lines, 1)}
    # A header names no photo and has no digit in place of a label.
    labelled = (words for words in lines if len(words) > 1 and words[1][-1].isdecimal())
    return {Path(words[0]).stem: words[1] for words in labelled}


def _as_wnids(labels: dict[str, str], file: Path, near: list[Path]) -> dict[str, str] | None:
    """Numbers come in several numberings that look alike, so known labels must confirm one."""
    if set(labels.values()) <= class_numbers().keys():
        return labels
    if not all(label.isdecimal() for label in labels.values()):
        return None
    devkit, known = _devkit(near), _reassessed()
    official = devkit and file.name.endswith("validation_ground_truth.txt")
    for wnids in (devkit, *(dict(enumerate(class_numbers(), first)) for first in (0, 1))):
        if set(map(int, labels.values())) <= wnids.keys():
            found = {name: wnids[int(label)] for name, label in labels.items()}
            agree = [class_numbers()[w] in known[n] for n, w in found.items() if n in known]
            if 2 * sum(agree) > len(agree) or (official and wnids is devkit):
                return found
    return None


def _devkit(near: list[Path]) -> dict[int, str]:
    """The wnids by the devkit's numbers, which start at 1 with the kit fox."""
    from scipy.io import loadmat

    for file in _find(near, ("meta.mat", "map_clsloc.txt")):
        try:
            if file.suffix == ".txt":
                pairs = [(int(words[1]), words[0]) for words in _lines(file)]
            else:
                synsets = loadmat(file, squeeze_me=True)["synsets"]
                pairs = [(int(synset[0]), str(synset[1])) for synset in synsets]
        except Exception as error:  # scipy has many for a damaged file
            raise DcapmError(
                f"{file} is not the devkit's list of classes. Unpack it again."
            ) from error
        return {number: wnid for number, wnid in pairs if wnid in class_numbers()}
    return {}


def _reassessed() -> dict[str, list[int]]:
    """The ReaL labels that timm ships. They include the original label for 9 photos in 10."""
    labels = json.loads((files("timm.data") / "_info" / "imagenet_real_labels.json").read_bytes())
    return {PHOTO.format(number): found for number, found in enumerate(labels, 1) if found}
