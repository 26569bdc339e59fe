"""The hidden layers that carry all of a network's signal, and whose positions lie on the input."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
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
    """At most `count`, evenly spaced and ending with the last. There may be none."""
    cache, key = batch.setting.cache.setdefault(net, {}), ("stages", batch.features.shape)
    if not (count and batch.features.spatial):
        return []
    if key not in cache:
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
    try:
        layers = visible_layers(net.network, "dcapm_plus")
    except DcapmError:  # it is scripted, traced or exported
        return []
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
    read: dict[str | None, Tensor] = {}  # which values have a gradient, by layer. None is the input

    def work(rows: slice, leaf: Tensor, logits: Tensor) -> tuple[Tensor]:
        cuts.update(_cuts(logits))
        wanted = {None: leaf} | {name: output for name, output in seen if output.grad_fn in cuts}
        slopes = torch.autograd.grad(logits[:, 0].sum(), [*wanted.values()], materialize_grads=True)
        read.update(zip(wanted, (slope != 0 for slope in slopes), strict=True))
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
    try:
        grids = [(name, geometry.grid(n, samples), size) for n, name, size in outputs.values()]
    except DcapmError:  # their positions cannot be measured
        return []
    found = [Stage(name, grid, size) for name, grid, size in grids if grid]
    if found and (last := found[-1]).grid.whole:
        shares = [
            each.any(1).float().mean() for each in (last.grid.read(read[last.name]), read[None])
        ]
        if shares[0] < shares[1] / 2:  # a head that reads few positions would draw all credit there
            return []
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
