"""The cells along which DCAPM+ steers: a fine grid over a picture, a text's tokens, or columns."""

import math

import torch
from torch import Tensor

from dcapm.features import Features, along, per_sample

MOST_CELLS = 56  # per side of a picture
FLAT = 0.02  # of a picture's mean distance from its reference


class Cells:
    def __init__(self, features: Features, like: Tensor, width: float) -> None:
        grid = [min(MOST_CELLS, side) for side in like.shape[2:]]
        self.mask = type(features)(features.map_shape).mask(like, grid)
        self._picture = features.spatial
        self._places = None  # of the rows and the columns, in widths
        if self._picture and width:
            self._places = [torch.arange(side).to(like) / (width * side) for side in grid]

    def smooth(self, values: Tensor, widths: float = 1) -> Tensor:
        """Spread each of a picture's cells over its neighbours, by a Gaussian cut at the border."""
        if self._places is None:
            return values
        gaps = ((place[:, None] - place) / widths for place in self._places)
        return along(values, [(-(gap**2) / 2).softmax(0) for gap in gaps])

    def grain(self, distance: Tensor) -> Tensor:
        """Each feature's part of its cell's credit. A pixel's follows its `distance` to go."""
        if not self._picture:
            return torch.ones_like(distance)
        around = self.mask.up(self.smooth(self.mask.down(distance)))
        # Or, where a picture is flat, the credit would go to its rounding errors.
        return ratio(distance, around + FLAT * per_sample(around.flatten(1).mean(1), around))


def total(values: Tensor) -> Tensor:
    """Each row's sum, in a shape that broadcasts over it."""
    return per_sample(values.flatten(1).sum(1), values)


def ratio(values: Tensor, size: Tensor) -> Tensor:
    """Zero where `size` is."""
    return values / size.to(values).masked_fill(size == 0, math.inf)


def unit(values: Tensor, weight: Tensor, power: int = 2) -> Tensor:
    """Scaled so that the weighted mean of |values|^power is 1."""
    values = ratio(values, per_sample(values.flatten(1).abs().amax(1), values))  # or it underflows
    return ratio(values, ratio(total(values.abs() ** power * weight), total(weight)) ** (1 / power))


def decayed(left: Tensor, speed: Tensor, amount: Tensor) -> Tensor:
    """Let each cell of `left` decay at its `speed`, until their sum has fallen by `amount`."""
    amount = torch.minimum(amount, 0.9 * total(left * (speed > 0)))
    time = torch.zeros_like(amount)
    for _ in range(8):  # Newton's method, which here never overshoots
        rest = left * torch.exp(-time * speed)
        time += ratio(amount - total(left - rest), total(rest * speed))
    return left * torch.exp(-time * speed)
