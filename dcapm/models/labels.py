"""Matching a dataset's classes with a model's: by name, and otherwise only where one way fits."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from dcapm.data import Dataset
from dcapm.errors import DcapmError, suggestion

Given = Mapping[str, str | None] | str | None  # the user's pairs, or "numbers" or "order"
Reading = dict[str, int | None]  # the model's number for each of the data's classes
NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
SHORT = {"neg": "negative", "neu": "neutral", "pos": "positive"}
SPELT = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
# By convention these count from 0 in this order, which is also the alphabet's.
SCALES = (
    ["negative", "positive"],
    ["negative", "neutral", "positive"],
    ["false", "true"],
    ["no", "yes"],
)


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
    """Without case, and without the spaces and dashes between words."""
    name = unicodedata.normalize("NFKC", name).replace("_", " ").strip().rstrip(".").casefold()
    name = re.sub(r"^label (?=\d+$)|(?<=[^\W\d])[ -]+(?=[^\W\d])", "", name)
    return SHORT.get(name, name)


def _by_name(classes: Sequence[str]) -> dict[str, int]:
    """Each name that points to one class: its own, its synonyms and, in ImageNet, its wnid."""
    owners: dict[str, set[int]] = {}
    for number, name in enumerate(classes):
        for synonym in (name, *name.split(",")):
            owners.setdefault(_plain(synonym), set()).add(number)
    names = {name: min(found) for name, found in owners.items() if len(found) == 1}
    if len(classes) == 1000:
        # Checkpoints word ImageNet's classes in many ways, so most names must stand in its order.
        wnids, usual = _imagenet()
        first = [names.get(_plain(name.split(",")[0])) for name in usual]
        if sum(found == number for number, found in enumerate(first)) > 500:
            names |= {wnid: number for number, wnid in enumerate(wnids)}
    return names


def _by_name_or_number(classes: Sequence[str]) -> dict[str, int]:
    return {str(number): number for number in range(len(classes))} | _by_name(classes)


def class_number(name: int | str, classes: Sequence[str]) -> int:
    names = _by_name_or_number(classes)
    if _plain(str(name)) not in names:
        hint = suggestion(name, ["predicted", "label", *_synonyms(classes)])
        raise DcapmError(
            f"Unknown target {name!r}.{hint} Use a class's name, or its number "
            f"from 0 to {len(classes) - 1}."
        )
    return names[_plain(str(name))]


def _synonyms(classes: Iterable[str]) -> list[str]:
    return [synonym.strip().casefold() for name in classes for synonym in name.split(",")]


def match_classes(
    dataset: Dataset, classes: Sequence[str], given: Given = None
) -> list[int | None]:
    """The model's number for each of the dataset's classes, or None where it cannot be told."""
    if isinstance(given, str):
        return _as_told(dataset.classes, len(classes), given)
    if not given and list(dataset.classes) == list(classes) != numbers(len(classes)):
        return list(range(len(classes)))
    chosen = _chosen(given or {}, dataset.classes, classes)
    ours = [name for name in dataset.classes if chosen.get(name, 0) is not None]
    found = _by_words([name for name in ours if _value(name) is None], classes)
    for reading in (_by_values(ours, classes), _by_position(dataset, ours, classes)):
        # One class that does not fit, or that the user puts elsewhere, discredits all of it.
        if all(n is not None and chosen.get(name, n) == n for name, n in reading.items()):
            found |= reading
    return list(map((found | chosen).get, dataset.classes))


def _as_told(ours: Sequence[str], count: int, rule: str) -> list[int | None]:
    if rule == "order":
        if len(ours) != count:
            raise DcapmError(f"labels=order: the data has {len(ours)} classes, the model {count}.")
        return list(range(count))
    if stray := [name for name in ours if not name.isdecimal() or int(name) >= count]:
        raise DcapmError(f"labels=numbers: {stray[0]!r} is no number from 0 to {count - 1}.")
    return [int(name) for name in ours]


def _chosen(
    given: Mapping[str, str | None], ours: Sequence[str], classes: Sequence[str]
) -> Reading:
    """The user's pairs, checked against both sides."""
    names = _by_name_or_number(classes)
    chosen: Reading = {}
    for key, value in given.items():
        meant = [key] if key in ours else [name for name in ours if _plain(name) == _plain(key)]
        if not meant:
            raise DcapmError(
                f"labels: the data has no class {key!r}.{suggestion(key, ours)} "
                f"It has {listed(ours, 10) or 'no labels'}."
            )
        if value is not None and _plain(value) not in names:
            raise DcapmError(
                f"labels: {value!r} is not the name of one class of the model."
                f"{suggestion(value, _synonyms(classes))} Use one of {listed(classes, 10)}, a "
                f"number from 0 to {len(classes) - 1}, or null for no label."
            )
        chosen |= dict.fromkeys(meant, None if value is None else names[_plain(value)])
    return chosen


def _by_words(ours: Sequence[str], classes: Sequence[str]) -> Reading:
    names = _by_name(classes)
    found = {name: names.get(_plain(name)) for name in ours}
    # Beside "glass", "glasses" is another class and no plural.
    taken = set(found.values())
    free = {name: number for name, number in names.items() if number not in taken}
    plurals = {plural: number for name, number in free.items() for plural in _plurals(name)}
    for name in (name for name in ours if found[name] is None):
        plain = _plain(name)
        others = [*_plurals(plain), *map(_plain, _synonyms(_meaning(plain)))]
        near = {plurals.get(plain), *map(free.get, others)} - {None}
        found[name] = near.pop() if len(near) == 1 else None
    return found


def _plurals(name: str) -> list[str]:
    ending = "es" if name.endswith(("s", "x", "z", "ch", "sh", "o")) else "s"
    return [f"{name}s", name + ending, re.sub("y$", "ies", name)] if len(name) > 2 else []


def _meaning(name: str) -> list[str]:
    """A wnid's words, for a model that has some of ImageNet's classes, or more."""
    if not re.fullmatch(r"n\d{8}", name) or name not in (wnids := _imagenet()[0]):
        return []
    words = imagenet_classes()[wnids.index(name)]
    return [word for word in _synonyms([words]) if _plain(word) in _unshared()]


@cache
def _unshared() -> dict[str, int]:
    """ImageNet has two kinds of crane, so that word identifies neither."""
    return _by_name(imagenet_classes())


def _value(name: str) -> float | None:
    return float(plain) if NUMBER.fullmatch(plain := _plain(name)) else None


def _by_values(ours: Sequence[str], classes: Sequence[str]) -> Reading:
    """Numbers as parts of the model's names: 4 is "4 stars"."""
    stated = _stated(classes)
    return {name: stated.get(value) for name in ours if (value := _value(name)) is not None}


def _stated(classes: Sequence[str]) -> dict[float, int]:
    """The classes by the number that is their name, or that each has in its name."""
    if list(classes) == numbers(len(classes)):
        return {}
    found = map(_numbers_in, classes)
    inside = {each[0]: number for number, each in enumerate(found) if len(each) == 1}
    whole = {v: number for number, name in enumerate(classes) if (v := _value(name)) is not None}
    return inside if len(inside) == len(classes) else whole


def _numbers_in(name: str) -> list[float]:
    spelt = [SPELT.index(word) for word in re.findall("[a-z]+", name.lower()) if word in SPELT]
    return [*map(float, NUMBER.findall(re.sub(r"(?<=\w)-", " ", name))), *spelt]


def _by_position(dataset: Dataset, ours: Sequence[str], classes: Sequence[str]) -> Reading:
    """Numbers as class numbers, or names in their order where the model has no names."""
    count, values = len(classes), [_value(name) for name in ours]
    nameless, whole = list(classes) == numbers(count), len(ours) == count
    in_order: Reading = {name: number for number, name in enumerate(ours)}
    if nameless and whole and dataset.numbered:
        return in_order
    if set(values) == {None}:
        # ImageFolder sorts a2 after a10, and whoever trained the model may not have.
        natural = sorted(ours, key=lambda name: re.sub(r"\d+", lambda d: d[0].zfill(20), name))
        usual = list(map(_plain, ours)) in SCALES or (dataset.alphabetic and natural == ours)
        return in_order if nameless and whole and usual else {}
    # Numbers that miss an end may count from 1, or be those of a task with fewer classes.
    if not {0, count - 1} <= set(values) <= set(range(count)):
        return {}
    theirs = list(map(_plain, classes))
    if _stated(classes) or (sorted(theirs) in SCALES and theirs not in SCALES):
        return {}
    found: Reading = {name: int(value or 0) for name, value in zip(ours, values, strict=True)}
    return {} if nameless and whole and dataset.alphabetic and found != in_order else found


def listed(names: Sequence[str], most: int) -> str:
    return ", ".join([*names[:most], *["..."] * (len(names) > most)])


def unmatched(ours: Sequence[str], labels: Sequence[int | None], given: Given) -> str:
    """Which classes keep no label against the user's will, and how to give them one."""
    waived = set(map(_plain, given)) if isinstance(given, Mapping) else set()
    pairs = zip(ours, labels, strict=True)
    if not (strays := [name for name, n in pairs if n is None and _plain(name) not in waived]):
        return ""
    example = ",".join(f"{name}:CLASS" for name in strays[:2])
    remedy = f"Give the model's class for each, as in 'labels={{{example}}}'"
    if not given and all(name.isdecimal() for name in ours):
        return (
            f"The labels {listed(strays, 3)} can be read in several ways: no label is kept. "
            f"{remedy}, or labels=numbers if they count the model's classes from 0."
        )
    return f"The model has no class {listed(strays, 3)}: no label is kept. {remedy}."


def tally(answers: Iterable[tuple[str, int, int]]) -> dict[str, tuple[int, int, int]]:
    """From (group, label, predicted) to each group's (right, all, label)."""
    counts: dict[str, tuple[int, int, int]] = {}
    for group, label, predicted in answers:
        right, size, _ = counts.get(group, (0, 0, label))
        counts[group] = right + (predicted == label), size + 1, label
    return counts
