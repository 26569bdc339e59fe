"""From a sample's content to the tensors that a network takes."""

import json
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from dcapm.batch import Normalisation
from dcapm.data.pictures import decode
from dcapm.errors import DcapmError
from dcapm.hashing import generator

REVISION = 1  # raise it when the same content comes to give other tensors


class Encoded(NamedTuple):
    inputs: Tensor
    attention_mask: Tensor | None = None
    special_tokens_mask: Tensor | None = None
    note: str = ""


def stack(samples: list[Encoded]) -> Encoded:
    inputs, *masks, _ = zip(*samples, strict=True)
    attention, special = (None if mask[0] is None else torch.stack(mask) for mask in masks)
    return Encoded(torch.stack(inputs), attention, special)


class Encoder:
    """The defaults suit any input of a fixed shape."""

    normalisation = Normalisation()
    threaded = False  # whether encoding is slow, and lets go of Python's lock
    cheap = False  # whether a whole dataset may be held as tensors

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def __call__(self, content: Any) -> Encoded:
        raise NotImplementedError

    def describe(self) -> Any:
        """What decides the tensors."""
        return None

    def reference(self, training: Callable[[], Tensor]) -> Tensor:
        """The paper's."""
        return training().amin(0)

    def features(self, mask: Any) -> Tensor:
        """A mask over the content as one over the input's features."""
        return torch.as_tensor(mask)

    def length(self, read: Callable[[], Any]) -> int:
        """Samples of like length are explained together."""
        return 0

    def remark(self, read: Callable[[], Any]) -> str:
        """What encoding takes away from a sample."""
        return ""

    def tokens(self, sample: Encoded) -> list[str]:
        """The names of its features, if they have any."""
        return []

    def probe(self) -> Encoded:
        """A fixed input that depends on no dataset."""
        return Encoded(torch.randn(self.shape, generator=generator("probe")))


@dataclass(frozen=True)
class PictureEncoder(Encoder):
    """Resize with no crop, so that a map covers the whole picture, then normalise."""

    height: int
    width: int
    interpolation: str
    normalisation: Normalisation
    threaded = True

    @property
    def shape(self) -> tuple[int, ...]:
        return 3, self.height, self.width

    def __call__(self, content: Any) -> Encoded:
        pixels = np.asarray(decode(content, (self.width, self.height), self.interpolation))
        # Looked up in NumPy: torch would start a pool of its own in each decoding thread.
        channels = [levels.take(pixels[..., c]) for c, levels in enumerate(self._levels)]
        return Encoded(torch.from_numpy(np.stack(channels)))

    @cached_property
    def _levels(self) -> Any:
        """What each of a channel's 256 values becomes."""
        return self.normalisation.apply(torch.arange(256).expand(3, 1, -1) / 255)[:, 0].numpy()

    def features(self, mask: Any) -> Tensor:
        resized = Image.fromarray(mask).resize((self.width, self.height), Image.Resampling.NEAREST)
        return torch.from_numpy(np.array(resized))

    def reference(self, training: Callable[[], Tensor]) -> Tensor:
        return self.normalisation.apply(torch.zeros(3, 1, 1))

    def describe(self) -> Any:
        return asdict(self)


@dataclass(frozen=True)
class TextEncoder(Encoder):
    """Token ids, padded to one length. The network is not run on padding that a batch shares."""

    tokenizer: Any
    max_tokens: int
    width: int  # of a token's embedding

    @property
    def shape(self) -> tuple[int, ...]:
        return self.max_tokens, self.width

    def __call__(self, content: Any) -> Encoded:
        most = 200 * self.max_tokens  # characters: the rest would be cut anyway
        text = " ".join(content.split(maxsplit=most)[:most])[:most]
        found = self.tokenizer(
            text, truncation=True, max_length=self.max_tokens, return_special_tokens_mask=True
        )
        ids, special = found["input_ids"], found["special_tokens_mask"]
        if not ids:
            raise DcapmError("the text has no tokens")
        gap = self.max_tokens - len(ids)
        cut = not gap and len(self.tokenizer.tokenize(text, verbose=False)) > special.count(0)
        return Encoded(
            torch.tensor(ids + [self.tokenizer.pad_token_id or 0] * gap),
            torch.arange(self.max_tokens) < len(ids),
            torch.tensor(special + [1] * gap),
            f"cut to its first {self.max_tokens} tokens" if cut else "",
        )

    def reference(self, training: Callable[[], Tensor]) -> Tensor:
        return torch.zeros(())

    def features(self, mask: Any) -> Tensor:
        """A word's tokens are those that it adds to the text before it."""
        text, words = mask
        places = (torch.as_tensor(self(text).special_tokens_mask) == 0).nonzero()[:, 0]
        marked = torch.zeros(self.max_tokens, dtype=torch.bool)
        for word in words:
            before = re.split(rf"\b{re.escape(word)}\b", text)[0]
            start, end = (len(self.tokenizer.tokenize(t)) for t in (before.rstrip(), before + word))
            marked[places[start:end]] = True
        return marked

    def length(self, read: Callable[[], Any]) -> int:
        return len(read())

    def remark(self, read: Callable[[], Any]) -> str:
        return self(read()).note

    def probe(self) -> Encoded:
        return self("A good film, with a bad ending!")

    def tokens(self, sample: Encoded) -> list[str]:
        real = sample.inputs[sample.attention_mask]
        return list(self.tokenizer.convert_ids_to_tokens(real.tolist()))

    def describe(self) -> Any:
        if not hasattr(self.tokenizer, "backend_tokenizer"):  # one in Python has no rules to read
            sample = self.tokenizer("A Good  film, naïve: isn't it? 42 猫")["input_ids"]
            return [
                self.max_tokens,
                type(self.tokenizer).__name__,
                self.tokenizer.get_vocab(),
                sample,
            ]
        rules = json.loads(self.tokenizer.backend_tokenizer.to_str())
        return [self.max_tokens, rules | {"truncation": None, "padding": None}]  # set by each call


@dataclass(frozen=True)
class TableEncoder(Encoder):
    columns: int
    mean: tuple[float, ...] = (0.0,)  # one value for all columns, or one for each
    std: tuple[float, ...] = (1.0,)
    names: tuple[str, ...] = ()
    cheap = True

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.columns,)

    def __call__(self, content: Any) -> Encoded:
        if None in content:
            raise DcapmError(f"column {self.names[content.index(None)]!r} has no value")
        scaled = (np.asarray(content, np.float64) - self.mean) / self.std
        return Encoded(torch.from_numpy(scaled).float())

    def tokens(self, sample: Encoded) -> list[str]:
        return list(self.names)

    def describe(self) -> Any:
        scaling = {"columns": self.columns, "mean": self.mean, "std": self.std}
        return None if set(self.mean) == {0} and set(self.std) == {1} else scaling
