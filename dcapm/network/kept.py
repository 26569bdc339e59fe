"""What was worked out about a network, kept between calls for as long as the network is the same.

A version counter misses edits through `.data`, so tensors are compared with copies of their values.
All else, such as attributes, hooks and submodules, is compared as pickle writes it down.
"""

import io
import pickle
import weakref
from collections.abc import Callable, Hashable
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dcapm.network.hooks import LIBRARIES, ON_ALL

STOCK = {*LIBRARIES, "torchvision", "builtins", "collections", "copyreg", "functools", "numpy"}


class State(pickle.Pickler):
    """A network's present state. Tensors, classes and functions count by their identity."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__(file := io.BytesIO())
        self.parts: list[Any] = []
        # Whether all its code is a library's. A user's may read globals, which no state shows.
        self.stock = True
        self.text: bytes | None = None
        try:
            self.dump((network, ON_ALL))
            self.text = file.getvalue()
        except Exception:  # each object that refuses has an error of its own
            pass
        self.clear_memo()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            if not value.is_cpu or value.layout != torch.strided:  # a GPU's memory is scarce
                raise pickle.PicklingError
            self.parts.append(value)
            return tuple, ((id(value), str(value.dtype), *value.shape),)
        if value is tuple or not isinstance(value, type | FunctionType | BuiltinFunctionType):
            return NotImplemented
        stock = (value.__module__ or "builtins").partition(".")[0] in STOCK
        if isinstance(value, FunctionType):
            bound = not stock and (value.__defaults__ or value.__kwdefaults__)
            if bound or value.__closure__:  # it may hold the network, which would then never die
                raise pickle.PicklingError
        self.stock &= stock
        self.parts += (parts := [value, getattr(value, "forward", None)])
        return tuple, (tuple(map(id, parts)),)


class Entry(NamedTuple):
    thing: Any
    text: bytes
    parts: list[Any]  # so that no other object gets their identities
    values: list[tuple[Tensor, Tensor]]
    owner: weakref.ref[nn.Module]


class Shelf:
    """The latest few things. Each goes when its network does, so it must not refer to that."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.entries: dict[tuple[int, Hashable], Entry] = {}

    def place(self, network: nn.Module, key: Hashable) -> "Place":
        return Place(self, network, (id(network), key), State(network))


class Place(NamedTuple):
    """For one thing about a network as it is now."""

    shelf: Shelf
    network: nn.Module
    key: tuple[int, Hashable]
    state: State

    def get(self) -> Any:
        """None if there is nothing, or if the network has changed."""
        entry = self.shelf.entries.pop(self.key, None)
        if entry is None or entry.text != self.state.text:
            return None
        if not all(torch.equal(now, then) for now, then in entry.values):
            return None
        self.shelf.entries[self.key] = entry
        return entry.thing

    def put(self, thing: Any, depends_on: Callable[[Tensor], bool]) -> None:
        """`depends_on` says whether other values in one of its tensors would make another thing."""
        entries, key, state = self.shelf.entries, self.key, self.state
        if state.text is None:
            return
        tensors = (part for part in state.parts if isinstance(part, Tensor) and depends_on(part))
        values = [(tensor, tensor.detach().clone()) for tensor in tensors]
        owner = weakref.ref(self.network, lambda _: entries.pop(key, None))
        entries[key] = Entry(thing, state.text, state.parts, values, owner)
        for oldest in list(entries)[: -self.shelf.size]:
            entries.pop(oldest, None)


FACTS = Shelf(32)


def measured(
    network: nn.Module,
    key: Hashable,
    measure: Callable[[], Any],
    lasts: Callable[[Any], bool] = bool,
) -> Any:
    """A fact of a network's structure, on which its weight matrices have no bearing.

    It is measured anew unless the code is a library's and the last finding `lasts`.
    """
    place = FACTS.place(network, key)
    if (found := place.get()) is None and lasts(found := measure()) and place.state.stock:
        place.put(found, lambda t: not (isinstance(t, nn.Parameter) and t.ndim > 1))
    return found
