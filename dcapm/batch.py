"""The records that flow from datasets through methods to metrics."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from dcapm.errors import DcapmError
from dcapm.features import Features
from dcapm.hashing import generator, seed_from

NO_LABEL = -1
PROMISE = 0.05  # how far a complete map's sum may be from the change in score
INCOMPLETE = "incomplete"
LOST = ("empty", "failed")  # the statuses of samples that have no map to score


class ByName(dict[str, Any]):
    """In `Rows`, more fields."""


@dataclass
class Rows:
    """A record whose tensors and lists hold one entry per sample. Other fields are shared."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, index: slice | Tensor | list[int]) -> Self:
        if isinstance(index, Tensor) and index.dtype == torch.bool:
            index = index.nonzero()[:, 0]
        numbers = index.tolist() if isinstance(index, Tensor) else index
        index = torch.tensor(index, dtype=torch.long) if isinstance(index, list) else index

        def take(value: Any) -> Any:
            if isinstance(value, list):
                return value[numbers] if isinstance(numbers, slice) else [value[n] for n in numbers]
            if isinstance(value, ByName):
                return ByName({name: take(each) for name, each in value.items()})
            return value[index] if isinstance(value, Tensor | Rows) else value

        return self.replace(**{name: take(value) for name, value in vars(self).items()})

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def to(self, device: torch.device | str) -> Self:
        movable = {name: v for name, v in vars(self).items() if isinstance(v, Tensor | Rows)}
        return self.replace(**{name: value.to(device) for name, value in movable.items()})

    def split(self, size: int) -> Iterator[Self]:
        return (self[start : start + size] for start in range(0, len(self), size))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        def joined(values: list[Any]) -> Any:
            first = values[0]
            if isinstance(first, Tensor):
                return torch.cat(values)
            if isinstance(first, list):
                return [item for value in values for item in value]
            if isinstance(first, ByName):
                return ByName({name: joined([each[name] for each in values]) for name in first})
            return first.join(values) if isinstance(first, Rows) else first

        if len(parts) == 1:
            return parts[0]
        names = vars(parts[0])
        return parts[0].replace(**{n: joined([getattr(p, n) for p in parts]) for n in names})


@dataclass(frozen=True)
class Normalisation:
    """How pictures in [0, 1] became the model's inputs: (picture - mean) / std."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        finite = all(map(math.isfinite, (*self.mean, *self.std)))
        if not finite or min(self.std, default=0) <= 0:
            raise DcapmError(f"A normalisation needs a finite mean and a positive std, not {self}.")

    @classmethod
    def of(cls, given: Any) -> Self:
        """From a caller's (mean, std), or None."""
        if given is not None and len(given) != 2:
            raise DcapmError("normalisation must be a pair: (mean, std).")
        parts = (part.cpu() if isinstance(part, Tensor) else part for part in given or ())
        statistics = (torch.as_tensor(part, dtype=torch.float64) for part in parts)
        return cls(*(tuple(part.flatten().tolist()) for part in statistics))

    def scale(self, like: Tensor) -> Tensor:
        return like.new_tensor(self.std)[:, None, None]

    def apply(self, pictures: Tensor) -> Tensor:
        return (pictures - pictures.new_tensor(self.mean)[:, None, None]) / self.scale(pictures)

    def undo(self, inputs: Tensor) -> Tensor:
        return inputs * self.scale(inputs) + inputs.new_tensor(self.mean)[:, None, None]


@dataclass(frozen=True, eq=False)
class Setting:
    """What all samples of a job share."""

    seed: int
    normalisation: Normalisation = Normalisation()
    pool: Tensor | None = None  # training inputs, for the methods that draw references from them
    trace: bool = False  # whether to keep the paths
    progress: Callable[[float], object] = lambda explanations: None
    # By classifier, what a method works out once for a job.
    cache: WeakKeyDictionary[Any, dict[Any, Any]] = field(default_factory=WeakKeyDictionary)


@dataclass(eq=False)
class Chance:
    """One sample's randomness. It comes from the content, so that the batch does not matter.

    Hashing the content costs several passes on a GPU, so it waits until something is drawn.
    """

    base: int
    content: Callable[[], Tensor]
    _ties: Tensor | None = None

    @cached_property
    def seed(self) -> int:
        return seed_from(self.base, self.content().float())

    def ties(self, count: int) -> Tensor:
        """The order in which equal features are ranked."""
        if self._ties is None or len(self._ties) != count:
            self._ties = torch.randperm(count, generator=generator(self.seed, "ties"))
        return self._ties


@dataclass
class Context(Rows):
    """All that decides the outputs besides the points, if anything does."""

    mask: Tensor  # (N, T): false for padding. Only texts have positions here
    ids: Tensor | None
    keywords: dict[str, Any]  # the model's other inputs, by sample
    fixed: dict[str, Any] = field(default_factory=dict)  # and those that all share
    against: Tensor | None = None  # the class whose output is taken from all

    def __post_init__(self) -> None:
        self.keywords = ByName(self.keywords)

    @property
    def arguments(self) -> dict[str, Any]:
        return {**self.keywords, **self.fixed}


@dataclass
class Batch(Rows):
    """Inputs to explain, on the network's device."""

    inputs: Tensor
    reference: Tensor  # like `inputs`
    target: Tensor
    label: Tensor  # or NO_LABEL
    present: Tensor  # (N, F): false for padding
    removable: Tensor  # (N, F): false for padding and special tokens
    chances: list[Chance]
    index: list[int]  # each sample's number for the caller: streams return samples out of order
    features: Features
    setting: Setting
    context: Context | None = None
    origin: Tensor | None = None  # the method's reference, if the metrics have another
    filler: Tensor | None = None  # (N, F): true for features that are known to be dummies
    redrawn: Tensor | None = None  # the inputs, with other values in those
    region: Tensor | None = None  # (N, F): the class that a feature is known to speak for

    @property
    def attention_mask(self) -> Tensor | None:
        return self.present if self.features.padded else None

    def context_of(self, rows: Tensor | slice | list[int]) -> Context | None:
        return None if self.context is None else self.context[rows]

    def stream(self, row: int, *purpose: str | int) -> torch.Generator:
        """One sample's random stream for one purpose."""
        return generator(self.chances[row].seed, *purpose)

    def noise(self, row: int, *purpose: str | int) -> Tensor:
        """Standard normal noise like one input. Padding gets none and does not change the draw."""
        shape, stream = self.features.shape, self.stream(row, *purpose)
        if self.attention_mask is None:
            return torch.randn(shape, generator=stream).to(self.inputs)
        noise, tokens = self.inputs.new_zeros(shape), self.present[row]
        noise[tokens] = torch.randn(int(tokens.sum()), shape[1], generator=stream).to(noise)
        return noise

    def ranks(self, scores: Tensor) -> Tensor:
        """Rank removable features from 0, lowest score first, with seeded ties. Others get -1."""
        places = torch.arange(scores.shape[1], device=scores.device).expand_as(scores)
        counts = self.removable.sum(1)
        shuffles = [c.ties(count) for c, count in zip(self.chances, counts.tolist(), strict=True)]
        if all(len(shuffle) == scores.shape[1] for shuffle in shuffles):
            order = torch.stack(shuffles).to(scores.device)
            order = order.gather(1, scores.gather(1, order).argsort(dim=1, stable=True))
            return torch.empty_like(order).scatter_(1, order, places)
        ranks, on_host = torch.full(scores.shape, -1), scores.cpu()  # texts, which are short
        for row, removable in enumerate(self.removable.cpu()):
            features = removable.nonzero()[:, 0][shuffles[row]]
            order = features[on_host[row, features].argsort(stable=True)]
            ranks[row, order] = torch.arange(len(order))
        return ranks.to(scores.device)

    def fitted(self, values: Any, what: str) -> Tensor:
        """Maps from outside: like the inputs, or with one value per feature."""
        try:
            found = torch.as_tensor(values.copy() if isinstance(values, np.ndarray) else values)
        except (TypeError, ValueError, RuntimeError):
            raise DcapmError(f"{what} must be a tensor, not a {type(values).__name__}.") from None
        shapes = [(len(self), *each) for each in (self.features.shape, self.features.map_shape)]
        for shape in shapes:
            if [n for n in found.shape if n != 1] == [n for n in shape if n != 1]:
                dtype = torch.promote_types(found.dtype, self.inputs.dtype)
                found = found.detach().to(self.inputs.device, dtype).reshape(shape)
                return found.masked_fill(~self.features.spread(self.present), 0)
        wanted = " or ".join(map(str, dict.fromkeys(shapes)))
        raise DcapmError(f"{what} must have shape {wanted}, not {tuple(found.shape)}.")

    def without(self, removed: Tensor) -> "Batch":
        """The batch with the `removed` features (N, F) at their reference values."""
        inputs = torch.where(self.features.spread(removed), self.reference, self.inputs)
        return self.replace(inputs=inputs)


@dataclass
class Maps(Rows):
    """What a method found for each sample. Build it with `maps`."""

    attribution: Tensor
    steps: Tensor
    stop_reason: list[str]
    score_start: Tensor
    score_end: Tensor  # NaN where the method has no end point
    note: list[str]
    trace: list[dict[str, Tensor] | None]
    gap: Tensor | None = None  # |`miss`| over the change, before any power
    short: list[bool] | None = None  # whether a map that promises its sum misses it

    @property
    def failed(self) -> Tensor:
        return ~self._peak().isfinite()

    @property
    def status(self) -> list[str]:
        good = (INCOMPLETE if short else "ok" for short in self.short or [False] * len(self))
        pairs = zip(self._peak().tolist(), good, strict=True)
        return ["failed" if not math.isfinite(p) else word if p else "empty" for p, word in pairs]

    def miss(self) -> Tensor:
        """The map's sum less the change in score. NaN where there is no end point."""
        total = self.attribution.flatten(1).sum(1, dtype=torch.float64)
        return total - (self.score_start.double() - self.score_end.double())

    def incomplete(self, coarse: bool) -> Tensor:
        """Where the sum is further off than `PROMISE`, and than the scores' rounding explains."""
        rounding = (1e-2 if coarse else 1e-5) * (self.score_start.abs() + self.score_end.abs())
        return self.miss().abs() > rounding.maximum(
            PROMISE * (self.score_start - self.score_end).abs()
        )

    def raised(self, power: float) -> "Maps":
        """To a power, with their signs. In float64 if float32 would lose them."""
        if power == 1:
            return self
        exact = self.attribution.sign() * self.attribution.double().abs() ** power
        peak = exact.flatten(1).abs().amax(1)
        lost = (peak > 1e37) | ((peak > 0) & (peak < 1e-25))
        return self.replace(attribution=exact if lost.any() else exact.to(self.attribution.dtype))

    def _peak(self) -> Tensor:
        """Each map's largest magnitude, in two quick passes. Not finite if the sample failed."""
        values = self.attribution.flatten(1)
        peak = torch.maximum(values.amax(1), -values.amin(1))
        return peak.masked_fill(~self.score_start.isfinite(), math.nan)


def maps(attribution: Tensor, score_start: Tensor, steps: int | Tensor = 1, **known: Any) -> Maps:
    """`Maps`, with defaults for the fields that a method has nothing to say about."""
    count = len(attribution)
    fields: dict[str, Any] = {
        "steps": torch.as_tensor(steps, device=attribution.device).expand(count),
        "stop_reason": ["complete"] * count,
        "score_end": torch.full_like(score_start, math.nan),
        "note": [""] * count,
        "trace": [None] * count,
    }
    return Maps(attribution=attribution, score_start=score_start, **(fields | known))


Explained = Iterator[tuple[Batch, Maps]]


def regroup(stream: Iterable[tuple[Batch, Maps]], size: int) -> Explained:
    """Join a stream's parts into groups of at least `size` samples; the last may be smaller."""
    batches: list[Batch] = []
    found: list[Maps] = []
    count = 0
    for batch, part in stream:
        batches.append(batch)
        found.append(part)
        count += len(batch)
        if count >= size:
            yield Batch.join(batches), Maps.join(found)
            batches, found, count = [], [], 0
    if batches:
        yield Batch.join(batches), Maps.join(found)
