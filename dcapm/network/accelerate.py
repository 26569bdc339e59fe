"""A copy of a network that computes the same function sooner. The original is not changed."""

import copy
import itertools
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from dcapm.network.hooks import hooked, watching


class ConvolvedLinear(nn.Linear):
    """A linear layer run as a 1x1 convolution.

    PyTorch sends float32 matrix products to MKL and convolutions to oneDNN. The two are level on
    Intel processors; on AMD's, oneDNN is twice as fast.
    """

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim < 3:  # a few rows: reading the weights is the whole cost
            return super().forward(input)
        rows = input.reshape(1, 1, -1, self.in_features).permute(0, 3, 1, 2)
        output = torch.conv2d(rows, self.weight[:, :, None, None], self.bias)
        return output.permute(0, 2, 3, 1).reshape(*input.shape[:-1], self.out_features)


class FullPrecisionLinear(nn.Linear):
    """The last layer under mixed precision, so that logits are not rounded to 8 bits."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.to(self.weight.dtype))


def accelerated(
    network: nn.Module, probe: Callable[[nn.Module], Tensor], mixed: bool
) -> nn.Module | None:
    """Fold batch norms and lay out the weights for speed; None if the network does not allow it.

    `probe` runs a network on a fixed input. A network is arbitrary Python, so the rewrite is
    accepted only if it gives the same logits there.
    """
    shared = {id(t): t for t in itertools.chain(network.parameters(), network.buffers())}
    try:
        fast = copy.deepcopy(network, shared)
        calls, pairs, expected = _observe(fast, probe)
        for conv, norm in pairs:
            if calls[conv] == calls[norm] == 1:
                _fold(fast, conv, norm)
        for layer in calls:
            if type(layer) is nn.Conv2d:
                _set(layer, weight=layer.weight.contiguous(memory_format=torch.channels_last))
        error = (probe(fast) - expected).abs().max()
    except Exception:  # it cannot be copied, or it needs contiguous tensors
        return None
    # A GPU's TF32 convolutions round to 10 bits.
    if not error <= (1e-4 if expected.is_cpu else 5e-3) * expected.abs().max():
        return None
    layers = [each for each in calls if type(each) in (nn.Conv2d, nn.Linear) and not hooked(each)]
    if mixed and layers and type(layers[-1]) is nn.Linear:
        layers.pop().__class__ = FullPrecisionLinear
    for layer in layers:
        if mixed:  # autocast would convert frozen weights anew on every pass
            _set(layer, **{n: p.bfloat16() for n, p in layer.named_parameters(recurse=False)})
        elif type(layer) is nn.Linear and expected.is_cpu:
            layer.__class__ = ConvolvedLinear
    return fast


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
