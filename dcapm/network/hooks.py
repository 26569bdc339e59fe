"""Looking inside a network, and leaving it as it was."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
FULL = "_is_full_backward_hook"  # a layer takes backward hooks of one kind only
_LEFT: WeakKeyDictionary[nn.Module, list[Any]] = WeakKeyDictionary()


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
def lent(network: nn.Module, borrower: Any) -> Iterator[None]:
    """A frozen network for a user's function, which may need weight gradients and leave hooks.

    Those are taken off afterwards, and put back for its next call: it may keep what they feed.
    """
    weights = [(w, w.grad) for w in network.parameters() if w.is_floating_point()]
    tables = [vars(m)[name] for m in network.modules() for name in HOOKS if name in vars(m)]
    before = [set(table) for table in tables]
    kinds = {layer: vars(layer).get(FULL) for layer in network.modules()}
    loans = _LEFT.setdefault(network, [])
    left, theirs = next((loan[1:] for loan in loans if loan[0] == borrower), ([], {}))
    try:
        for table, key, hook in left:
            table[key] = hook
        for layer, kind in theirs.items():
            vars(layer)[FULL] = kind
        for weight, _ in weights:
            weight.requires_grad_(True).grad = None
        yield
    finally:
        network.eval()
        for weight, grad in weights:
            weight.requires_grad_(False).grad = grad
        pairs = zip(tables, before, strict=True)
        left = [(t, key, t.pop(key)) for t, old in pairs for key in list(t) if key not in old]
        theirs = {m: vars(m)[FULL] for m, kind in kinds.items() if vars(m).get(FULL) != kind}
        loans[:] = [loan for loan in loans if loan[0] != borrower]
        loans += [(borrower, left, theirs)] * bool(left)
        for layer in theirs:
            vars(layer)[FULL] = kinds[layer]


@contextmanager
def watching(
    layers: Iterable[nn.Module],
    before: Callable[..., Any] | None = None,
    after: Callable[..., Any] | None = None,
) -> Iterator[None]:
    """Hook `layers` for the length of a block."""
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
