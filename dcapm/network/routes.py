"""Where token ids become vectors in a model, found by watching it, and other vectors put there."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dcapm.errors import DcapmError
from dcapm.objective import agree

Call = tuple[str, int]  # a layer's name, and which of its calls in one pass
REMEDY = "Explain a module that takes (embeddings, attention_mask)."


class Route(NamedTuple):
    turned: bool  # whether the layer sees (T, N)
    shift: int  # a decoder sees the text one place later
    table: str  # the first layer with these weights


Routes = Mapping[Call, Route]


class OtherIdsError(DcapmError):
    """A layer got other ids than the model, as when that sorts its texts by length."""

    def __init__(self, layer: str) -> None:
        super().__init__(
            f"The model's {layer} looks up numbers that it makes from the token ids, or a part of "
            f"them such as one column, so they have no one embedding. {REMEDY}"
        )


@contextmanager
def _calls(
    layers: Iterable[tuple[str, nn.Module]], seen: Callable[[Call, Any, Tensor, Any], Any]
) -> Iterator[None]:
    kinds = (nn.Embedding, nn.EmbeddingBag)
    names: dict[nn.Module, str] = {m: name for name, m in layers if isinstance(m, kinds)}
    counts: Counter[nn.Module] = Counter()

    def hook(layer: nn.Module, args: tuple[Any, ...], named: dict[str, Any], output: Any) -> Any:
        counts[layer] += 1
        given = next(iter((*args, *named.values())), None)
        if isinstance(given, Tensor) and not given.is_floating_point():
            return seen((names[layer], counts[layer]), layer, given, output)

    with ExitStack() as stack:
        for layer in names:
            stack.enter_context(layer.register_forward_hook(hook, with_kwargs=True))
        yield


def find_routes(
    model: nn.Module, call: Callable[[Tensor], Any], ids: Tensor, other: Tensor, words: Tensor
) -> Routes:
    """From passes on two texts, each (1, T). A table of positions gives the same in both.

    `words` is true where a token must be looked up: padding may be cut off before.
    """

    def looked_up(text: Tensor) -> dict[Call, tuple[Tensor, Tensor]]:
        found = {}
        layers = model.named_modules()
        with _calls(layers, lambda key, _, i, o: found.update({key: (i.clone(), o.clone())})):
            call(text)
        return found

    def holds(given: Tensor, text: Tensor, shift: int) -> bool:
        length = min(given.numel() - shift, text.numel())
        part = given.flatten()[shift : shift + length]
        return length > 0 and torch.equal(part.long(), text[0, :length].long())

    first, second = looked_up(ids), looked_up(other)
    routes: dict[Call, Route] = {}
    tables: dict[Any, str] = {}
    for key, (given, vectors) in first.items():
        if key not in second or torch.equal(vectors, second[key][1]):
            continue
        layer: Any = model.get_submodule(key[0])
        shifts = [s for s in (0, 1) if holds(given, ids, s) and holds(second[key][0], other, s)]
        bagged = isinstance(layer, nn.EmbeddingBag)
        if not shifts or (bagged and (given.shape != ids.shape or shifts[0])):
            raise OtherIdsError(key[0])
        turned = given.ndim == 2 and len(given) > 1
        routes[key] = Route(turned, shifts[0], tables.setdefault(layer.weight, key[0]))
    if not routes:
        return routes
    if words[:, max(first[key][0].numel() - route.shift for key, route in routes.items()) :].any():
        raise OtherIdsError(next(iter(routes))[0])
    if not agree(embed(model, routes, ids)[0], embed(model, routes, ids.T)[:, 0]):
        raise DcapmError(
            "The model's embedding layer gives a word another vector at each position. Add the "
            "positions outside of that layer."
        )
    return routes


def _tables(model: nn.Module, routes: Routes) -> dict[str, Any]:
    return {route.table: model.get_submodule(route.table) for route in routes.values()}


def embed(model: nn.Module, routes: Routes, ids: Tensor) -> Tensor:
    """A token's vectors from all tables, side by side."""
    layers = _tables(model, routes).values()
    bag = nn.EmbeddingBag
    return torch.cat([m.weight[ids] if isinstance(m, bag) else m(ids) for m in layers], -1)


@contextmanager
def substituted(
    model: nn.Module, routes: Routes, points: Tensor, ids: Tensor, real: Tensor
) -> Iterator[None]:
    """A pass in which the `real` tokens (N, T) have `points` for their vectors."""
    widths = {name: layer.weight.shape[1] for name, layer in _tables(model, routes).items()}
    sizes = list(widths.values()) if len(widths) > 1 else [points.shape[2]]
    parts = dict(zip(widths, points.split(sizes, 2), strict=True))

    def swap(key: Call, layer: Any, given: Tensor, output: Tensor) -> Tensor | None:
        if not (route := routes.get(key)):
            return None
        if given.numel() % len(real):
            raise OtherIdsError(key[0])
        seen = (given.T if route.turned else given.reshape(len(real), -1))[:, route.shift :]
        length = min(seen.shape[1], ids.shape[1])
        if len(seen) != len(ids) or (seen[:, :length] != ids[:, :length])[real[:, :length]].any():
            raise OtherIdsError(key[0])
        if isinstance(layer, nn.EmbeddingBag):
            return _bag(
                layer, given, parts[route.table].where(real[..., None], layer.weight[given])
            )
        own = (
            output.transpose(0, 1) if route.turned else output.view(len(real), -1, output.shape[-1])
        )
        end = min(route.shift + real.shape[1], own.shape[1])
        ours, chosen = (each[:, : end - route.shift] for each in (parts[route.table], real))
        middle = ours.to(own.dtype).where(chosen[..., None], own[:, route.shift : end])
        whole = torch.cat([own[:, : route.shift], middle, own[:, end:]], 1)
        return whole.transpose(0, 1).contiguous() if route.turned else whole.view(output.shape)

    with _calls(((name, model.get_submodule(name)) for name, _ in routes), swap):
        yield


def _bag(layer: nn.EmbeddingBag, ids: Tensor, vectors: Tensor) -> Tensor:
    counted = (ids != (-1 if layer.padding_idx is None else layer.padding_idx))[..., None]
    if layer.mode == "max":
        return vectors.masked_fill(~counted, -torch.inf).amax(1)
    return (vectors * counted).sum(1) / (counted.sum(1).clamp(min=1) if layer.mode == "mean" else 1)
