"""A hidden tensor as feature maps, from the places of its values."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dcapm.features import resized
from dcapm.network.tracing import BITS, FULL, Trace, middle_of, travel, unpacked


class Grid(NamedTuple):
    """How to read a tensor as feature maps, whatever the size of its batch."""

    channels: tuple[int, ...]  # the axes along which the place stays the same
    blocks: tuple[int, int]  # the others, flattened, are (blocks[0], samples, blocks[1])
    cells: Tensor  # (copies, h, w): where each cell is among one sample's positions
    box: tuple[float, ...]  # for each axis, the shares at which it starts and ends

    @classmethod
    def plain(cls, shape: Sequence[int]) -> "Grid | None":
        """Of a tensor that is known to be (N, C, h, w)."""
        cells = torch.arange(count := math.prod(shape[2:])).view(1, *shape[2:])
        return cls((1,), (1, count), cells, (0, 1) * len(shape[2:])) if count > 1 else None

    @property
    def whole(self) -> bool:
        """False if some positions, such as class tokens, lie nowhere on the picture."""
        return self.cells.numel() == math.prod(self.blocks)

    @property
    def share(self) -> float:
        """How much of the picture it covers."""
        return math.prod(
            end - start for start, end in zip(self.box[::2], self.box[1::2], strict=True)
        )

    def positions(self, values: Tensor) -> Tensor:
        """As (N, C, positions), with those that are off the grid."""
        moved = values.movedim(self.channels, tuple(range(len(self.channels))))
        count = math.prod(moved.shape[: len(self.channels)])
        split = moved.reshape(count, self.blocks[0], -1, self.blocks[1])
        return split.permute(2, 0, 1, 3).flatten(2)

    def read(self, values: Tensor) -> Tensor:
        """As (N, C, h, w), the same way up as the picture."""
        found, cells = self.positions(values), self.cells.flatten()
        first = int(cells[0])
        in_order = torch.equal(cells, torch.arange(first, first + len(cells)))
        found = found[..., slice(first, first + len(cells)) if in_order else cells]
        return found.unflatten(2, self.cells.shape).flatten(1, 2)

    def written(self, values: Tensor, maps: Tensor) -> Tensor:
        """A copy of `values` that `read` turns into `maps`."""
        index = self.read(torch.arange(values.numel(), device=values.device).view(values.shape))
        return values.flatten().index_put((index,), maps).view(values.shape)

    def enlarged(self, maps: Tensor, size: Sequence[int]) -> Tensor:
        """Maps (N, C, h, w) at the picture's size, with zeros where the model cropped it."""
        ends = [round(at * (size[n // 2] - 1)) for n, at in enumerate(self.box)]
        axes = list(zip(ends[::2], ends[1::2], size, strict=True))
        maps = resized(maps, [last - first + 1 for first, last, _ in axes])
        pads = [pad for first, last, side in axes[::-1] for pad in (first, side - 1 - last)]
        return functional.pad(maps, pads) if any(pads) else maps


def grid_of(trace: Trace | None, samples: int) -> Grid | None:
    if trace is None or trace.table:
        return None
    places, channels = trace.places, []
    for axis, size in enumerate(places.shape):
        if size > 1 and torch.equal(places, places.narrow(axis, 0, 1).expand_as(places)):
            places = places.narrow(axis, 0, 1)
            channels.append(axis)
    if not channels and list(places.shape).count(1) <= (samples == 1):  # nor a single channel
        # Channels may hold neighbours, as after joined branches. Rows and columns reach further.
        for axis in sorted(range(places.ndim), key=lambda axis: travel(places, axis)):
            grid = _arranged(middle_of(places, [axis]), (axis,), samples)
            if grid and places.shape[axis] > 1 and min(sides := grid.cells.shape[1:]) > 1:
                if travel(places, axis) * (min(sides) - 1) < FULL:
                    return grid
                break
    return _arranged(places, tuple(channels), samples)


def _arranged(places: Tensor, channels: tuple[int, ...], samples: int) -> Grid | None:
    """The grid, if each sample has every pair of a row and a column equally often."""
    places = places.flatten()
    first, last = ((places >> 2 * BITS == n).nonzero()[:, 0] for n in (1, samples))
    if not len(first) or len(first) != len(last):
        return None
    run = int(last[0] - first[0]) if samples > 1 else len(places)
    if run <= 0 or len(places) % (run * samples) or (first // run % samples).any():
        return None
    if not torch.equal(last, first + run * (samples - 1)):
        return None
    ordered, order = places[first].sort(stable=True)
    distinct, counts = ordered.unique_consecutive(return_counts=True)
    rows, columns = (part.unique() for part in unpacked(distinct)[1:])
    if not 1 < len(distinct) == len(rows) * len(columns) or (counts != counts[0]).any():
        return None
    cells = (first // (run * samples) * run + first % run)[order].view(len(rows), len(columns), -1)
    blocks = (len(places) // (run * samples), run)
    return Grid(channels, blocks, cells.movedim(2, 0), (*_span(rows), *_span(columns)))


def _span(lines: Tensor) -> tuple[float, float]:
    """The share of the picture that rows cover. A margin below one row is only the stride's."""
    low, high = int(lines[0]) / FULL, int(lines[-1]) / FULL
    step = (high - low) / (len(lines) - 1) if len(lines) > 1 else 1
    return (0, 1) if max(low, 1 - high) <= step else (low, high)
