"""The small network that we train on a user's table, and the encoding that it takes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dcapm.columns import Columns
from dcapm.data import Dataset
from dcapm.errors import DcapmError
from dcapm.features import Features
from dcapm.models import Model
from dcapm.models.encoders import Encoded, Encoder

MOST_CATEGORIES = 32  # in a column. The rarer ones count as one more
FEWEST_ROWS = 10
DROPOUT = 0.1


class Coding(NamedTuple):
    """A column's slots: its standardised number, then its category as one-hot less the shares.

    So zeros are the average row. A missing number is the mean, and a category beside "present".
    """

    scale: tuple[float, float] | None  # the mean and std of a column of numbers
    categories: list[Any]  # all others share a last slot
    shares: list[float]


def _coding(values: Sequence[Any], categorical: bool) -> Coding:
    scale = None
    if not categorical:
        known = np.array([value for value in values if value is not None] or [0.0])
        scale = float(known.mean()), float(known.std()) if np.ptp(known) else 1.0
        if None not in values:
            return Coding(scale, [], [])
        values = [value is None for value in values]
    counts = dict(Counter(values).most_common(MOST_CATEGORIES))
    sizes = [*counts.values(), len(values) - sum(counts.values())]
    return Coding(scale, list(counts), [size / len(values) for size in sizes])


@dataclass(frozen=True)
class RowEncoder(Encoder):
    """A row as (columns, slots), or as (columns,) if it is all numbers."""

    names: list[str]
    codings: list[Coding]
    cheap = True

    @cached_property
    def slots(self) -> int:
        return 1 + max(len(coding.shares) for coding in self.codings)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.names), self.slots) if self.slots > 1 else (len(self.names),)

    def __call__(self, content: Any) -> Encoded:
        row = np.zeros((len(content), self.slots), np.float32)
        for slots, value, (scale, known, shares) in zip(row, content, self.codings, strict=True):
            if scale and value is not None:
                slots[0] = (value - scale[0]) / scale[1]
            category = value is None if scale else value
            # One that training never saw says nothing, so it stays at the average.
            if shares and shares[place := known.index(category) if category in known else -1]:
                slots[1 : 1 + len(shares)] -= shares
                slots[1 + place % len(shares)] += 1
        return Encoded(torch.from_numpy(row).view(self.shape))

    def tokens(self, sample: Encoded) -> list[str]:
        return list(self.names)

    def describe(self) -> Any:
        return self.codings


class Network(nn.Module):
    """A linear model plus two hidden layers. A quantity comes out in the label's units."""

    def __init__(
        self, encoder: RowEncoder, width: int, outputs: int, mean: float = 0.0, std: float = 1.0
    ) -> None:
        super().__init__()
        self.FEATURES = Columns if encoder.slots > 1 else Features
        counts = torch.tensor([len(coding.shares) for coding in encoder.codings])
        slot = torch.arange(encoder.slots)
        self.one_hot = nn.Buffer((slot > 0) & (slot <= counts[:, None]))
        used = self.one_hot.clone()
        used[:, 0] = torch.tensor([bool(coding.scale) for coding in encoder.codings])
        self.used = nn.Buffer(used.flatten().nonzero()[:, 0])
        self.units = nn.Buffer(torch.tensor([mean, std]))
        self.linear = nn.Linear(len(self.used), outputs)
        first = (nn.Linear(len(self.used), width), nn.SiLU(), nn.Dropout(DROPOUT))
        self.deep = nn.Sequential(
            *first, nn.Linear(width, width), nn.SiLU(), nn.Linear(width, outputs)
        )

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.reshape(-1, *self.one_hot.shape)
        # A category's slots sum to zero. Held to that, one filled with any constant is the average.
        level = (rows * self.one_hot).sum(2, True) / self.one_hot.sum(1, True).clamp(min=1)
        values = (rows - level * self.one_hot).flatten(1)[:, self.used]
        outputs: Tensor = self.linear(values) + self.deep(values)
        return self.units[0] + self.units[1] * outputs


def untrained(table: Dataset, width: int) -> Model:
    items = table.training_items()
    if len(items) + len(table.held_out) < FEWEST_ROWS:
        raise DcapmError(f"Training needs at least {FEWEST_ROWS} rows with a label.")
    if len({(item.label, item.value) for item in items}) < 2:
        raise DcapmError("All training rows have the same label, so there is nothing to learn.")
    pairs = zip(zip(*(item.read() for item in items), strict=True), table.header, strict=True)
    codings = [_coding(values, column.categorical) for values, column in pairs]
    encoder = RowEncoder([column.name for column in table.header], codings)
    if table.classes:
        return Model(Network(encoder, width, len(table.classes)), encoder, table.classes)
    values = np.array([item.value for item in items])
    network = Network(encoder, width, 1, float(values.mean()), float(values.std()))
    return Model(network, encoder, [table.quantity], output="value")
