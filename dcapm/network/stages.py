"""The hidden layers that carry all of a network's signal, and whose positions lie on the input."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dcapm.batch import Batch
from dcapm.classifier import Classifier
from dcapm.errors import DcapmError
from dcapm.hashing import generator
from dcapm.network.geometry import Geometry
from dcapm.network.grid import Grid
from dcapm.network.layers import CONVOLUTIONS, replacing, visible_layers

MOST_POSITIONS = 64 * 64  # finer layers cost memory, and their gradients are mostly noise


class Stage(NamedTuple):
    name: str
    grid: Grid
    size: int  # of one sample's values


def stages_of(net: Classifier, batch: Batch, count: int) -> list[Stage]:
    """At most `count`, evenly spaced and ending with the last. None if the model hides them."""
    cache, key = batch.setting.cache.setdefault(net, {}), ("stages", batch.features.shape)
    if not (count and batch.features.spatial):
        return []
    if key not in cache:
        cache[key] = []
        with suppress(DcapmError):  # a fault of the model's own comes up again in the next pass
            cache[key] = _found(net, batch)
    found: list[Stage] = cache[key]
    count = min(count, len(found))
    return [found[-1 - len(found) * back // count] for back in reversed(range(count))]


@contextmanager
def reporting(
    network: nn.Module, names: Iterable[str], report: Callable[[str, Tensor], None]
) -> Iterator[None]:
    """Hand over those layers' outputs. A step in place changes them, and their gradients alike."""

    def passed(name: str, output: Tensor) -> Tensor:
        report(name, output)
        return output

    with ExitStack() as stack:
        for name in names:
            stack.enter_context(replacing(network.get_submodule(name), partial(passed, name)))
        yield


def _found(net: Classifier, batch: Batch) -> list[Stage]:
    """On the plain network and on noise, so that neither the fast copy nor a sample has a say."""
    layers = visible_layers(net.network, "dcapm_plus")
    seen: list[tuple[str, Tensor]] = []

    def watch(report: Callable[[Tensor], None]) -> Any:
        def note(name: str, output: Tensor) -> None:
            if output.ndim > 2:
                seen.append((name, output))
                report(output)

        seen.clear()
        return reporting(net.network, layers, note)

    like, geometry = batch.inputs, Geometry(net, batch, "stages", watch)
    samples = min(net.rows_per_pass(batch.features.shape), 2)
    noise = torch.rand(samples, *like.shape[1:], generator=generator("stages")).to(like)
    cuts: set[Any] = set()

    def work(rows: slice, leaf: Tensor, logits: Tensor) -> tuple[Tensor]:
        cuts.update(_cuts(logits))
        return (logits,)

    start = partial(geometry.watching, lambda _: None)
    net.differentiate(noise, batch.context_of([0] * samples), work, start)
    calls = Counter(name for name, _ in seen)
    # Of the layers that return one tensor, the last stands for all.
    outputs = {
        output.grad_fn: (number, name, output.numel() // samples)
        for number, (name, output) in enumerate(seen)
        if output.grad_fn in cuts and calls[name] == 1
    }
    grids = ((name, geometry.grid(n, samples), size) for n, name, size in outputs.values())
    found = [Stage(name, grid, size) for name, grid, size in grids if grid]
    found = [each for each in found if each.grid.cells[0].numel() <= MOST_POSITIONS] or found[-1:]
    # What a convolution or its norm gives is only half a step, if there are whole ones.
    halves = (*CONVOLUTIONS, nn.modules.batchnorm._BatchNorm)
    return [each for each in found if not isinstance(layers[each.name], halves)] or found


def _cuts(logits: Tensor) -> set[Any]:
    """The steps of the graph, with one output each, that no route from the input gets past."""

    def entry(node: Any) -> tuple[int, int, Any]:
        return -node._sequence_nr() if node.next_functions else 1, id(node), node

    cuts, known = set(), {logits.grad_fn}
    waiting = [entry(logits.grad_fn)] if logits.grad_fn else []
    while waiting:  # the latest step first
        *_, node = heapq.heappop(waiting)
        if not waiting and len(node._input_metadata) == 1:
            cuts.add(node)
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in known:
                known.add(earlier)
                heapq.heappush(waiting, entry(earlier))
    return cuts
