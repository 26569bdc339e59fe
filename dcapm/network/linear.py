"""The fast copy's matrix products on a CPU.

PyTorch sends float32 products to MKL. On AMD's processors oneDNN, which it also ships, is twice as
fast; on Intel's the two are level.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

FEWEST_ROWS = 4  # with fewer, reading the weights is the whole cost
FEWEST_PRODUCTS = 2**21  # with fewer, the call is


def product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, without a graph."""
    found: Tensor = torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, "none", [], "")
    return found


def ordinary() -> bool:
    """Whether PyTorch's own operations are needed: for a tracer to follow, or autocast to round."""
    return is_in_torch_dispatch_mode() or torch.is_autocast_enabled("cpu")


class FastLinear(nn.Linear):
    """It has a gradient for its input only."""

    def forward(self, input: Tensor) -> Tensor:
        rows = input.numel() // self.in_features
        if rows < FEWEST_ROWS or rows * self.weight.numel() < FEWEST_PRODUCTS or ordinary():
            return super().forward(input)
        return Product.run(input, self.weight, self.bias)


class Function(torch.autograd.Function):
    @classmethod
    def run(cls, *arguments: Any) -> Tensor:
        """`apply`, which has no type annotations."""
        return cls.apply(*arguments)  # type: ignore[no-any-return, no-untyped-call]


class Product(Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return product(input, weight, bias).detach()  # a view could not be changed in place

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return Product.run(gradient, ctx.weight.T, None), None, None
