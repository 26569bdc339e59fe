"""Following a picture's pixels through a network.

In one pass, every value carries a *place*: its sample, row and column. What moves values moves
their places, what combines neighbours gives their middle, and attention answers at the place of
its query. So neither global attention nor the weights can blur the result, as they would blur a
gradient. An unknown operation gives no places, which leads to a refusal and not to a guess.
"""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

BITS = 24  # a place is one integer: sample + 1, row, column. Zero is no place
FULL = 2**BITS - 1  # the last row or column


# ATen's operations, beyond those that it tags as pointwise.
_IN_PLACE = re.compile(
    r"(batch|group|layer|rms)_norm|softmax|dropout|to_copy|clone|cumsum|fill$|^zero$|^hard|elu"
    r"|silu|mish|sigmoid|softplus|threshold"
)
_RESIZES = re.compile(r"(avg|max)_pool\dd|^upsample_")
_REDUCES = {"mean", "sum", "amax", "amin", "max", "min", "var", "std", "var_mean", "std_mean"}
_REDUCES |= {"logsumexp", "linalg_vector_norm"}
_MOVES = {"cat", "stack", "flip", "roll", "rot90", "repeat", "constant_pad_nd", "im2col"}
_MOVES |= {"index", "index_select", "gather", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle"}


class Trace(NamedTuple):
    places: Tensor
    merges: int = 0  # how often neighbours were combined: the operand with the fewest is finest
    table: bool = False  # whether values belong to pairs of places, as attention weights do


class Tracer(TorchDispatchMode):
    """Keeps a place for each element of memory, so views and writes to them need no rule."""

    def __init__(self) -> None:
        super().__init__()
        # None for memory that depends on the input, but has no places.
        self.memory: WeakKeyDictionary[Any, Trace | None] = WeakKeyDictionary()
        self.copies: dict[Any, tuple[Tensor, Tensor]] = {}  # of values that have no places yet
        self.lost_at = ""  # the first operation on maps for which there is no rule

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first use imports the compiler, which takes seconds

    def varies(self, value: Any) -> bool:
        dense = isinstance(value, Tensor) and value.layout == torch.strided
        return dense and value.untyped_storage() in self.memory

    def get(self, tensor: Tensor) -> Trace | None:
        trace = self.memory[tensor.untyped_storage()] if self.varies(tensor) else None
        if trace is None or len(trace.places) != _capacity(tensor):
            return None
        view = trace.places.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        return trace._replace(places=view)

    def put(self, tensor: Tensor, trace: Trace | None) -> None:
        storage = tensor.untyped_storage()
        old = self.get(tensor) if tensor.numel() < _capacity(tensor) else None
        if old:  # the rest of its memory keeps its places
            old.places.copy_(trace.places.clone() if trace else torch.tensor(0))
        elif trace:
            places = torch.zeros(_capacity(tensor), dtype=torch.long)
            view = places.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
            view.copy_(trace.places)
            self.memory[storage] = trace._replace(places=places)
        else:
            self.memory[storage] = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        name = func.overloadpacket.__name__.strip("_")
        given = [each for each in tree_leaves((args, kwargs)) if self.varies(each)]
        outputs = [each for each in tree_leaves(result) if isinstance(each, Tensor)]
        views = func.is_view or torch.Tag.inplace_view in func.tags or name.startswith("unsafe_")
        if views or not outputs or not (given or name.startswith("rand")) or name[:4] == "new_":
            return result
        trace = self._follow(func, name, args, kwargs or {}, given, outputs[0])
        if name == "clone" and trace is None:
            self.copies[result.untyped_storage()] = (args[0], result)
        for output in outputs:
            self.put(output, trace if output.shape == outputs[0].shape else None)
        return result

    def _follow(
        self, func: Any, name: str, args: Any, kwargs: Any, given: list[Tensor], output: Tensor
    ) -> Trace | None:
        traces = [trace for trace in map(self.get, given) if trace and trace.places.numel()]
        if not traces or not output.numel():
            return None
        if name in ("mm", "bmm", "addmm", "baddbmm"):
            return self._product(*args[-2:])
        if name == "copy":
            return self.get(args[1]) or self.get(args[0])
        if name == "index_put" and not self.varies(args[2]):
            return self.get(args[0])
        if torch.Tag.pointwise in func.tags:
            best = min(traces, key=lambda t: (t.places.shape != output.shape, t.table, t.merges))
            for other in given if name == "add" else ():
                if other.shape == output.shape:
                    self._rejoin(other, best)
            return best
        if name in _MOVES:
            return self._moved(func, name, args, kwargs, traces)
        first = self.get(args[0]) if isinstance(args[0], Tensor) else None
        if first is None:
            return None
        if _IN_PLACE.search(name) and args[0].shape == output.shape:
            return first
        if name in _REDUCES:
            named = dict(zip((each.name for each in func._schema.arguments), args, strict=False))
            axes = (named | kwargs).get("dim")
            found = None if axes in (None, []) else _merged(first, tree_leaves(axes))
            return found and found._replace(places=found.places.reshape(output.shape))
        if name.startswith("scaled_dot_product"):
            values = self.get(args[2])
            return _answers(_merged(first, [-1]), values and _merged(values, [-2]))
        if name == "glu":
            return first._replace(places=first.places.chunk(2, args[1] if args[1:] else -1)[0])
        if re.fullmatch(r"(reflection|replication)_pad\dd", name):
            return first._replace(places=functional.pad(first.places, args[1]))
        if name == "convolution":
            return _convolved(first, output.shape, args[1].shape[2:], args[5], args[8])
        if name == "deform_conv2d":
            return _convolved(first, output.shape, args[1].shape[2:], args[9:11], args[11])
        if _RESIZES.search(name):
            return _resized(first, output.shape)
        if output.is_floating_point() and output.ndim > 3 and not name.endswith("_like"):
            self.lost_at = self.lost_at or name
        return None

    def _rejoin(self, branch: Tensor, stream: Trace | None) -> None:
        """A branch that mixed all tokens lies where the stream does to which it is added."""
        if branch.numel() == _capacity(branch) and not self.get(branch):
            self.put(branch, stream)
            if pair := self.copies.pop(branch.untyped_storage(), None):
                self._rejoin(pair[0], self.get(pair[1]))

    def _product(self, left: Tensor, right: Tensor) -> Trace | None:
        rows, columns = self.get(left), self.get(right)
        if columns and columns.table:
            return None  # a sum over its queries, whose keys' places are not kept
        rows, columns = rows and _merged(rows, [-1]), columns and _merged(columns, [-2])
        if rows and rows.table:
            return _answers(rows, columns) if self.varies(right) else rows
        if rows and columns and travel(rows.places, -2) and travel(columns.places, -1):
            return rows._replace(table=True)
        return min(filter(None, (rows, columns)), key=lambda trace: trace.merges, default=None)

    def _moved(
        self, func: Any, name: str, args: Any, kwargs: Any, traces: list[Trace]
    ) -> Trace | None:
        if any(self.varies(t) and not t.is_floating_point() for t in tree_leaves(args)):
            return None  # another input would be put in another order

        def places(tensor: Tensor) -> Tensor:
            if not tensor.is_floating_point():
                return tensor.cpu()
            trace = self.get(tensor)  # as floats, which all of them take, and which hold 53 bits
            return (trace.places if trace else torch.zeros(tensor.shape)).double()

        args = args[:2] if name == "constant_pad_nd" else args  # pad with no place
        moved = func(*tree_map_only(Tensor, places, args), **kwargs).long()
        return Trace(moved, min(t.merges for t in traces), any(t.table for t in traces))


def _answers(queries: Trace | None, windows: Trace | None) -> Trace | None:
    """Attention's output lies at its queries, unless several windows share them."""
    if queries and windows:
        own, theirs = (len(each.places.amax((-2, -1)).unique()) for each in (queries, windows))
        if own < theirs:
            return None
    return queries and queries._replace(table=False)


def _convolved(
    trace: Trace, shape: torch.Size, kernel: torch.Size, dilation: list[int], groups: int
) -> Trace | None:
    found = _merged(trace._replace(places=trace.places.unflatten(1, (groups, -1))), [2])
    if found is None:
        return None
    places = found.places.squeeze(2)
    if torch.equal(places, places[:, :1].expand_as(places)):
        places = places[:, :1]
    else:
        places = places.repeat_interleave(shape[1] // groups, 1)
    for axis, size in enumerate(kernel, 2):
        pad, length = dilation[(axis - 2) % len(dilation)] * (size - 1) // 2, places.shape[axis]
        if 0 < 2 * pad < length - 1 and places.select(axis, pad).equal(places.select(axis, -pad)):
            places = places.narrow(axis, pad, length - 2 * pad)  # padded in a circle
    return _resized(found._replace(places=places), (*places.shape[:2], *shape[2:]))


def _resized(trace: Trace, shape: Sequence[int]) -> Trace | None:
    """Stretched from corner to corner, as Grad-CAM's map will be. Padding does not count."""
    places = trace.places
    coarser = math.prod(shape) < places.numel()
    for axis in (axis for axis, size in enumerate(shape) if size != places.shape[axis]):
        used = places.movedim(axis, 0).flatten(1).any(1).nonzero()[:, 0]
        if shape[axis] == 1 or not len(used):
            places = middle_of(places, [axis])
            continue
        steps = shape[axis] - 1
        at = used[0] * steps + torch.arange(shape[axis]) * (used[-1] - used[0])
        low, high = (places.index_select(axis, n // steps) for n in (at, at + steps - 1))
        share = (at % steps).view(-1, *[1] * (places.ndim - axis - 1))
        pairs = zip(unpacked(low), unpacked(high), strict=True)
        between = packed(*(a + (b - a) * share // steps for a, b in pairs))
        places = between * (low > 0) * (high > 0)
    return _spread_out(Trace(places, trace.merges + coarser, trace.table))


def _merged(trace: Trace, axes: list[int]) -> Trace | None:
    """After a sum over `axes`, which are kept with length one."""
    first = trace.places
    for axis in axes:
        first = first.narrow(axis, 0, 1)
    if torch.equal(trace.places, first.expand_as(trace.places)):
        return trace._replace(places=first)
    return _spread_out(Trace(middle_of(trace.places, axes), trace.merges + 1, trace.table))


def _spread_out(trace: Trace) -> Trace | None:
    """None if only one place is left, as after global pooling."""
    spots = trace.places[trace.places > 0] % 2 ** (2 * BITS)
    return trace if (spots != spots[:1]).any() else None


def middle_of(places: Tensor, axes: list[int]) -> Tensor:
    low, high = _bounds(places, axes)
    middle = packed(high[0], (low[1] + high[1]) // 2, (low[2] + high[2]) // 2)
    return middle * (high[0] > 0)


def travel(places: Tensor, axis: int) -> int:
    """How far the place moves along an axis, in rows or columns."""
    low, high = _bounds(places, [axis])
    return max(0, *(int((b - a).max()) for a, b in zip(low[1:], high[1:], strict=True)))


def _bounds(places: Tensor, axes: list[int]) -> tuple[list[Tensor], list[Tensor]]:
    parts, empty = unpacked(places), places == 0
    low = [part.masked_fill(empty, FULL).amin(axes, True) for part in parts]
    return low, [part.amax(axes, True) for part in parts]


def packed(sample: Tensor, row: Tensor, column: Tensor) -> Tensor:
    return sample << 2 * BITS | row << BITS | column


def unpacked(places: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return places >> 2 * BITS, places >> BITS & FULL, places & FULL


def _capacity(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()
