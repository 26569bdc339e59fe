"""What a feature is in a picture, a text and a table. Methods and metrics are written over this.

| Kind    | Inputs       | Feature | Its channels |
| picture | (N, C, H, W) | pixel   | colours      |
| text    | (N, T, D)    | token   | hidden units |
| table   | (N, ...)     | element | one          |

Per-feature tensors are (N, F).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

Kind = Literal["picture", "text", "table"]
KINDS: tuple[Kind, ...] = ("picture", "text", "table")


@dataclass(frozen=True)
class Mask:
    """The grid of cells that a path fades, and the linear map u from cells to the input."""

    shape: tuple[int, ...]  # of one sample's cells
    pool: Callable[[Tensor], Tensor]  # from the input's shape to that of u(m)
    up: Callable[[Tensor], Tensor]  # u
    down: Callable[[Tensor], Tensor]  # the transpose of u


@dataclass(frozen=True)
class Features:
    kind: Kind
    shape: tuple[int, ...]  # of one input

    @property
    def map_shape(self) -> tuple[int, ...]:
        """The shape of a map with one value per feature."""
        if self.kind == "picture":
            return (1, *self.shape[1:])
        return (self.shape[0], 1) if self.kind == "text" else self.shape

    @property
    def count(self) -> int:
        return math.prod(self.map_shape)

    def grouped(self, values: Tensor) -> Tensor:
        """A map or an input as (N, F, channels)."""
        if self.kind == "picture":
            return values.flatten(2).transpose(1, 2)
        return values if self.kind == "text" else values.flatten(1)[..., None]

    def spread(self, values: Tensor) -> Tensor:
        """Per-feature values in a shape that broadcasts over the inputs."""
        return values.reshape(len(values), *self.map_shape)

    def signed(self, attribution: Tensor) -> Tensor:
        return self.grouped(attribution).sum(2)

    def magnitude(self, attribution: Tensor) -> Tensor:
        """Importance: the L2 norm over a token's hidden units, else the sum of absolute values."""
        grouped = self.grouped(attribution).double()  # squares of tiny maps underflow in float32
        return grouped.norm(dim=2) if self.kind == "text" else grouped.abs().sum(2)

    def mask(self, like: Tensor, size: int | tuple[int, int], share_tokens: bool = False) -> Mask:
        """A grid over a picture; otherwise one cell per element, or per hidden unit."""
        if self.kind == "picture":
            grid = (size, size) if isinstance(size, int) else size
            rows, columns = (_bilinear(grid[axis], self.shape[1 + axis], like) for axis in (0, 1))
            return Mask(
                (1, *grid),
                pool=lambda values: values.sum(1, keepdim=True),
                up=lambda cells: rows @ (cells @ columns.T),
                down=lambda values: rows.T @ (values @ columns),
            )
        if self.kind == "text" and share_tokens:
            return Mask(
                (1, self.shape[1]),
                pool=_same,
                up=lambda cells: cells.expand(-1, *self.shape),
                down=lambda values: values.sum(1, keepdim=True),
            )
        return Mask(self.shape, pool=_same, up=_same, down=_same)


def _same(values: Tensor) -> Tensor:
    return values


def _bilinear(cells: int, pixels: int, like: Tensor) -> Tensor:
    """Linear interpolation along one side, as a (pixels, cells) matrix."""
    identity = torch.eye(cells, dtype=like.dtype, device=like.device)
    return functional.interpolate(identity[None], pixels, mode="linear", align_corners=False)[0].T


def per_sample(values: Tensor, like: Tensor) -> Tensor:
    """One value per sample, in a shape that broadcasts over `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def whole(share: float | Tensor, total: Tensor) -> Tensor:
    """floor(share * total), where rounding must not turn 0.7 * 10 into 6."""
    return (share * total.double() + 1e-9).floor().long()


def lower_quantile(values: Tensor, share: float, valid: Tensor) -> Tensor:
    """Each row's quantile over its `valid` entries, by the "lower" rule. Both are (N, F)."""
    index = (share * (valid.sum(1, keepdim=True) - 1).clamp(min=0).double()).long()
    # Enough of the other entries go below all valid ones to put each row's quantile at one place.
    place = int(share * (values.shape[1] - 1))
    below = (~valid).cumsum(1, dtype=torch.int32) <= place - index
    padded = values.where(valid, torch.where(below, -math.inf, math.inf))
    return padded.kthvalue(place + 1, dim=1).values


def smooth(pictures: Tensor, kernel: Tensor, padding: str) -> Tensor:
    """Convolve each channel with the outer product of an odd-sized `kernel` with itself."""
    reach = len(kernel) // 2

    def matrix(side: int) -> Tensor:
        identity = torch.eye(side, dtype=pictures.dtype, device=pictures.device)[:, None]
        padded = functional.pad(identity, (reach, reach), mode=padding)
        return functional.conv1d(padded, kernel.to(pictures)[None, None])[:, 0]

    return matrix(pictures.shape[2]).T @ pictures @ matrix(pictures.shape[3])


def blur(pictures: Tensor, pixels: float = 16) -> Tensor:
    """A Gaussian blur of so many pixels at 224. The default hides objects and keeps the colours."""
    sigma = pixels * min(pictures.shape[2:]) / 224
    reach = math.ceil(3 * sigma)
    kernel = torch.exp(-0.5 * (torch.arange(-reach, reach + 1, dtype=torch.float64) / sigma) ** 2)
    return smooth(pictures, kernel / kernel.sum(), "replicate")
