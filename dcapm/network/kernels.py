"""Quicker forms of single operations on a CPU. They need no preparation, so any pass can have them.

PyTorch sends float32 matrix products to MKL. On AMD's processors oneDNN, which it also ships, is
twice as fast. The gradient of a first convolution fills only 3 of a vector register's 16 places.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

FEWEST_ROWS = 4  # with fewer, reading the weights is the whole cost
FEWEST_PRODUCTS = 2**21  # with fewer, the call is
COLOURS = 4


def supported() -> bool:
    """Whether this is a processor for which PyTorch generates code."""
    wide = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return wide and torch.backends.mkldnn.is_available()


def replaceable(input: Any, *weights: Any) -> bool:
    """Not if a tracer, autocast or vmap needs PyTorch's own operation, or a weight a gradient."""
    if is_in_torch_dispatch_mode() or torch.is_autocast_enabled("cpu"):
        return False
    weights = tuple(each for each in weights if each is not None)
    return not torch._C._are_functorch_transforms_active() and all(
        type(each) in (Tensor, nn.Parameter)
        and (each.is_cpu, each.dtype, each.layout) == (True, torch.float32, torch.strided)
        and not (each.is_nested or (each.requires_grad and place))
        for place, each in enumerate((input, *weights))
    )


def product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear` by oneDNN, without a graph."""
    found: Tensor = torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, "none", [], "")
    return found


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if replaceable(input, weight, bias) and weight.shape[1:] == input.shape[-1:]:
        rows, usual = input.shape[:-1].numel(), bias is None or bias.shape == weight.shape[:1]
        if usual and rows >= FEWEST_ROWS and rows * weight.numel() >= FEWEST_PRODUCTS:
            return Linear.apply(input, weight, bias)
    return functional.linear(input, weight, bias)


def conv2d(input: Tensor, weight: Tensor, *rest: Any, **named: Any) -> Tensor:
    match rest:
        case (bias, (int(stride), across), (int(), int()) as padding, (1, 1), 1) if (
            replaceable(input, weight, bias)
            and input.ndim == 4
            and weight.shape[1] <= COLOURS
            and stride == across
        ):
            return Convolution.apply(input, weight, bias, stride, padding)
    return functional.conv2d(input, weight, *rest, **named)


def max_pool2d(input: Tensor, *rest: Any, **named: Any) -> Any:
    """PyTorch's search for the maxima is vectorised only with the channels last."""
    if not (replaceable(input) and input.ndim == 4 and input.is_contiguous()):
        return functional.max_pool2d(input, *rest, **named)
    turned = input.detach().contiguous(memory_format=torch.channels_last)
    _, winners = functional.max_pool2d_with_indices(turned, *rest, **named)
    return Winners.apply(input, winners.contiguous())


def to_colours(
    gradient: Tensor, weight: Tensor, stride: int, padding: Sequence[int], size: Sequence[int]
) -> Tensor:
    """The gradient at a convolution's inputs of this size, for a block of pixels at a time."""
    block = max(stride, 2)
    step, taps, pads, kept = block // stride, [], [], []
    for axis, (pad, kernel) in enumerate(zip(padding, weight.shape[2:], strict=True)):
        # Block i hears from the outputs step * i + first to step * i + last.
        first, last = -((kernel - 1 - pad) // stride), (block - 1 + pad) // stride
        tap = torch.arange(block)[:, None] + pad - stride * torch.arange(first, last + 1)
        taps.append(tap.where((tap >= 0) & (tap < kernel), kernel))
        beyond = (size[axis] - 1) // block * step + last + 1 - gradient.shape[2 + axis]
        spare = max(math.ceil((max(beyond, 0) + first) / step), 0)  # padding is on both sides
        pads.append(step * spare - first)
        kept.append(slice(block * spare, block * spare + size[axis]))
    weight = functional.pad(weight, (0, 1, 0, 1))[:, :, taps[0]][..., taps[1]]
    weight = weight.permute(1, 2, 4, 0, 3, 5).flatten(0, 2)
    weight = weight.contiguous(memory_format=torch.channels_last)
    blocks = functional.conv2d(gradient, weight, None, step, pads)
    return functional.pixel_shuffle(blocks, block)[..., kept[0], kept[1]].contiguous()


class Linear(Function):
    """Named as PyTorch's step is, since a model's head is recognised by that."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return product(input, weight, bias).detach()  # a view could not be changed in place

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return linear(gradient, ctx.weight.T), None, None


class Convolution(Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Any, *how: Any) -> Tensor:
        ctx.how = (weight, *how, input.shape[2:])
        return functional.conv2d(input, weight, bias, *how)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return to_colours(gradient, *ctx.how), None, None, None, None


class Winners(Function):
    """The values at a max pool's indices."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, winners: Tensor) -> Tensor:
        ctx.shape, ctx.winners = input.shape, winners.flatten(2)
        return input.flatten(2).gather(2, ctx.winners).view(winners.shape).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        found = gradient.new_zeros(ctx.shape)
        found.flatten(2).scatter_add_(2, ctx.winners, gradient.flatten(2))
        return found, None


class FastLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Kernels(TorchFunctionMode):
    """For a pass of a network that has no fast copy."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A checkpoint, which hooks what is saved, runs again in the backward pass, without us.
        if func in _OURS and not torch._C._autograd._top_saved_tensors_default_hooks(True):
            func = _OURS[func]
        return func(*args, **kwargs or {})


_OURS: dict[Any, Any] = {
    functional.linear: linear,
    functional.conv2d: conv2d,
    functional.max_pool2d: max_pool2d,
}
