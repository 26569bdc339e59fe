"""The Wisconsin breast cancer table among columns of noise, which are dummies by construction."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from dcapm.data import Dataset, Item, in_seeded_order
from dcapm.hashing import digest, seed_from
from dcapm.options import Range

KIND = "table"
HAS_FILLER = True
REVISION = 1  # raise it when the same options come to give other rows


def load(root: Path, *, noise_columns: Annotated[int, Range(1, 1000)]) -> Dataset:
    from sklearn.datasets import load_breast_cancer

    source = load_breast_cancer()
    real = (source.data - source.data.mean(0)) / source.data.std(0)
    # Mixed in among the real columns, so that no position gives them away.
    filler = np.random.RandomState(42).permutation(real.shape[1] + noise_columns) < noise_columns
    rows = [PlantedRow(real, number, filler) for number in range(len(real))]
    items = [Item(str(r.number), r.draw, int(source.target[r.number]), planted=r) for r in rows]
    items, half = in_seeded_order(items, "split 42"), len(items) // 2
    return Dataset(
        items[:half],
        source.target_names.tolist(),
        lambda: items[half:],
        columns=len(filler),
        variant=f"{noise_columns} {REVISION}",
        notes=[f"Filler: {noise_columns} columns of noise among {real.shape[1]} real ones."],
    )


@dataclass(frozen=True, eq=False)
class PlantedRow:
    real: Any  # the whole table
    number: int
    filler: Any

    def draw(self, filling: int = 0, placing: int = 0) -> list[float]:
        """Each noise column copies a real one from a random row, so that the two look alike."""
        random = np.random.RandomState(np.random.PCG64(seed_from(self.number, filling)))
        count, (rows, columns) = self.filler.sum(), self.real.shape
        row = np.empty(len(self.filler))
        row[~self.filler] = self.real[self.number]
        row[self.filler] = self.real[random.randint(rows, size=count), np.arange(count) % columns]
        return list(row.round(6).tolist())  # the last bits of a mean differ between machines

    def mask(self) -> Any:
        return self.filler

    def origin(self) -> str:
        return digest(self.draw())
