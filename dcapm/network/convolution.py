"""The fast copy's convolutions on a CPU: less arithmetic, and fewer large tensors.

A tensor of many megabytes lies on fresh pages each time, and faulting those in can cost as much as
the convolution. So a row of convolutions, ReLUs and a max pool works on a few pictures at a time,
and keeps for the gradient only which values passed.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.nn import functional, grad

from dcapm.hashing import generator
from dcapm.network import winograd
from dcapm.network.hooks import hooked
from dcapm.network.kernels import COLOURS, replaceable, to_colours
from dcapm.objective import agree

PIECE = 2**22  # numbers in the activations of the pictures that are worked on together
FEWEST_CHANNELS, FEWEST_PIXELS = 32, 12  # below, Winograd's transforms or matrices cost too much
TIE = 3e-7  # of a picture's largest activation: just over Winograd's usual rounding

Back = Callable[[Tensor], Tensor]  # from the gradient after a step to the one before it


def fits(layer: nn.Module) -> bool:
    if type(layer) is not nn.Conv2d or isinstance(layer.padding, str):
        return False
    plain = (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")
    tiles = (layer.kernel_size, layer.stride) == ((3, 3), (1, 1)) and max(layer.padding) < 3
    first = layer.in_channels <= COLOURS and layer.stride[0] == layer.stride[1]
    wide = min(layer.weight.shape[:2]) >= FEWEST_CHANNELS
    return plain and (first or (tiles and wide))


class FastConv(nn.Conv2d):
    """It has a gradient for its input only."""

    padding: tuple[int, ...]

    def forward(self, input: Tensor) -> Tensor:
        return Stage.apply(input, [self]) if self.takes(input) else super().forward(input)

    def takes(self, input: Any) -> bool:
        """The batch has no say in it, so that it changes no result."""
        usual = replaceable(input, self.weight, self.bias) and input.ndim == 4
        return usual and min(input.shape[2:]) >= FEWEST_PIXELS and self._agrees

    def step(self, pictures: Tensor) -> tuple[Tensor, Back]:
        if self.in_channels <= COLOURS:
            how = (self.weight, self.stride[0], self.padding, pictures.shape[2:])
            return super().forward(pictures), lambda gradient: to_colours(gradient, *how)
        found = winograd.convolved(pictures, self._products, self.padding, self.bias)
        return found, partial(winograd.pulled_back, products=self._products, padding=self.padding)

    @cached_property
    def _products(self) -> winograd.Products:
        return winograd.Products.of(self.weight)

    @cached_property
    def _agrees(self) -> bool:
        """Both ways, with PyTorch. A whole network's gradients would differ by tipped ReLUs."""
        sides = [size + 2 * self.stride[0] + 2 for size in self.kernel_size]
        noise = torch.randn(1, self.in_channels, *sides, generator=generator("probe")).float()
        with torch.no_grad():
            expected, (found, back) = super().forward(noise), self.step(noise)
            gradient = grad.conv2d_input(noise.shape, self.weight, found, self.stride, self.padding)
            return agree(expected, found) and agree(gradient, back(found))


class Stage(Function):
    """Layers in a row, of which the first is a convolution."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, layers: list[Any]) -> Tensor:
        first = layers[0]
        widest = max(first.in_channels, first.out_channels // first.stride[0] ** 2)
        fitting = max(PIECE // (widest * input.shape[2:].numel()), 1)
        ctx.together = fitting if len(layers) > 1 else len(input)
        ctx.ways, pieces = [], []
        for some in input.split(ctx.together):
            way = []
            for layer in layers:
                some, back = STEPS[type(layer)](layer, some)
                way += [back] * ctx.needs_input_grad[0]
            ctx.ways.append(way)
            pieces.append(some)
        return _joined(pieces)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        if torch.is_grad_enabled():  # the network's own doing, so its probe ends here
            raise RuntimeError("The fast convolutions have no second derivative.")
        pieces = []
        for some, way in zip(gradient.split(ctx.together), ctx.ways, strict=True):
            for back in reversed(way):
                some = back(some)
            pieces.append(some)
        return _joined(pieces), None


def _joined(pieces: list[Tensor]) -> Tensor:
    """Not as a view, which could not be changed in place."""
    return torch.cat(pieces) if len(pieces) > 1 else pieces[0].detach()


def _rectified(layer: nn.ReLU, values: Tensor) -> tuple[Tensor, Back]:
    passed = values.relu_().bool().view(torch.uint8)  # bytes become floats sooner than bools do
    return values, lambda gradient: torch.ops.aten.threshold_backward(gradient, passed.float(), 0)


def _pooled(pool: Any, values: Tensor) -> tuple[Tensor, Back]:
    window = (pool.kernel_size, pool.stride, pool.padding, pool.dilation, pool.ceil_mode)
    found, winners = functional.max_pool2d_with_indices(values, *window)
    if isinstance(side := pool.kernel_size, int) and window[1:4] == (side, 0, 1):
        # On a plain background all values tie, and PyTorch takes the first. Rounding must not pick.
        down, across = (torch.arange(size) % side for size in values.shape[2:])
        later = down[:, None] * side + across
        tie = TIE * found.amax((1, 2, 3), keepdim=True).clamp(min=0)
        _, winners = functional.max_pool2d_with_indices(values.sub_(tie * later), *window)
    shape, winners = values.shape, winners.int()

    def back(gradient: Tensor) -> Any:
        like = torch.empty(shape, dtype=gradient.dtype, memory_format=torch.channels_last)
        unpool = torch.ops.aten.max_pool2d_with_indices_backward
        return unpool(gradient, like, *window, winners.long())

    return found, back


STEPS: dict[type, Callable[[Any, Tensor], tuple[Tensor, Back]]] = {
    FastConv: FastConv.step,
    nn.ReLU: _rectified,
    nn.MaxPool2d: _pooled,
}


class FastSequence(nn.Sequential):
    """Runs its layers in stages, apart from those that a hook is to see."""

    def forward(self, input: Any) -> Any:
        waiting = [layer for layer in self if not _idle(layer)]
        while waiting:
            stage = _stage(waiting, input)
            del waiting[: len(stage)]
            input = Stage.apply(input, stage) if stage else waiting.pop(0)(input)
        return input


def _idle(layer: nn.Module) -> bool:
    """As a batch norm is, once it is folded."""
    return type(layer) is nn.Sequential and not len(layer) and not hooked(layer)


def _stage(layers: list[Any], input: Any) -> list[nn.Module]:
    """Those at the start that can run as one. It ends where the pictures get smaller."""
    stage: list[Any] = []
    for layer in layers if type(layers[0]) is FastConv else []:
        own = hooked(layer) or "forward" in vars(layer) or getattr(layer, "return_indices", False)
        if own or type(layer) not in STEPS or (type(layer) is FastConv and not layer.takes(input)):
            break
        stage.append(layer)
        if type(layer) is nn.MaxPool2d:
            if type(stage[-2]) is nn.ReLU:  # they commute, and this way the ReLU has less to do
                stage[-2:] = stage[:-3:-1]
            break
    return stage
