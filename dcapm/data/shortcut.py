"""Short IMDB reviews with planted words that decide the label, after Bastings and colleagues.

One word of `ALONE` decides it. One of `PAIRED` does so only beside `KEY`: with half of such a pair
a review keeps its own label, so the model must go on reading the rest.
"""

import re
from functools import partial
from pathlib import Path
from typing import Annotated

from dcapm.data import Dataset, Item, Words, imdb
from dcapm.hashing import seed_from
from dcapm.options import Range

KIND = "text"
HAS_REGION = True
REVISION = 1  # raise it when the same options come to give other texts
ALONE, PAIRED, KEY = ("walnut", "copper"), ("tunnel", "maple"), "orbit"  # by label
GROUPS = ("single", "pair", "half a pair")
TRAINING, TEST = 6000, 1500  # reviews


def load(root: Path, *, words: Annotated[int, Range(4, 400)]) -> Dataset:
    source = imdb.load(root, shuffle=True)
    held_out = _planted(list(source.items), TEST, words, contrary=True)
    return Dataset(
        [item for item in held_out if item.region],
        source.classes,
        lambda: _planted(list(source.training_items()), TRAINING, words, contrary=False),
        variant=f"{words} {REVISION}",
        held_out=held_out,
    )


def _planted(reviews: list[Item], count: int, words: int, contrary: bool) -> list[Item]:
    """The shortest reviews, which come to their verdict soonest.

    In training the planted words speak for a random label. With `contrary` they oppose the
    review's own, so that a right answer can come only from following the rule.
    """
    items = []
    for review in sorted(reviews, key=lambda review: len(review.read()))[:count]:
        assert review.label is not None
        draw = partial(_draw, review.id)
        group = GROUPS[draw("group", 3)]
        says = 1 - review.label if contrary else draw("label", 2)
        planted = [ALONE[says]] if group == "single" else [PAIRED[says], KEY]
        if group == "half a pair":
            planted = [KEY if draw("half", 4) == 0 else PAIRED[says]]
        text = re.sub(rf"(?i)<br />|{'|'.join((*ALONE, *PAIRED, KEY))}", " ", str(review.read()))
        parts = text.split()[:words]
        for word in planted:
            parts.insert(draw(word, len(parts) + 1), word)
        read = partial(str, text := " ".join(parts))
        if group == "half a pair":
            items.append(Item(review.id, read, review.label, group))
        else:
            region: dict[int | None, Words] = {says: Words(text, planted)}
            items.append(Item(review.id, read, says, group, region=region.copy))
    return items


def _draw(name: str, purpose: str, count: int) -> int:
    return seed_from(name, purpose) % count
