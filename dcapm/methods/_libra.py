"""LibraGrad's backward pass (Mehri, Baghshah and Pilehvar, CVPR 2025).

Attention's weights, a layer norm's denominator and an activation's gate count as constants. The
outputs stay as they were, and the gradients are those of an affine network.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from dcapm.methods._biases import _BIAS

# Takes an output and the bias in it, and returns the tensor that the pass goes on with.
Biased = Callable[[Tensor, Tensor], Tensor]


class Balanced(TorchFunctionMode):
    """The weights must be frozen: what requires a gradient is taken to depend on the input."""

    def __init__(self, biased: Biased) -> None:
        super().__init__()
        self.biased = biased

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.multi_head_attention_forward:
            return self._multi_head(**inspect.signature(func).bind(*args, **kwargs).arguments)
        rule = _RULES.get(func)
        output = rule(func, *args, **kwargs) if rule else func(*args, **kwargs)
        if func in _BIAS and output.requires_grad:
            bias, channels_last = _BIAS[func](*args, **kwargs)
            if bias is not None:
                sides = [1] * (0 if channels_last else output.ndim - 2)
                return self.biased(output, bias.view(*bias.shape, *sides))
        return output

    def _multi_head(self, **given: Any) -> tuple[Tensor, Tensor | None]:
        """No mode sees inside this call, so the values are projected before it."""
        names = ("q_proj_weight", "k_proj_weight", "v_proj_weight")
        if not given.get("use_separate_proj_weight"):
            given |= zip(names, given["in_proj_weight"].chunk(3), strict=True)
        value = functional.linear(given["value"], given["v_proj_weight"])
        if given["in_proj_bias"] is not None:
            *others, bias = given["in_proj_bias"].chunk(3)
            value = self.biased(value + bias, bias)
            given["in_proj_bias"] = torch.cat([*others, torch.zeros_like(bias)])
        given |= {name: given[name].detach() for name in ("query", "key")}
        same = torch.eye(value.shape[-1], dtype=value.dtype, device=value.device)
        given |= {"value": value, "v_proj_weight": same, "use_separate_proj_weight": True}
        output, weights = functional.multi_head_attention_forward(**given)
        bias = given["out_proj_bias"]
        return output if bias is None else self.biased(output, bias), weights


def _constant(func: Any, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return func(input.detach(), *args, **kwargs)


def _attention(func: Any, query: Tensor, key: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return func(query.detach(), key.detach(), *args, **kwargs)


def _gated(func: Any, input: Tensor, inplace: bool = False, **kwargs: Any) -> Tensor:
    """An activation f as x times its gate f(x) / x."""
    held = input.detach().where(input != 0, 1e-4)
    output = input * (func(held, **kwargs) / held)
    return input.copy_(output) if inplace else output


def _product(func: Any, input: Any, other: Any, **kwargs: Any) -> Tensor:
    """Where one branch gates another, as in SwiGLU, each would claim the whole."""
    output = func(input, other, **kwargs)
    both = all(getattr(factor, "requires_grad", False) for factor in (input, other))
    return (output + output.detach()) / 2 if both else output


def _layer_norm(
    func: Any,
    input: Tensor,
    normalized_shape: Any,
    weight: nn.Parameter | None = None,
    bias: nn.Parameter | None = None,
    eps: float = 1e-5,
) -> Tensor:
    axes = tuple(range(-len(normalized_shape), 0))
    centred = input - input.mean(axes, keepdim=True)
    scale = (input.detach().var(axes, correction=0, keepdim=True) + eps).rsqrt()
    output = centred * scale * (1 if weight is None else weight)
    return output if bias is None else output + bias


_RULES: dict[Any, Any] = {
    **dict.fromkeys((functional.softmax, torch.softmax, Tensor.softmax), _constant),
    **dict.fromkeys((torch.sigmoid, Tensor.sigmoid), _constant),  # a gate that is written out
    **dict.fromkeys((functional.gelu, functional.silu, torch.tanh, Tensor.tanh), _gated),
    **dict.fromkeys((torch.mul, Tensor.mul), _product),
    functional.scaled_dot_product_attention: _attention,
    functional.layer_norm: _layer_norm,
}
