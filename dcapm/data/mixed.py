"""Short sentences that praise one thing and blame another, with both words known. No labels."""

from functools import partial
from itertools import product
from pathlib import Path
from typing import Literal

from dcapm.data import Dataset, Item, Words
from dcapm.hashing import seeded

KIND = "text"
HAS_REGION = True
TEMPLATES = (
    "The {2} was {0} but the {3} was {1}",
    "Despite the {0} {2}, the {3} is {1}",
    "I found the {2} {0} and the {3} {1}",
    "Its {2} is {0}, its {3} {1}",
    "Such {0} {2} and such {1} {3}",
)
THINGS = ("acting", "writing", "music", "dialogue", "editing", "casting", "pacing", "lighting")
WORDS = {  # negative, positive
    "validation": (
        ("dreadful", "boring", "awful", "clumsy", "terrible", "dull", "weak", "lifeless"),
        ("wonderful", "brilliant", "superb", "charming", "excellent", "lovely", "great", "clever"),
    ),
    "train": (
        ("horrible", "tedious", "poor", "bland", "bad", "stupid", "ugly", "sloppy"),
        ("beautiful", "delightful", "splendid", "good", "terrific", "amazing", "witty", "fine"),
    ),
}


def load(root: Path, *, split: Literal["validation", "train"]) -> Dataset:
    return Dataset(_sentences(split), ("negative", "positive"), partial(_sentences, "train"))


def _sentences(split: str) -> list[Item]:
    """Each pair of words in both orders, with the templates in turn."""
    items = []
    for number, (bad, good, step) in enumerate(product(*WORDS[split], (1, -1))):
        things = seeded(THINGS, name := f"{split}/{number}")
        text = TEMPLATES[number % len(TEMPLATES)].format(*(bad, good)[::step], *things)
        region: dict[int | None, Words] = {0: Words(text, [bad]), 1: Words(text, [good])}
        items.append(Item(name, partial(str, text), region=region.copy))
    return items
