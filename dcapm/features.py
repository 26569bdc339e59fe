"""What a feature is in each kind of input. Methods and metrics are written over this.

| Kind    | Class      | Inputs          | Feature | Its channels |
| picture | `Pixels`   | (N, C, H, W)    | pixel   | colours      |
| signal  | `Signal`   | (N, C, T)       | moment  | C            |
| volume  | `Volume`   | (N, C, D, H, W) | voxel   | C            |
| text    | `Tokens`   | (N, T, D)       | token   | hidden units |
| table   | `Features` | (N, ...)        | element | one          |

Per-feature tensors are (N, F). What differs between kinds is asked of these classes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor
from torch.nn import functional

Kind = Literal["picture", "signal", "volume", "text", "table"]
SPATIAL = ("picture", "signal", "volume")
UNPADDED = (*SPATIAL, "table")


@dataclass(frozen=True)
class Mask:
    """The grid of cells that a path fades, and the linear map u from cells to the input."""

    shape: tuple[int, ...]  # of one sample's cells
    pool: Callable[[Tensor], Tensor]  # from the input's shape to that of u(m)
    up: Callable[[Tensor], Tensor]  # u
    down: Callable[[Tensor], Tensor]  # the transpose of u


@dataclass(frozen=True)
class Features:
    shape: tuple[int, ...]  # of one input
    kind: ClassVar[Kind] = "table"
    spatial: ClassVar[bool] = False  # whether features have neighbours and channels
    coloured: ClassVar[bool] = False  # whether values are colours, with a known range
    axes: ClassVar[int] = 0  # how many dimensions a spatial input has, with its batch
    padded: ClassVar[bool] = False  # whether inputs differ in length, and the network takes a mask

    @property
    def map_shape(self) -> tuple[int, ...]:
        """The shape of a map with one value per feature."""
        return self.shape

    @property
    def count(self) -> int:
        return math.prod(self.map_shape)

    @property
    def colours(self) -> int:
        return 1

    def grouped(self, values: Tensor) -> Tensor:
        """A map or an input as (N, F, channels)."""
        return values.flatten(1)[..., None]

    def spread(self, values: Tensor) -> Tensor:
        """Per-feature values in a shape that broadcasts over the inputs."""
        return values.reshape(len(values), *self.map_shape)

    def signed(self, attribution: Tensor) -> Tensor:
        return self.grouped(attribution).sum(2)

    def reported(self, attribution: Tensor) -> Tensor:
        """A method's map as it is handed out."""
        return attribution

    def magnitude(self, attribution: Tensor) -> Tensor:
        """Importance. In float64, because squares of tiny maps underflow."""
        return self.grouped(attribution).double().abs().sum(2)

    def mask(self, like: Tensor, size: int | Sequence[int], share_tokens: bool = False) -> Mask:
        return Mask(self.shape, pool=_same, up=_same, down=_same)

    def groups(self, cells: int) -> Tensor:
        """A number for each set of features that a perturbation removes at once."""
        return torch.arange(self.count).view(self.map_shape)

    def deleted(self, reference: Tensor) -> Tensor:
        """What Deletion leaves."""
        return reference

    def hidden(self, inputs: Tensor, reference: Tensor) -> Tensor:
        """What Insertion starts from."""
        return reference

    def real(self, present: Tensor) -> Tensor | slice:
        """The index of one input without its padding."""
        return slice(None)


class Pixels(Features):
    kind: ClassVar[Kind] = "picture"
    spatial, coloured, axes = True, True, 4

    @property
    def map_shape(self) -> tuple[int, ...]:
        return (1, *self.shape[1:])

    @property
    def colours(self) -> int:
        return self.shape[0]

    def grouped(self, values: Tensor) -> Tensor:
        return values.flatten(2).transpose(1, 2)

    def mask(self, like: Tensor, size: int | Sequence[int], share_tokens: bool = False) -> Mask:
        grid = [size] * len(self.shape[1:]) if isinstance(size, int) else size
        ups = [_linear(*sizes, like) for sizes in zip(grid, self.shape[1:], strict=True)]
        return Mask(
            (1, *grid),
            pool=lambda values: values.sum(1, keepdim=True),
            up=lambda cells: along(cells, ups, last_first=True),
            down=lambda values: along(values, [up.T for up in ups], last_first=True),
        )

    def groups(self, cells: int) -> Tensor:
        grid = [min(cells, side) for side in self.shape[1:]]
        numbers = torch.arange(math.prod(grid)).view(1, 1, *grid)
        return functional.interpolate(numbers.double(), self.shape[1:])[0].long()

    def deleted(self, reference: Tensor) -> Tensor:
        return torch.zeros_like(reference)  # as in RISE: the mean colour

    def hidden(self, inputs: Tensor, reference: Tensor) -> Tensor:
        return smooth(inputs, rise_kernel(), "constant")


class Signal(Pixels):
    kind: ClassVar[Kind] = "signal"
    coloured, axes = False, 3
    # Zero and a slight blur are the conventions for photos. Here they may leave the evidence.
    deleted, hidden = Features.deleted, Features.hidden


class Volume(Signal):
    kind, axes = "volume", 5


class Tokens(Features):
    kind, padded = "text", True

    @property
    def map_shape(self) -> tuple[int, ...]:
        return self.shape[0], 1

    def grouped(self, values: Tensor) -> Tensor:
        return values

    def magnitude(self, attribution: Tensor) -> Tensor:
        return attribution.double().norm(dim=2)

    def mask(self, like: Tensor, size: int | Sequence[int], share_tokens: bool = False) -> Mask:
        if not share_tokens:
            return super().mask(like, size)
        return Mask(
            (1, self.shape[1]),
            pool=_same,
            up=lambda cells: cells.expand(-1, *self.shape),
            down=lambda values: values.sum(1, keepdim=True),
        )

    def real(self, present: Tensor) -> Tensor | slice:
        return present


KINDS: dict[Kind, type[Features]] = {
    each.kind: each for each in (Pixels, Signal, Volume, Tokens, Features)
}


def _same(values: Tensor) -> Tensor:
    return values


def _linear(cells: int, pixels: int, like: Tensor) -> Tensor:
    """Linear interpolation along one side, as a (pixels, cells) matrix."""
    identity = torch.eye(cells, dtype=like.dtype, device=like.device)
    return functional.interpolate(identity[None], pixels, mode="linear", align_corners=False)[0].T


def along(values: Tensor, matrices: Sequence[Tensor], last_first: bool = False) -> Tensor:
    """Apply one matrix to each of the last axes. Paths amplify the order's rounding."""
    pairs = list(enumerate(matrices[::-1]))
    for depth, matrix in pairs if last_first else pairs[::-1]:
        if depth:
            values = (matrix @ values.flatten(-depth)).unflatten(-1, values.shape[-depth:])
        else:
            values = values @ matrix.T
    return values


def resized(maps: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    mode = ("linear", "bilinear", "trilinear")[len(size) - 1]
    return functional.interpolate(maps, tuple(size), mode=mode, align_corners=align_corners)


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
    """Convolve each channel with an odd-sized, symmetric `kernel` along every axis."""
    reach = len(kernel) // 2
    if pictures.ndim == 3 or max(pictures.shape[2:]) > 512:  # too long for a matrix
        for axis in range(2, pictures.ndim):
            lines = pictures.movedim(axis, -1)
            padded = functional.pad(lines.flatten(1, -2), (reach, reach), mode=padding)
            spectra = [
                torch.fft.rfft(each.to(padded), padded.shape[2]) for each in (padded, kernel)
            ]
            wide = torch.fft.irfft(spectra[0] * spectra[1], padded.shape[2])
            pictures = wide[..., 2 * reach :].reshape(lines.shape).movedim(-1, axis)
        return pictures

    def matrix(side: int) -> Tensor:
        identity = torch.eye(side, dtype=pictures.dtype, device=pictures.device)[:, None]
        padded = functional.pad(identity, (reach, reach), mode=padding)
        return functional.conv1d(padded, kernel.to(pictures)[None, None])[:, 0]

    return along(pictures, [matrix(side).T for side in pictures.shape[2:]])


def blur(pictures: Tensor, pixels: float = 16) -> Tensor:
    """A Gaussian blur of so many pixels at 224. The default hides objects and keeps the colours."""
    sigma = pixels * min(pictures.shape[2:]) / 224
    reach = math.ceil(3 * sigma)
    kernel = torch.exp(-0.5 * (torch.arange(-reach, reach + 1, dtype=torch.float64) / sigma) ** 2)
    return smooth(pictures, kernel / kernel.sum(), "replicate")


def rise_kernel() -> Tensor:
    """A Gaussian of sigma 5, cut at 4 sigma and folded into 11 taps by reflection: nearly flat."""
    offsets = torch.arange(-20, 21)
    bell = torch.exp(-0.5 * (offsets.double() / 5) ** 2)
    return bell.new_zeros(11).index_add_(0, (offsets + 5) % 11, bell / bell.sum())
