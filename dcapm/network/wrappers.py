"""A model as users have it, compiled, parallel, exported or checkpointed, as the plain one."""

import copy
import sys
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map
from torch.utils.checkpoint import CheckpointFunction

from dcapm.errors import DcapmError

_NO_TENSORS = {OrderedDict, dict, set, tuple, bool, int, type(None)}


def unwrapped(model: Any) -> nn.Module:
    """The model inside its wrappers. A copy, if its tensors cannot enter a graph."""
    model = model.module() if isinstance(model, torch.export.ExportedProgram) else model
    if not isinstance(model, nn.Module):
        raise DcapmError(f"model must be a torch.nn.Module, not a {type(model).__name__}.")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    if "_orig_mod" in model._modules:
        return unwrapped(model._orig_mod)
    if isinstance(model, torch.fx.GraphModule) and "eval" in vars(model):
        return Exported(model)
    layers = list(model.modules())
    tables = (table for m in layers for table in (m._parameters, m._buffers, vars(m)))
    # `isinstance` is slow on Tensor, and most of a module's attributes are its tables of hooks.
    held = [v for table in tables for v in table.values() if type(v) not in _NO_TENSORS]
    if any(isinstance(value, Tensor) and value.is_inference() for value in held):
        with torch.inference_mode(False):
            # Computed tensors, as under weight_norm, refuse to be copied, and are made anew anyway.
            computed = (v for m in layers for v in vars(m).values() if isinstance(v, Tensor))
            return copy.deepcopy(model, {id(v): v.detach() for v in computed if not v.is_leaf})
    return model


class Exported(nn.Module):
    """Its mode is fixed, and so are the sizes that its batch may have."""

    def __init__(self, program: Any) -> None:
        super().__init__()
        self.program = program
        nodes = list(program.graph.nodes)
        if any("batch_norm" in str(n.target) and n.args[5:6] == (True,) for n in nodes):
            raise DcapmError("The model was exported in train mode. Call eval() before the export.")
        size = next(node for node in nodes if node.op == "placeholder").meta["val"].shape[0]
        self.least = self.most = size
        if not isinstance(size, int):
            allowed = size.node.shape_env.bound_sympy(size.node.expr)
            self.least, self.most = int(allowed.lower), int(min(allowed.upper, sys.maxsize))

    def train(self, mode: bool = True) -> "Exported":
        return self

    def forward(self, inputs: Tensor, **more: Tensor) -> Any:
        if self.least <= len(inputs) <= self.most:
            return self.program(inputs, **more)
        size = self.least if len(inputs) < self.least else self.most
        filled = torch.arange(-(-len(inputs) // size) * size).clamp(max=len(inputs) - 1)
        parts = [
            self.program(inputs[rows], **{name: value[rows] for name, value in more.items()})
            for rows in filled.split(size)
        ]
        return tree_map(lambda *each: torch.cat(each)[: len(inputs)], *parts)


class ChannelsLast(nn.Module):
    """A model of (N, H, W, C) pictures, as one of (N, C, H, W)."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pictures: Tensor, **more: Any) -> Any:
        return self.model(pictures.permute(0, 2, 3, 1).contiguous(), **more)


class OneChannel(ChannelsLast):
    """A model of (N, T) signals, as one of (N, 1, T)."""

    def forward(self, pictures: Tensor, **more: Any) -> Any:
        return self.model(pictures[:, 0], **more)


@contextmanager
def plainly() -> Iterator[None]:
    """Compiled parts run as written, and checkpoints of the older kind let gradients through."""
    with ExitStack() as stack:
        # Without gradients, attention's fast path gives padding other values than with them.
        mha = torch.backends.mha
        stack.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
        mha.set_fastpath_enabled(False)
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        if "apply" not in vars(CheckpointFunction):
            CheckpointFunction.apply = lambda function, _, *inputs: function(*inputs)
            stack.callback(delattr, CheckpointFunction, "apply")
        yield
