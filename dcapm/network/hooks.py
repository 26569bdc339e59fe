"""Looking inside a network, and leaving it as it was."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn


@contextmanager
def frozen(network: nn.Module) -> Iterator[None]:
    """Eval mode and no weight gradients, whatever grad mode the caller is in."""
    modes = [(layer, layer.training) for layer in network.modules()]
    trainable = [weight for weight in network.parameters() if weight.requires_grad]
    try:
        network.eval()
        for weight in trainable:
            weight.requires_grad_(False)
        with torch.inference_mode(False), torch.no_grad():
            yield
    finally:
        for layer, training in modes:
            layer.training = training
        for weight in trainable:
            weight.requires_grad_(True)


@contextmanager
def lent(network: nn.Module) -> Iterator[None]:
    """A frozen network for a user's code, which may need weight gradients and leave hooks."""
    weights = [(w, w.grad) for w in network.parameters() if w.is_floating_point()]
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    hooks = [each for m in network.modules() for n in kinds if (each := vars(m).get(n)) is not None]
    before = [dict(each) for each in hooks]
    try:
        for weight, _ in weights:
            weight.requires_grad_(not weight.is_inference()).grad = None
        yield
    finally:
        network.eval()
        for weight, grad in weights:
            weight.requires_grad_(False).grad = grad
        for each, kept in zip(hooks, before, strict=True):
            each.clear()
            each.update(kept)


@contextmanager
def watching(
    layers: Iterable[nn.Module],
    before: Callable[..., Any] | None = None,
    after: Callable[..., Any] | None = None,
) -> Iterator[None]:
    """Hook `layers` for the length of a block. No other code attaches hooks."""
    with ExitStack() as stack:
        for layer in layers:
            if before:
                stack.enter_context(layer.register_forward_pre_hook(before))
            if after:
                stack.enter_context(layer.register_forward_hook(after))
        yield


def hooked(layer: nn.Module) -> bool:
    """Whether a hook could see, or undo, a rewrite of this layer."""
    return bool(layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks)


def last_transformer_block(network: nn.Module) -> nn.Module | None:
    """The last member of a stack that holds both attention and a layer norm, if there is one."""

    def is_block(block: nn.Module) -> bool:
        parts = list(block.modules())
        attends = any("Attention" in type(part).__name__ for part in parts)
        return attends and any(isinstance(part, nn.LayerNorm) for part in parts)

    stacks = [s for s in network.modules() if isinstance(s, nn.Sequential | nn.ModuleList)]
    blocks = (block for stack in reversed(stacks) for block in reversed(list(stack)))
    return next(filter(is_block, blocks), None)
