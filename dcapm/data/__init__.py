"""Datasets: one module here per `source` in `conf/dataset/`. Opening one decodes nothing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from dcapm.hashing import digest

Content = bytes | str | list[Any]  # a picture file, a text or a table's row


class Column(NamedTuple):
    """Of a user's table. A row holds a float or a category's name for it, or None."""

    name: str
    categorical: bool


class Words(NamedTuple):
    """A mask over a text: each of these words, where it first stands."""

    text: str
    words: Sequence[str]


class Planted(Protocol):
    """A real sample among filler that says nothing about its label."""

    def draw(self, filling: int = 0, placing: int = 0) -> Content:
        """The sample with this draw of the filler and of its place. The item itself is 0, 0."""

    def mask(self) -> Any:
        """An array, (H, W) or (columns,), that is true on the item's filler."""

    def origin(self) -> str:
        """A hash of what every draw is made from, which costs less than one draw."""


@dataclass(frozen=True, slots=True)
class Item:
    id: str
    read: Callable[[], Content]
    label: int | None = None  # an index into the dataset's classes
    group: str | None = None
    objects: Callable[[], Any] | None = None  # an (H, W) array that is true on annotated objects
    planted: Planted | None = None
    value: float | None = None  # in place of a label, the number to predict
    # By label, a mask of what is known to speak for it. None stands for whatever is explained.
    region: Callable[[], Mapping[int | None, Any]] | None = None


@dataclass(frozen=True)
class Dataset:
    items: Sequence[Item]  # the samples to explain
    classes: Sequence[str] = ()
    training: Callable[[], Sequence[Item]] | None = None  # lazy: ImageNet's has 1.28M items
    shuffled: bool = True  # false keeps the file's order
    numbered: bool = True  # whether the classes' order is the one that models use
    alphabetic: bool = True  # if not, whether training tools sort them, as they do folders
    columns: int | None = None  # of a table
    variant: str = ""  # tells apart datasets whose samples have the same names
    notes: list[str] = field(default_factory=list)  # shown in every output
    group_shares: Mapping[str, float] = field(default_factory=dict)  # in the full training set
    header: Sequence[Column] = ()  # of a user's table
    held_out: Sequence[Item] = ()  # to validate on, if not `items`, which may hold training samples
    quantity: str = ""  # the name of the items' `value`

    @cached_property
    def fingerprint(self) -> str:
        """Cheap: names and labels, not contents. It tells a subset from the whole."""
        names = [(item.id, item.label) for item in self.items]
        return digest(names, list(self.classes), *filter(None, [self.variant]))[:12]

    def training_items(self) -> Sequence[Item]:
        return self.training() if self.training else []

    def first(self, count: int, seed: int) -> Sequence[Item]:
        return (in_seeded_order(self.items, seed) if self.shuffled else self.items)[:count]

    def part(self, position: int, item: Item, seed: int) -> str:
        """Names the file for a sample's row. Neighbours share one, and new samples move none."""
        return digest(seed, item.id)[0] if self.shuffled else str(position // 1000)


def in_seeded_order(items: Sequence[Item], seed: int | str) -> list[Item]:
    """A shuffle that is the same on every machine and in every library version."""
    return sorted(items, key=lambda item: digest(seed, item.id))
