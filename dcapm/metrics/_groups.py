"""Features that are removed together. A grouping is each feature's group number, (F,)."""

import math

import torch
from torch import Tensor

from dcapm.features import Features


def patches(features: Features, side: int) -> Tensor:
    """Squares of this side, cut off at the far borders."""
    places = [torch.arange(length) // side for length in features.shape[1:]]
    grid = [int(place[-1]) + 1 for place in places]
    numbers = torch.arange(math.prod(grid)).view(grid)
    return numbers[torch.meshgrid(places, indexing="ij")].flatten()


def summed(values: Tensor, group: Tensor) -> Tensor:
    """From (N, F) to (N, groups)."""
    totals = values.new_zeros(len(values), int(group.max()) + 1, dtype=torch.float64)
    return totals.index_add_(1, group, values.double())
