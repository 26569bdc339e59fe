"""TwoMoons and Circles, with a third feature of pure noise (D.4)."""

from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from dcapm.data import Dataset, Item
from dcapm.options import NonNegative, Seed

KIND = "table"
POINTS = 2000  # in each split


def load(
    root: Path, *, shape: Literal["moons", "circles"], noise: NonNegative, seed: Seed
) -> Dataset:
    from sklearn.datasets import make_circles, make_moons

    random = np.random.RandomState(seed)
    make = make_moons if shape == "moons" else partial(make_circles, factor=0.5)
    points, labels = make(2 * POINTS, noise=noise, random_state=random)
    rows = np.column_stack([points, random.uniform(points.min(), points.max(), len(points))])
    items = [Item(str(n), row.tolist, int(labels[n])) for n, row in enumerate(rows)]
    classes = ("upper", "lower") if shape == "moons" else ("outer", "inner")
    return Dataset(items[:POINTS], classes, lambda: items[POINTS:], columns=3)
