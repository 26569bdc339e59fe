"""The names of a caller's classes, where the model has them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import nn

from dcapm.errors import DcapmError
from dcapm.models.labels import class_number, imagenet_classes
from dcapm.network.vocabulary import saved_tokenizer
from dcapm.objective import continues_text


class NextTokens(Sequence[str]):
    """A vocabulary as classes, in quotes so that a leading space shows."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer

    def __len__(self) -> int:
        return len(self.tokenizer)

    def __getitem__(self, number: Any) -> Any:
        range(len(self))[number]  # raises past the end, which ends a loop
        return repr(self.tokenizer.decode([number]))

    def number(self, text: str) -> int:
        ids: list[int] = self.tokenizer.encode(text, add_special_tokens=False)
        if len(ids) != 1:
            raise DcapmError(
                f"{text!r} is not one token but {', '.join(self[n] for n in ids) or 'none'}. Name "
                "the first, with its space if it has one, or give its number."
            )
        return ids[0]


def classes_of(model: nn.Module) -> Sequence[str] | None:
    if continues_text(model):
        tokenizer = saved_tokenizer(model)
        return tokenizer and NextTokens(tokenizer)
    if isinstance(names := getattr(getattr(model, "config", None), "id2label", None), Mapping):
        return [names.get(number, str(number)) for number in range(max(names, default=-1) + 1)]
    card = getattr(model, "pretrained_cfg", None)  # timm's
    if not isinstance(card, Mapping) or card.get("num_classes") != getattr(model, "num_classes", 0):
        return None
    return card.get("label_names") or (imagenet_classes() if card["num_classes"] == 1000 else None)


def number_of(name: int | str, classes: Sequence[str]) -> int:
    if isinstance(classes, NextTokens):
        return classes.number(name) if isinstance(name, str) else name
    return class_number(name, classes)


def numbered(given: Any, model: nn.Module) -> Any:
    """One class or one for each input, with numbers in place of names."""
    given = given.tolist() if hasattr(given, "to_numpy") else given  # a Series, by position
    listed = list(given) if isinstance(given, list | tuple) else [given]
    if isinstance(given, np.ndarray) and given.dtype.kind in "OU":
        return numbered(given.tolist(), model)
    if not (names := {each for each in listed if isinstance(each, str)}):
        return given
    if not (classes := classes_of(model)):
        raise DcapmError(f"The model does not name its classes: give {min(names)!r} as its number.")
    known = {name: number_of(name, classes) for name in names}
    found = [known.get(each, each) for each in listed]
    return found[0] if isinstance(given, str) else found
