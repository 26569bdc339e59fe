"""Where on the picture a hidden tensor's values lie: from its graph, or else by measuring."""

import re
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dcapm.batch import Batch
from dcapm.classifier import Classifier
from dcapm.errors import DcapmError
from dcapm.hashing import generator
from dcapm.network.embeddings import inside
from dcapm.network.grid import Grid, grid_of
from dcapm.network.kept import measured
from dcapm.network.tracing import FULL, Trace, Tracer, packed

# Given `report`, a context in which a forward pass hands it the tensors of interest.
Watch = Callable[[Callable[[Tensor], None]], AbstractContextManager[Any]]

# Nodes of the autograd graph.
_KEEPS_AXES = re.compile(
    r"torch::autograd::AccumulateGrad|(Convolution|(Native|Cudnn)(Batch|Group)Norm|Add|Sub|Mul|Div"
    r"|Cat|Clone|ToCopy|(Leaky)?Relu|PreluKernel|Gelu|Silu|Elu|Mish|Sigmoid|Tanh|Hard(tanh|swish|sigmoid)"
    r"|(Adaptive)?(Avg|Max)Pool[23]D(WithIndices)?|Mean"
    r"|Upsample(Trilinear|Nearest)3D)Backward\d|(Stage|Winners|Convolution)Backward"
)


class Geometry:
    """The grids of the tensors that `watch` reports, by their order in the last watched pass.

    Where the autograd graph holds only operations that keep (N, C, h, w), that settles it at no
    cost. Anything else is measured under `key`, once for a job or for an unchanged model. `on` is
    as for `Classifier.differentiate`.
    """

    def __init__(
        self,
        net: Classifier,
        batch: Batch,
        key: Hashable,
        watch: Watch,
        on: nn.Module | None = None,
    ) -> None:
        self.net, self.batch, self.key, self.watch, self.on = net, batch, key, watch, on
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
            if not _keeps_axes(node):
                return False
            visited.add(node)
            waiting += (earlier for earlier, _ in node.next_functions)
        self._upright |= visited
        return last is not None and len(shape) == self.batch.inputs.ndim

    def grid(self, number: int, samples: int) -> Grid | None:
        """None if the tensor lies on no grid. The grid of one sample may not suit several."""
        shape = self.reported[number][0]
        if self.upright(number):
            return Grid.plain(shape)
        if sum(size > 1 for size in shape[1:]) < 2 and shape[:1] in ((samples,), ()):
            return None
        if self.batch.inputs.ndim > 4:  # a place has no room for a third axis
            self._lost_at = "a step that is no plain convolution, norm or pooling"
            return None
        cache, samples = self.batch.setting.cache.setdefault(self.net, {}), min(samples, 2)
        network = self.net.network if self.on is None else self.on
        key = (
            "geometry",
            self.key,
            self.batch.features.shape,
            samples,
            network is self.net.network,
        )
        if key not in cache:
            measure = partial(_measured, self.net, self.batch, samples, self.watch, self.on)
            # Further inputs, and a function of the user's, can change from one call to the next.
            own = self.batch.context is not None or self.net.function
            lasting = (key, type(network).__name__, len(self.reported))
            cache[key] = measure() if own else measured(inside(self.net.network), lasting, measure)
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
        if self._lost_at and len(shape) == self.batch.inputs.ndim and min(shape[2:]) > 1:
            raise DcapmError(
                f"{method} cannot tell where the model's feature maps lie on the input after "
                f"{self._lost_at}. Explain the part of the model that follows "
                "it, or use a method that needs no layer, such as dcapm or ig."
            )


def _keeps_axes(node: Any) -> bool:
    if (name := node.name()) == "ViewBackward0":  # a volume's instance norm folds in its batch
        before, after = node._saved_self_sym_sizes, node._input_metadata[0].shape
        return len(before) == len(after) == 5 and tuple(before[2:]) == tuple(after[2:])
    return bool(_KEEPS_AXES.fullmatch(name)) and (name[:3] != "Cat" or node._saved_dim == 1)


def _measured(
    net: Classifier, batch: Batch, samples: int, watch: Watch, on: nn.Module | None
) -> tuple[list[Grid | None], str]:
    like = batch.inputs
    noise = torch.rand(samples, *like.shape[1:], generator=generator("geometry")).to(like)
    rows, columns = (torch.arange(n) * FULL // max(n - 1, 1) for n in (1, *like.shape[2:])[-2:])
    tracer, found = Tracer(), list[Any]()
    places = packed(torch.arange(1, samples + 1).view(-1, 1, 1, 1), rows[:, None], columns)
    tracer.put(noise, Trace(places.view(samples, 1, *like.shape[2:])))

    def report(tensor: Tensor) -> None:
        with torch._C._DisableTorchDispatch():
            trace = tracer.get(tensor)
            # One without places may yet get those of what it is added to.
            found.append(tensor if trace is None else grid_of(trace, samples))

    with torch.enable_grad(), watch(report), tracer:
        net.plain_logits(noise.requires_grad_(), batch.context_of([0] * samples), on)
    grids = [grid_of(tracer.get(f), samples) if isinstance(f, Tensor) else f for f in found]
    if like.ndim == 3:  # a signal was traced as one row
        grids = [g and g._replace(cells=g.cells[:, 0], box=g.box[2:]) for g in grids]
    return grids, tracer.lost_at and f"its call of {tracer.lost_at}"
