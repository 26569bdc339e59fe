"""Where on the picture a hidden tensor's values lie, found by following the pixels to it.

In one pass, every value carries a *place*: its sample, row and column. What moves values moves
their places, what combines neighbours gives their middle, and attention answers at the place of
its query. So neither global attention nor the weights can blur the result, as they would blur a
gradient. An unknown operation gives no places, which leads to a refusal and not to a guess.
"""

import math
import re
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from dcapm.batch import Batch
from dcapm.classifier import Classifier
from dcapm.errors import DcapmError, suggestion
from dcapm.hashing import generator
from dcapm.network.hooks import watching

# Given `report`, a context in which a forward pass hands it the tensors of interest.
Watch = Callable[[Callable[[Tensor], None]], AbstractContextManager[Any]]

BITS = 24  # a place is one integer: sample + 1, row, column. Zero is no place
FULL = 2**BITS - 1  # the last row or column


class Grid(NamedTuple):
    """How to read a tensor as feature maps, whatever the size of its batch."""

    channels: tuple[int, ...]  # the axes along which the place stays the same
    blocks: tuple[int, int]  # the others, flattened, are (blocks[0], samples, blocks[1])
    cells: Tensor  # (copies, h, w): where each cell is among one sample's positions
    box: tuple[float, ...] = (0, 1, 0, 1)  # the rows and columns that it covers, as shares

    @classmethod
    def plain(cls, shape: Sequence[int]) -> "Grid | None":
        """Of a tensor that is known to be (N, C, h, w)."""
        count = shape[2] * shape[3]
        return cls((1,), (1, count), torch.arange(count).view(1, *shape[2:])) if count > 1 else None

    @property
    def whole(self) -> bool:
        """False if some positions, such as class tokens, lie nowhere on the picture."""
        return self.cells.numel() == math.prod(self.blocks)

    @property
    def share(self) -> float:
        """How much of the picture it covers."""
        return (self.box[1] - self.box[0]) * (self.box[3] - self.box[2])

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
        top, bottom, left, right = (round(at * (size[n // 2] - 1)) for n, at in enumerate(self.box))
        inner = (bottom - top + 1, right - left + 1)
        maps = functional.interpolate(maps, inner, mode="bilinear")
        pads = (left, size[1] - left - inner[1], top, size[0] - top - inner[0])
        return functional.pad(maps, pads) if any(pads) else maps


class Geometry:
    """The grids of the tensors that `watch` reports, by their order in the last watched pass.

    Where the autograd graph holds only operations that keep (N, C, h, w), that settles it at no
    cost. Anything else is measured once for a job, under `key`.
    """

    def __init__(self, net: Classifier, batch: Batch, key: Hashable, watch: Watch) -> None:
        self.net, self.batch, self.key, self.watch = net, batch, key, watch
        self.reported: list[tuple[torch.Size, Any]] = []
        self._upright: set[Any] = set()
        self._lost_at = ""

    def watching(self, report: Callable[[Tensor], None]) -> AbstractContextManager[Any]:
        """To hold around a forward pass that records its graph."""
        self.reported, self._upright = [], set()

        def note(tensor: Tensor) -> None:
            self.reported.append((tensor.shape, tensor.grad_fn))
            report(tensor)

        return self.watch(note)

    def upright(self, number: int) -> bool:
        """Whether the graph shows that a tensor is (N, C, h, w)."""
        shape, last = self.reported[number]
        waiting, visited = [last], set()
        while waiting:
            node = waiting.pop()
            if node is None or node in visited or node in self._upright:
                continue
            name = node.name()
            if not _KEEPS_AXES.fullmatch(name) or (name[:3] == "Cat" and node._saved_dim != 1):
                return False
            visited.add(node)
            waiting += (earlier for earlier, _ in node.next_functions)
        self._upright |= visited
        return last is not None and len(shape) == 4

    def grid(self, number: int, samples: int) -> Grid | None:
        """None if the tensor lies on no grid. The grid of one sample may not suit several."""
        shape = self.reported[number][0]
        if self.upright(number):
            return Grid.plain(shape)
        if sum(size > 1 for size in shape[1:]) < 2 and shape[:1] in ((samples,), ()):
            return None
        cache, samples = self.batch.setting.cache.setdefault(self.net, {}), min(samples, 2)
        key = ("geometry", self.key, self.batch.features.shape, samples)
        if key not in cache:
            cache[key] = _measured(self.net, self.batch.inputs, samples, self.watch)
        grids, self._lost_at = cache[key]
        if len(grids) != len(self.reported):
            raise DcapmError(
                "The model runs other layers from one input to the next, so their positions "
                "cannot be measured. Use a method that needs no layer, such as dcapm or ig."
            )
        found: Grid | None = grids[number]
        return found

    def require_followed(self, number: int, method: str) -> None:
        """For a tensor without a grid: refuse to pass over it if it may be a map that was lost."""
        shape = self.reported[number][0]
        if self._lost_at and len(shape) == 4 and min(shape[2:]) > 1:
            raise DcapmError(
                f"{method} cannot tell where the model's feature maps lie on the picture after "
                f"its call of {self._lost_at}. Explain the part of the model that follows that "
                "call, or use a method that needs no layer, such as dcapm or ig."
            )


def visible_layers(network: nn.Module, method: str, every: bool = False) -> dict[str, nn.Module]:
    """The modules that can be hooked, by name. Some with weights must be, or `every` one."""
    named = dict(network.named_modules())
    # A graph that still calls its layers hides nothing. An exported one has only their weights.
    sealed = tuple(
        f"{name}." * bool(name)
        for name, module in named.items()
        if isinstance(module, torch.jit.ScriptModule)
        or (isinstance(module, torch.fx.GraphModule) and not _calls_layers(module))
    )
    visible = {name: m for name, m in named.items() if not f"{name}.".startswith(sealed)}
    shown = {name in visible for name, module in named.items() if list(module.parameters(False))}
    if sealed and (False in shown if every else True not in shown):
        raise DcapmError(
            f"{method} needs the model's layers, and a scripted, traced or exported model hides "
            "them. Pass the original nn.Module, or use a method that needs none, such as dcapm."
        )
    return visible


def layer_named(network: nn.Module, name: str, method: str) -> nn.Module:
    visible = visible_layers(network, method)
    if name in visible:
        return visible[name]
    if name in dict(network.named_modules()):
        raise DcapmError(
            f"method.layer: {name!r} is in a scripted, traced or exported part, which hides it. "
            "Pass the original nn.Module, or name a layer outside that part."
        )
    raise DcapmError(f"method.layer: the model has no {name!r}.{suggestion(name, visible)}")


def replacing(
    layer: nn.Module, change: Callable[[Tensor], Tensor], before: bool = False
) -> AbstractContextManager[None]:
    """Pass a layer's output, or with `before` its input, through `change`: the first of several."""

    def changed(value: Any) -> Any:
        if isinstance(value, Tensor):
            return change(value)
        if type(value) in (tuple, list) and value:
            return type(value)((changed(value[0]), *value[1:]))
        if isinstance(value, dict) and value:  # such as Hugging Face's outputs
            name = next(iter(value))
            value[name] = changed(value[name])
        return value

    if before:
        return watching([layer], before=lambda _, args: changed(args))
    return watching([layer], after=lambda _, __, output: changed(output))


def _calls_layers(module: Any) -> bool:
    called = (node.target for node in module.graph.nodes if node.op == "call_module")
    return any(not name.startswith("_guards") for name in called)


def _measured(
    net: Classifier, like: Tensor, samples: int, watch: Watch
) -> tuple[list[Grid | None], str]:
    noise = torch.rand(samples, *like.shape[1:], generator=generator("geometry")).to(like)
    rows, columns = (torch.arange(n) * FULL // max(n - 1, 1) for n in like.shape[2:])
    tracer, found = _Tracer(), list[Any]()
    places = _packed(torch.arange(1, samples + 1).view(-1, 1, 1, 1), rows[:, None], columns)
    tracer.put(noise, _Trace(places))

    def report(tensor: Tensor) -> None:
        with torch._C._DisableTorchDispatch():
            trace = tracer.get(tensor)
            # One without places may yet get those of what it is added to.
            found.append(tensor if trace is None else _grid(trace, samples))

    with torch.enable_grad(), watch(report), tracer:
        net.plain_logits(noise.requires_grad_(), None)
    grids = [_grid(tracer.get(f), samples) if isinstance(f, Tensor) else f for f in found]
    return grids, tracer.lost_at


class _Trace(NamedTuple):
    places: Tensor
    merges: int = 0  # how often neighbours were combined: the operand with the fewest is finest
    table: bool = False  # whether values belong to pairs of places, as attention weights do


def _grid(trace: _Trace | None, samples: int) -> Grid | None:
    if trace is None or trace.table:
        return None
    places, channels = trace.places, []
    for axis, size in enumerate(places.shape):
        if size > 1 and torch.equal(places, places.narrow(axis, 0, 1).expand_as(places)):
            places = places.narrow(axis, 0, 1)
            channels.append(axis)
    if not channels and list(places.shape).count(1) <= (samples == 1):  # nor a single channel
        # Channels may hold neighbours, as after joined branches. Rows and columns reach further.
        for axis in sorted(range(places.ndim), key=lambda axis: _travel(places, axis)):
            grid = _arranged(_middle(places, [axis]), (axis,), samples)
            if grid and places.shape[axis] > 1 and min(sides := grid.cells.shape[1:]) > 1:
                if _travel(places, axis) * (min(sides) - 1) < FULL:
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
    rows, columns = (part.unique() for part in _unpacked(distinct)[1:])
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


class _Tracer(TorchDispatchMode):
    """Keeps a place for each element of memory, so views and writes to them need no rule."""

    def __init__(self) -> None:
        super().__init__()
        # None for memory that depends on the input, but has no places.
        self.memory: WeakKeyDictionary[Any, _Trace | None] = WeakKeyDictionary()
        self.copies: dict[Any, tuple[Tensor, Tensor]] = {}  # of values that have no places yet
        self.lost_at = ""  # the first operation on maps for which there is no rule

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first use imports the compiler, which takes seconds

    def varies(self, value: Any) -> bool:
        dense = isinstance(value, Tensor) and value.layout == torch.strided
        return dense and value.untyped_storage() in self.memory

    def get(self, tensor: Tensor) -> _Trace | None:
        trace = self.memory[tensor.untyped_storage()] if self.varies(tensor) else None
        if trace is None or len(trace.places) != _capacity(tensor):
            return None
        view = trace.places.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        return trace._replace(places=view)

    def put(self, tensor: Tensor, trace: _Trace | None) -> None:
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
    ) -> _Trace | None:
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

    def _rejoin(self, branch: Tensor, stream: _Trace | None) -> None:
        """A branch that mixed all tokens lies where the stream does to which it is added."""
        if branch.numel() == _capacity(branch) and not self.get(branch):
            self.put(branch, stream)
            if pair := self.copies.pop(branch.untyped_storage(), None):
                self._rejoin(pair[0], self.get(pair[1]))

    def _product(self, left: Tensor, right: Tensor) -> _Trace | None:
        rows, columns = self.get(left), self.get(right)
        if columns and columns.table:
            return None  # a sum over its queries, whose keys' places are not kept
        rows, columns = rows and _merged(rows, [-1]), columns and _merged(columns, [-2])
        if rows and rows.table:
            return _answers(rows, columns) if self.varies(right) else rows
        if rows and columns and _travel(rows.places, -2) and _travel(columns.places, -1):
            return rows._replace(table=True)
        return min(filter(None, (rows, columns)), key=lambda trace: trace.merges, default=None)

    def _moved(
        self, func: Any, name: str, args: Any, kwargs: Any, traces: list[_Trace]
    ) -> _Trace | None:
        if any(self.varies(t) and not t.is_floating_point() for t in tree_leaves(args)):
            return None  # another input would be put in another order

        def places(tensor: Tensor) -> Tensor:
            if not tensor.is_floating_point():
                return tensor.cpu()
            trace = self.get(tensor)  # as floats, which all of them take, and which hold 53 bits
            return (trace.places if trace else torch.zeros(tensor.shape)).double()

        args = args[:2] if name == "constant_pad_nd" else args  # pad with no place
        moved = func(*tree_map_only(Tensor, places, args), **kwargs).long()
        return _Trace(moved, min(t.merges for t in traces), any(t.table for t in traces))


def _answers(queries: _Trace | None, windows: _Trace | None) -> _Trace | None:
    """Attention's output lies at its queries, unless several windows share them."""
    if queries and windows:
        own, theirs = (len(each.places.amax((-2, -1)).unique()) for each in (queries, windows))
        if own < theirs:
            return None
    return queries and queries._replace(table=False)


def _convolved(
    trace: _Trace, shape: torch.Size, kernel: torch.Size, dilation: list[int], groups: int
) -> _Trace | None:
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


def _resized(trace: _Trace, shape: Sequence[int]) -> _Trace | None:
    """Stretched from corner to corner, as Grad-CAM's map will be. Padding does not count."""
    places = trace.places
    coarser = math.prod(shape) < places.numel()
    for axis in (axis for axis, size in enumerate(shape) if size != places.shape[axis]):
        used = places.movedim(axis, 0).flatten(1).any(1).nonzero()[:, 0]
        if shape[axis] == 1 or not len(used):
            places = _middle(places, [axis])
            continue
        steps = shape[axis] - 1
        at = used[0] * steps + torch.arange(shape[axis]) * (used[-1] - used[0])
        low, high = (places.index_select(axis, n // steps) for n in (at, at + steps - 1))
        share = (at % steps).view(-1, *[1] * (places.ndim - axis - 1))
        pairs = zip(_unpacked(low), _unpacked(high), strict=True)
        between = _packed(*(a + (b - a) * share // steps for a, b in pairs))
        places = between * (low > 0) * (high > 0)
    return _spread_out(_Trace(places, trace.merges + coarser, trace.table))


def _merged(trace: _Trace, axes: list[int]) -> _Trace | None:
    """After a sum over `axes`, which are kept with length one."""
    first = trace.places
    for axis in axes:
        first = first.narrow(axis, 0, 1)
    if torch.equal(trace.places, first.expand_as(trace.places)):
        return trace._replace(places=first)
    return _spread_out(_Trace(_middle(trace.places, axes), trace.merges + 1, trace.table))


def _spread_out(trace: _Trace) -> _Trace | None:
    """None if only one place is left, as after global pooling."""
    spots = trace.places[trace.places > 0] % 2 ** (2 * BITS)
    return trace if (spots != spots[:1]).any() else None


def _middle(places: Tensor, axes: list[int]) -> Tensor:
    low, high = _bounds(places, axes)
    middle = _packed(high[0], (low[1] + high[1]) // 2, (low[2] + high[2]) // 2)
    return middle * (high[0] > 0)


def _travel(places: Tensor, axis: int) -> int:
    """How far the place moves along an axis, in rows or columns."""
    low, high = _bounds(places, [axis])
    return max(0, *(int((b - a).max()) for a, b in zip(low[1:], high[1:], strict=True)))


def _bounds(places: Tensor, axes: list[int]) -> tuple[list[Tensor], list[Tensor]]:
    parts, empty = _unpacked(places), places == 0
    low = [part.masked_fill(empty, FULL).amin(axes, True) for part in parts]
    return low, [part.amax(axes, True) for part in parts]


def _packed(sample: Tensor, row: Tensor, column: Tensor) -> Tensor:
    return sample << 2 * BITS | row << BITS | column


def _unpacked(places: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return places >> 2 * BITS, places >> BITS & FULL, places & FULL


def _capacity(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


# Nodes of the autograd graph.
_KEEPS_AXES = re.compile(
    r"torch::autograd::AccumulateGrad|(Convolution|(Native|Cudnn)(Batch|Group)Norm|Add|Sub|Mul|Div"
    r"|Cat|Clone|ToCopy|(Leaky)?Relu|Gelu|Silu|Elu|Mish|Sigmoid|Tanh|Hard(tanh|swish|sigmoid)"
    r"|(Adaptive)?(Avg|Max)Pool2D(WithIndices)?|Mean)Backward\d"
)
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
