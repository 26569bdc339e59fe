"""Matching a dataset's classes with a model's."""

from collections.abc import Iterable, Sequence
from functools import cache

from dcapm.data import Dataset
from dcapm.errors import DcapmError, suggestion


@cache
def _imagenet() -> tuple[list[str], list[str]]:
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    return info.label_names(), list(info.label_descriptions())


def imagenet_classes() -> list[str]:
    return _imagenet()[1]


def numbers(count: int) -> list[str]:
    return [str(number) for number in range(count)]


def _plain(name: str) -> str:
    return name.replace("_", " ").strip().casefold()


def _by_name(classes: Sequence[str]) -> dict[str, int]:
    """Each name that points to one class: its number, its synonyms and, in ImageNet, its wnid."""
    owners: dict[str, set[int]] = {}
    for number, name in enumerate(classes):
        for synonym in (name, *name.split(",")):
            owners.setdefault(_plain(synonym), set()).add(number)
    names = {str(number): number for number in range(len(classes))}
    names |= {name: min(found) for name, found in owners.items() if len(found) == 1}
    if len(classes) == 1000 and classes[0].startswith("tench"):
        names |= {wnid: number for number, wnid in enumerate(_imagenet()[0])}
    return names


def class_number(name: int | str, classes: Sequence[str]) -> int:
    names = _by_name(classes)
    if _plain(str(name)) not in names:
        raise DcapmError(
            f"Unknown target {name!r}.{suggestion(name, ['predicted', 'label', *names])} Use "
            f"predicted, label, a class's name, or its number from 0 to {len(classes) - 1}."
        )
    return names[_plain(str(name))]


def match_classes(dataset: Dataset, classes: Sequence[str]) -> list[int | None]:
    """The model's number for each of the dataset's classes, or None where it has none."""
    names = _by_name(classes)
    found = [names.get(_plain(name)) for name in dataset.classes]
    digits = [name.isdecimal() for name in dataset.classes]
    if None not in found:
        return found
    if any(digits):  # labels from 1 to 2 are not classes 0 and 1, so trust none of them
        found = [None if digit else number for digit, number in zip(digits, found, strict=True)]
    nameless = list(classes) == numbers(len(classes))
    if len(found) == len(classes) and (dataset.numbered or (nameless and not any(digits))):
        return list(range(len(classes)))  # a user's classes are sorted, as in ImageFolder
    return found


def tally(answers: Iterable[tuple[str, int, int]]) -> dict[str, tuple[int, int, int]]:
    """From (group, label, predicted) to each group's (right, all, label)."""
    counts: dict[str, tuple[int, int, int]] = {}
    for group, label, predicted in answers:
        right, size, _ = counts.get(group, (0, 0, label))
        counts[group] = right + (predicted == label), size + 1, label
    return counts
