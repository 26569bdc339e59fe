"""A copy of a network that computes the same function sooner. The original is not changed."""

import copy
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.utils._pytree import tree_leaves

from dcapm.network.convolution import FastConv, FastSequence, fits
from dcapm.network.embeddings import inside
from dcapm.network.hooks import hooked, watching
from dcapm.network.kept import Shelf
from dcapm.network.kernels import FastLinear, supported
from dcapm.objective import agree


class FullPrecisionLinear(nn.Linear):
    """The last layer under mixed precision, so that logits are not rounded to 8 bits."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.to(self.weight.dtype))


class Copy(NamedTuple):
    network: nn.Module
    probed: set[Hashable]


COPIES = Shelf(2)  # one takes several times the memory of its convolutions


def fast_copy(
    network: nn.Module, probe: Callable[[nn.Module], Tensor], about: Hashable, mixed: bool
) -> nn.Module | None:
    """`accelerated`, or the one from an earlier call. `about` tells one probe from another."""
    model = inside(network)  # our wrappers last for one call

    @cache
    def wrapped(part: nn.Module) -> nn.Module:
        return network if part is model else _copied(network, {model: part})

    def tried(part: nn.Module) -> Tensor:
        return probe(wrapped(part))

    place = COPIES.place(model, mixed)
    if kept := place.get():
        known = place.state.stock and about in kept.probed
        if known or (not mixed and _gives(kept.network, tried, tried(model))):
            kept.probed.add(about)
            return wrapped(kept.network)
    if (fast := accelerated(model, tried, mixed)) is None:
        return None
    if place.state.text and not _caches(fast, model):
        shared = _shared(fast, model)  # a change to these reaches the copy by itself
        place.put(Copy(fast, {about}), lambda tensor: id(tensor) not in shared)
    return wrapped(fast)


def _shared(fast: nn.Module, model: nn.Module) -> set[int]:
    """The tensors that the copy has wherever the model has them. A tied one has several places."""
    ours, theirs = (
        dict(each.named_parameters(remove_duplicate=False))
        | dict(each.named_buffers(remove_duplicate=False))
        for each in (fast, model)
    )
    replaced = {id(tensor) for name, tensor in theirs.items() if ours.get(name) is not tensor}
    return set(map(id, theirs.values())) - replaced


def _caches(fast: nn.Module, model: nn.Module) -> bool:
    """Whether the probe left tensors in the copy, which would outlast the weights they are from."""
    own = set(map(id, _tensors(model)))

    def others(network: nn.Module) -> int:
        held = tree_leaves([vars(layer) for layer in network.modules()])
        return sum(type(each) is Tensor and id(each) not in own for each in held)

    return others(fast) > others(model)


def accelerated(
    network: nn.Module, probe: Callable[[nn.Module], Tensor], mixed: bool
) -> nn.Module | None:
    """Fold batch norms and choose layouts and kernels; None if the network does not allow it.

    `probe` runs a network on a fixed input. A network is arbitrary Python, so the rewrite is
    accepted only if it gives the same logits there.
    """
    try:
        fast = _copied(network)
        calls, pairs, expected = _observe(fast, probe)
        for conv, norm in pairs:
            if calls[conv] == calls[norm] == 1:
                _fold(fast, conv, norm)
        for layer in calls:
            if type(layer) is nn.Conv2d:
                _set(layer, weight=layer.weight.contiguous(memory_format=torch.channels_last))
    except Exception:  # it cannot be copied
        return None
    layers = [each for each in calls if type(each) in (nn.Conv2d, nn.Linear) and not hooked(each)]
    kernels = _kernels(fast, layers) if expected.is_cpu and supported() and not mixed else {}
    former = {layer: type(layer) for layer in kernels}

    def agrees(classes: Mapping[nn.Module, type]) -> bool:
        for layer, kind in classes.items():
            layer.__class__ = kind
        return _gives(fast, probe, expected)

    if not (agrees(kernels) or (kernels and agrees(former))):
        return None
    if mixed and layers and type(layers[-1]) is nn.Linear:
        layers.pop().__class__ = FullPrecisionLinear
    for layer in layers if mixed else []:  # autocast would convert frozen weights on every pass
        _set(layer, **{n: p.bfloat16() for n, p in layer.named_parameters(recurse=False)})
    return fast


def _copied(network: nn.Module, parts: Mapping[nn.Module, nn.Module] = {}) -> nn.Module:
    """With the same weights and buffers, and with some `parts` replaced."""
    shared: dict[int, Any] = {id(tensor): tensor for tensor in _tensors(network)}
    return copy.deepcopy(network, shared | {id(old): new for old, new in parts.items()})


def _tensors(network: nn.Module) -> list[Tensor]:
    return [*network.parameters(), *network.buffers()]


def _gives(network: nn.Module, probe: Callable[[nn.Module], Tensor], expected: Tensor) -> bool:
    try:
        return bool(expected.isfinite().all()) and agree(expected, probe(network))
    except Exception:  # it needs contiguous tensors, for one
        return False


def _kernels(network: nn.Module, layers: list[Any]) -> dict[nn.Module, type]:
    """The classes that run layers sooner on a CPU."""
    kernels: dict[nn.Module, type] = dict.fromkeys(filter(fits, layers), FastConv)
    rows = (m for m in network.modules() if type(m) is nn.Sequential and kernels.keys() & set(m))
    kernels |= dict.fromkeys(list(rows), FastSequence)
    return kernels | {layer: FastLinear for layer in layers if type(layer) is nn.Linear}


def _observe(
    network: nn.Module, probe: Callable[[nn.Module], Tensor]
) -> tuple[Counter[Any], list[tuple[Any, Any]], Tensor]:
    """Each layer's number of calls, the convolutions that feed a batch norm, and the logits."""
    calls: Counter[nn.Module] = Counter()
    pairs: list[tuple[nn.Module, nn.Module]] = []
    made: dict[int, tuple[nn.Module, Tensor]] = {}

    def note(layer: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        calls[layer] += 1
        if type(layer) is nn.Conv2d:
            made[id(output)] = layer, output
        elif isinstance(layer, nn.BatchNorm2d) and args and id(args[0]) in made:
            pairs.append((made[id(args[0])][0], layer))

    kinds = (nn.Conv2d, nn.BatchNorm2d, nn.Linear)
    with watching([layer for layer in network.modules() if isinstance(layer, kinds)], after=note):
        logits = probe(network)
    return calls, pairs, logits


def _fold(network: nn.Module, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
    mean, variance = norm.running_mean, norm.running_var
    if mean is None or variance is None or hooked(conv) or hooked(norm):
        return
    weight, bias = fuse_conv_bn_weights(
        conv.weight, conv.bias, mean, variance, norm.eps, norm.weight, norm.bias
    )
    _set(conv, weight=weight, bias=bias)
    rest = nn.Sequential(*norm.children())  # timm's batch norms end with their activation
    for name, layer in list(network.named_modules(remove_duplicate=False)):
        if layer is norm:
            network.set_submodule(name, rest)


def _set(layer: nn.Module, **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        setattr(layer, name, nn.Parameter(tensor.detach(), requires_grad=False))
