"""Looking inside a network, and leaving it as it was."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from dcapm.errors import DcapmError

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
ON_ALL = [getattr(nn.modules.module, f"_global{name}") for name in HOOKS]  # every layer's hooks
FULL = "_is_full_backward_hook"  # a layer takes backward hooks of one kind only
LIBRARIES = ("torch", "transformers", "timm")  # whose `train` changes no weight
_LEFT: WeakKeyDictionary[nn.Module, list[Any]] = WeakKeyDictionary()


@contextmanager
def frozen(network: nn.Module) -> Iterator[None]:
    """Eval mode and no weight gradients, whatever grad mode the caller is in."""
    # A module that went through torch.jit.freeze has no mode.
    modes = [(layer, getattr(layer, "training", False)) for layer in network.modules()]
    weights = (w for layer, _ in modes for w in layer._parameters.values() if w is not None)
    trainable = [weight for weight in weights if weight.requires_grad]
    kinds = {type(layer) for layer, _ in modes}
    homes = {f.__module__.split(".")[0] for kind in kinds for f in (kind.train, kind.eval)}
    try:
        with torch.inference_mode(False), torch.no_grad(), ExitStack() as undo:
            if any(training for _, training in modes) and homes - set(LIBRARIES):
                _eval_for_now(network, undo)
            else:
                network.eval()
            for layer, _ in modes:
                _hold_still(layer, undo)
            for weight in trainable:
                weight.requires_grad_(False)
            yield
    finally:
        for layer, training in modes:
            if getattr(layer, "training", None) is not training:  # setting one is slow
                layer.training = training
        for weight in trainable:
            weight.requires_grad_(True)


def _eval_for_now(network: nn.Module, undo: ExitStack) -> None:
    """A user's `eval` may change weights and attributes, as LoRA layers do when they merge."""
    held = (t for m in network.modules() for t in (vars(m), m._parameters, m._buffers, m._modules))
    tables: list[Any] = [(table, dict(table)) for table in held if isinstance(table, dict)]
    tensors = (t for t in (*network.parameters(), *network.buffers()) if not is_lazy(t))
    values = [(t, t.to("cpu", copy=True)) for t in tensors if t.layout == torch.strided]
    network.eval()
    for table, old in tables:
        undo.callback(table.update, {k: v for k, v in old.items() if table.get(k) is not v})
        for added in table.keys() - old.keys():
            undo.callback(table.pop, added, None)
    for tensor, value in values:
        if not torch.equal(tensor.cpu(), value):
            undo.callback(_put_back, tensor, value)


def _hold_still(layer: Any, undo: ExitStack) -> None:
    """Some layers change even in eval mode: `max_norm` shortens vectors, and observers learn."""
    changing = (
        [layer.weight] if getattr(layer, "max_norm", None) and hasattr(layer, "weight") else []
    )
    if type(layer).__module__.startswith("torch.ao.quantization"):
        changing += layer.buffers(recurse=False)
    for tensor in changing:
        undo.callback(_put_back, tensor, tensor.clone())
    if isinstance(layer, torch.ao.quantization.FakeQuantize) and layer.observer_enabled.any():
        lowest = getattr(layer.activation_post_process, "min_val", torch.zeros(1))
        if not lowest.isfinite().any():
            raise DcapmError(
                "The model's quantisation has no ranges yet. Run it on some data first."
            )
        layer.disable_observer()


def _put_back(tensor: Tensor, value: Tensor) -> None:
    if tensor.shape == value.shape:
        tensor.data.copy_(value)
    else:
        tensor.data = value.to(tensor.device)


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
    return any(ON_ALL) or any(getattr(layer, name) for name in HOOKS)


def last_transformer_block(network: nn.Module) -> nn.Module | None:
    """The last member of a stack that holds both attention and a layer norm, if there is one."""

    def is_block(block: nn.Module) -> bool:
        parts = list(block.modules())
        attends = any("Attention" in type(part).__name__ for part in parts)
        return attends and any(isinstance(part, nn.LayerNorm) for part in parts)

    if not is_block(network):  # which spares a search of every stack
        return None
    stacks = [s for s in network.modules() if isinstance(s, nn.Sequential | nn.ModuleList)]
    blocks = (block for stack in reversed(stacks) for block in reversed(list(stack)))
    return next(filter(is_block, blocks), None)
