"""Grad-CAM: a late feature map's channels, weighted by their mean gradients."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier, input_gradient
from dcapm.errors import DcapmError
from dcapm.features import SPATIAL
from dcapm.network.geometry import Geometry, Watch
from dcapm.network.grid import Grid
from dcapm.network.hooks import last_transformer_block, watching
from dcapm.network.layers import (
    CONVOLUTIONS,
    OtherLayersError,
    layer_named,
    replacing,
    visible_layers,
)
from dcapm.objective import pick

REVISION = 2
UNCHANGED_ON = {
    "timm/resnet18.tv_in1k": 1,
    "timm/resnet50.tv_in1k": 1,
    "timm/vgg16.tv_in1k": 1,
    "timm/inception_v3.tv_in1k": 1,
    "timm/convnext_tiny.fb_in1k": 1,
    "google/vit-base-patch16-224": 1,
}
KINDS = SPATIAL
ONE_PASS = True

KEYS = ("k", "kv", "qkv", "key", "k_proj", "to_k", "to_kv", "to_qkv")
NO_MAP = (
    "gradcam found no feature map that the logit depends on. Name one with its option `layer`, "
    "or use a method that needs none, such as dcapm or ig."
)
NO_GRID = (
    "gradcam needs a layer with positions, and {!r} gives shape {}, which cannot be traced to one "
    "grid on the picture: it may be pooled, an attention table, or tokens that were mixed or "
    "sorted. Name a layer before that, such as a block or its first norm, or drop `layer`."
)


class Found(NamedTuple):
    """Which of the tensors that a pass reports is the feature map."""

    number: int
    shapes: list[torch.Size]  # of them all
    grid: Grid


def attribute(net: Classifier, batch: Batch, *, layer: str | None) -> Maps:
    # In the fast copy a named convolution would include its batch norm.
    on = net.network if layer else net.quickest(batch.inputs, batch.context)
    watch: Watch = partial(_candidates, on)
    if layer:
        watch = partial(_named, layer_named(on, layer, "gradcam"))
    cache, key = batch.setting.cache.setdefault(net, {}), ("gradcam", layer, batch.inputs.shape)
    if cache.get(key):
        with suppress(OtherLayersError):
            return _again(net, batch, on, watch, cache[key])
    found, cache[key] = _searched(net, batch, on, watch, layer)
    return found


def _searched(
    net: Classifier, batch: Batch, on: nn.Module, watch: Watch, layer: str | None
) -> tuple[Maps, Found | None]:
    """With the whole graph. Also where the feature map is, if the graph could start there."""
    geometry = Geometry(net, batch, ("gradcam", layer), watch, on)
    seen: list[tuple[Tensor, bool]] = []
    found = None

    def start() -> AbstractContextManager[Any]:
        seen.clear()
        return geometry.watching(lambda tensor: seen.append((tensor, _unused(tensor))))

    def work(rows: slice, leaf: Tensor, logits: Tensor) -> tuple[Tensor, ...]:
        nonlocal found
        score, problem = pick(logits, batch.target[rows]), NO_MAP
        for number, (features, unused) in reversed(list(enumerate(seen))):
            if (gradient := _gradient(score, features)) is None:
                continue
            if (grid := geometry.grid(number, len(leaf))) is None:
                geometry.require_followed(number, "gradcam")
                problem = NO_GRID.format(layer, tuple(features.shape)) if layer else problem
            elif layer or not _unread(grid, gradient):
                if grid.share < 1 and not layer:
                    _require_covered(grid, input_gradient(score, leaf, True))
                elif unused and gradient.any():  # without one, an unread layer would pass
                    found = Found(number, [shape for shape, _ in geometry.reported], grid)
                return score, _cam(grid, features.detach(), gradient, leaf)
        if not layer:
            visible_layers(net.network, "gradcam", every=True)  # the likelier cause, if it holds
        raise DcapmError(problem)

    score, picture = net.differentiate(batch.inputs, batch.context, work, start, on)
    seen.clear()
    return maps(picture, score), found


def _again(net: Classifier, batch: Batch, on: nn.Module, watch: Watch, found: Found) -> Maps:
    """With no graph before the feature map, so that earlier activations need not be kept."""
    shapes: list[torch.Size] = []
    features = torch.empty(0)

    def report(tensor: Tensor) -> None:
        nonlocal features
        if len(shapes) == found.number and shapes == found.shapes[: found.number]:
            # As a leaf it could not be changed in place.
            features = tensor.add_(tensor.new_zeros((), requires_grad=True))
        shapes.append(tensor.shape)

    def work(rows: slice, leaf: Tensor, logits: Tensor) -> tuple[Tensor, ...]:
        score = pick(logits, batch.target[rows])
        if shapes != found.shapes or (gradient := _gradient(score, features)) is None:
            raise OtherLayersError
        return score, _cam(found.grid, features.detach(), gradient, leaf)

    start = partial(watch, report)
    score, picture = net.differentiate(batch.inputs, batch.context, work, start, on, tracked=False)
    return maps(picture, score)


def _unused(tensor: Tensor) -> bool:
    """Whether the latest step of the graph made it, so that nothing has read it yet."""
    node, steps = tensor.grad_fn, torch.autograd._get_sequence_nr()
    return node is not None and node._sequence_nr() == steps - 1 and not tensor._is_view()


def _gradient(score: Tensor, features: Tensor) -> Tensor | None:
    if not (score.requires_grad and features.requires_grad):
        return None
    return torch.autograd.grad(score.sum(), features, None, True, allow_unused=True)[0]


def _cam(grid: Grid, features: Tensor, gradient: Tensor, like: Tensor) -> Tensor:
    features, gradient = (
        grid.read(part.to(like.device).to(like.dtype)) for part in (features, gradient)
    )
    sides = tuple(range(2, features.ndim))
    heat = (gradient.mean(sides, keepdim=True) * features).sum(1, keepdim=True).relu()
    peak = heat.amax(sides, keepdim=True)
    return grid.enlarged(heat / peak.where(peak > 0, 1), like.shape[2:])


def _require_covered(grid: Grid, gradient: Tensor) -> None:
    """A crop leaves the rest of the input unread. One tile of several does not."""
    size = gradient.abs().sum(1, keepdim=True).flatten(2)
    inside = grid.enlarged(gradient.new_ones(1, 1, *grid.cells.shape[1:]), gradient.shape[2:])
    if ((size * (inside.flatten(2) == 0)).sum(2) > size.sum(2) / 4).any():
        raise DcapmError(
            "gradcam's last feature map covers only a part of what the model reads, as when it "
            "calls a network once per tile. Pass the tiles as one batch there, or use dcapm or ig."
        )


def _unread(grid: Grid, gradient: Tensor) -> bool:
    """After the last attention only class tokens matter, so the map would always be empty."""
    return not grid.whole and bool(gradient.any()) and not grid.read(gradient).any()


def _named(layer: nn.Module, report: Callable[[Tensor], None]) -> AbstractContextManager[None]:
    def keep(output: Tensor) -> Tensor:
        report(output)
        return output.clone()  # the next layer may work in place

    return replacing(layer, keep)


@contextmanager
def _candidates(network: nn.Module, report: Callable[[Tensor], None]) -> Iterator[None]:
    """Report the layers' outputs in order, but for pooled ones and the inside of attention.

    What enters a transformer's last block stands for all after it, until a convolution follows.
    """
    layers = visible_layers(network, "gradcam").values()
    block = last_transformer_block(network)
    attending = [m for m in layers if _attends(m)]
    inner = {part for module in attending for part in module.modules() if part is not module}
    within = set(block.modules()) if block else set()
    known: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
    closed = False

    def enter(module: nn.Module, args: Any) -> Any:
        nonlocal closed
        for value in args:
            if isinstance(value, Tensor) and value.is_floating_point():
                report(value)
                closed = True
        return tuple(value.clone() if isinstance(value, Tensor) else value for value in args)

    def keep(module: nn.Module, args: Any, output: Any) -> None:
        nonlocal closed
        closed = closed and (module in within or not isinstance(module, CONVOLUTIONS))
        output = output[0] if isinstance(output, tuple) and output else output
        if closed or not isinstance(output, Tensor) or id(output) in known:
            return
        known[id(output)] = output
        same = args and isinstance(args[0], Tensor) and args[0].shape == output.shape
        if output.ndim > 2 and (same or "Pool" not in type(module).__name__):
            report(output)

    with (
        watching([m for m in layers if m is block], before=enter),
        watching([m for m in layers if m not in inner], after=keep),
    ):
        yield


def _attends(module: nn.Module) -> bool:
    """Whether it makes queries and keys. The mean gradient of a key is zero."""
    return any(name in KEYS and part is not None for name, part in module._modules.items())
