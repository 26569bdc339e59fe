"""3x3 convolutions on a CPU with a quarter of the products: Winograd's F(4x4, 3x3).

A tile of 6x6 inputs becomes 36 values, each is multiplied by its own matrix over the channels, and
the 36 results become 4x4 outputs. With the channels last, either transform is a set of short
weighted sums of rows, which `embedding_bag` computes in one sweep, padding included. The method is
Lavin and Gray's (arXiv:1509.09308).
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dcapm.network.kernels import product

# The points p/q at which the polynomials are evaluated. They round less than 0, ±1, ±2 and
# infinity. Read backwards they are their own reciprocals, so a flipped kernel has the same 36
# matrices in reverse order, and the gradient needs none of its own.
POINTS = ((0, 1), (2 / 3, 1), (-2 / 3, 1), (1, -2 / 3), (1, 2 / 3), (1, 0))
TILE, SIDE, VALUES = 4, 6, 36
TILES = 256  # for each thread in a piece: few enough for the cache, enough to pay for the matrices
WORKSPACE = 2**22  # the most numbers in a transformed piece, which should not need fresh pages
MOST_GROUPED = 256 * 256
GROUPS = ([0, 0], [1, 1], [1, 1], VALUES)  # padding, stride, dilation and groups


def _evaluation(terms: int) -> Tensor:
    rows = [[p**n * q ** (terms - 1 - n) for n in range(terms)] for p, q in POINTS]
    return torch.tensor(rows, dtype=torch.float64, device="cpu")


def _both_ways(matrix: Tensor) -> Tensor:
    """For a flattened square, along its rows and columns."""
    matrix = (matrix * (matrix.abs() > 1e-9)).contiguous()
    return torch.kron(matrix, matrix).float()


KERNEL = _both_ways(_evaluation(3))
INWARD = _both_ways(_evaluation(SIDE).inverse().T)
OUTWARD = _both_ways(_evaluation(TILE).T)


class Products:
    """The 36 matrices of a kernel, (36, outputs, inputs), which take four times its memory.

    Small ones run as one grouped convolution, with a tile's values side by side, which is kind to
    the cache. That needs packed copies of the matrices, so large ones run one by one.
    """

    def __init__(self, matrices: Sequence[Tensor]) -> None:
        self.matrices, self.widest = matrices, max(matrices[0].shape)
        self.grouped = matrices[0].numel() <= MOST_GROUPED
        self._by_shape: dict[torch.Size, Tensor] = {}
        self._by_layout: dict[bytes, Tensor] = {}

    @classmethod
    def of(cls, weight: Tensor) -> "Products":
        return cls(list((KERNEL @ weight.reshape(-1, 9).T).view(-1, *weight.shape[:2])))

    @cached_property
    def flipped(self) -> "Products":
        """Of the convolution that gives the gradient at this one's inputs."""
        return Products([each.T for each in self.matrices[::-1]])

    def __call__(self, values: Tensor) -> Tensor:
        if not self.grouped:
            return torch.cat(list(map(product, values.chunk(VALUES), self.matrices)))
        tiles = values.view(1, 1, len(values) // VALUES, -1).permute(0, 3, 1, 2)
        found: Tensor = torch.ops.mkldnn._convolution_pointwise(
            tiles, self._packed(tiles.shape), None, *GROUPS, "none", [], ""
        )
        return found.permute(0, 2, 3, 1).reshape(len(values), -1)

    def _packed(self, shape: torch.Size) -> Tensor:
        """In the layout that oneDNN wants for this shape. Most shapes share one."""
        if shape not in self._by_shape:
            weight = torch.cat(list(self.matrices))[..., None, None]
            packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *GROUPS, shape)
            layout = torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy().tobytes()
            self._by_shape[shape] = self._by_layout.setdefault(layout, packed)
        return self._by_shape[shape]


def convolved(
    pictures: Tensor, products: Products, padding: Sequence[int], bias: Tensor | None = None
) -> Tensor:
    """It takes a few pictures, or a band of one, at a time."""
    pictures, (above, beside) = pictures.detach().permute(0, 2, 3, 1), padding
    height, width = pictures.shape[1] + 2 * above - 2, pictures.shape[2] + 2 * beside - 2
    tiles = min(TILES * torch.get_num_threads(), WORKSPACE // (VALUES * products.widest))
    rows = TILE * max(tiles // -(-width // TILE), 1)
    found, done = pictures.new_empty(len(pictures) * height * width, len(products.matrices[0])), 0
    for some in pictures.split(max(rows // (height + -height % TILE), 1)):
        for top in range(-above, height - above, rows):
            end = min(top + rows, height - above) + 2
            band = some[:, max(top, 0) : end].contiguous()
            pads = (beside, beside, max(-top, 0), max(end - some.shape[1], 0))
            inward, outward = _sums(band.shape[:3], pads, products.grouped)
            piece = outward.of(products(inward.of(band.flatten(0, 2))))
            torch.add(piece, 0 if bias is None else bias, out=found[done : done + len(piece)])
            done += len(piece)
    return found.view(len(pictures), height, width, -1).permute(0, 3, 1, 2)


def pulled_back(gradient: Tensor, products: Products, padding: Sequence[int]) -> Tensor:
    """The gradient at the inputs."""
    return convolved(gradient, products.flipped, [2 - pad for pad in padding])


class Sums(NamedTuple):
    """A sparse matrix, row after row."""

    columns: Tensor
    starts: Tensor
    weights: Tensor

    def of(self, rows: Tensor) -> Tensor:
        return functional.embedding_bag(
            self.columns,
            rows,
            self.starts,
            mode="sum",
            per_sample_weights=self.weights,
            include_last_offset=True,
        )


@lru_cache(64)
def _sums(shape: torch.Size, pads: tuple[int, ...], by_tile: bool) -> tuple[Sums, Sums]:
    """From the pixels (N, H, W) to their tiles' values, and from their products to the outputs."""
    pixels = functional.pad(torch.arange(shape.numel()).view(shape), pads, value=-1)
    height, width = pixels.shape[1] - 2, pixels.shape[2] - 2
    pixels = functional.pad(pixels, (0, -width % TILE, 0, -height % TILE), value=-1)
    tiles = pixels.unfold(1, SIDE, TILE).unfold(2, SIDE, TILE).flatten(3)
    axis, terms = 3 if by_tile else 0, tiles[..., None, :]
    inward = [each.movedim(3, axis) for each in (terms, INWARD * (terms >= 0))]
    products = torch.arange(tiles.numel()).view(tiles.movedim(3, axis).shape).movedim(axis, 3)
    down, across = torch.arange(height)[:, None], torch.arange(width)
    outward = products[:, down // TILE, across // TILE], OUTWARD[down % TILE * TILE + across % TILE]
    return _sparse(*inward), _sparse(*outward)


def _sparse(columns: Tensor, weights: Tensor) -> Sums:
    """Each has one sum's terms along its last axis."""
    columns, weights = torch.broadcast_tensors(columns.int(), weights)
    used = weights.bool()
    starts = functional.pad(used.sum(-1).flatten().cumsum(0), (1, 0))
    return Sums(columns[used], starts.int(), weights[used])
