"""A model's layers by name, as far as its wrappers show them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from dcapm.errors import DcapmError, suggestion
from dcapm.network.hooks import watching
from dcapm.network.wrappers import ChannelsLast

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


class OtherLayersError(Exception):
    """A pass did not go through the layers that an earlier one did."""


def visible_layers(network: nn.Module, method: str, every: bool = False) -> dict[str, nn.Module]:
    """The modules that can be hooked, by name. Some with weights must be, or `every` one."""
    named = dict(network.named_modules())
    # A graph that still calls its layers hides nothing. An exported one has only their weights.
    sealed = tuple(
        f"{name}." * bool(name)
        for name, module in named.items()
        if isinstance(module, torch.jit.ScriptModule)
        or (isinstance(module, torch.fx.GraphModule) and not _calls_layers(module))
    )
    if not sealed:
        return named
    visible = {name: m for name, m in named.items() if not f"{name}.".startswith(sealed)}
    shown = {name in visible for name, module in named.items() if list(module.parameters(False))}
    if False in shown if every else True not in shown:
        raise DcapmError(
            f"{method} needs the model's layers, and a scripted, traced or exported model hides "
            "them. Pass the original nn.Module, or use a method that needs none, such as dcapm."
        )
    return visible


def layer_named(network: nn.Module, name: str, method: str) -> nn.Module:
    network = network.model if isinstance(network, ChannelsLast) else network
    visible = visible_layers(network, method)
    if name in visible:
        return visible[name]
    if name in dict(network.named_modules()):
        raise DcapmError(
            f"method.layer: {name!r} is in a scripted, traced or exported part, which hides it. "
            "Pass the original nn.Module, or name a layer outside that part."
        )
    raise DcapmError(f"method.layer: the model has no {name!r}.{suggestion(name, visible)}")


def replacing(
    layer: nn.Module, change: Callable[[Tensor], Tensor], before: bool = False
) -> AbstractContextManager[None]:
    """Pass a layer's output, or with `before` its input, through `change`: the first of several."""

    def changed(value: Any) -> Any:
        if isinstance(value, Tensor):
            return change(value)
        if type(value) in (tuple, list) and value:
            return type(value)((changed(value[0]), *value[1:]))
        if isinstance(value, dict) and value:  # such as Hugging Face's outputs
            name = next(iter(value))
            value[name] = changed(value[name])
        return value

    if before:
        return watching([layer], before=lambda _, args: changed(args))
    return watching([layer], after=lambda _, __, output: changed(output))


def _calls_layers(module: Any) -> bool:
    called = (node.target for node in module.graph.nodes if node.op == "call_module")
    return any(not name.startswith("_guards") for name in called)
