"""Libra FullGrad+: for each token, input times gradient at every block, plus all bias terms.

Under LibraGrad's gradients the first block's term and the bias terms sum to the logit. Every sample
is held to that, so an operation for which there is no rule leads to a refusal.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count

import torch
from torch import Tensor, nn

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import NO_GRADIENT, Classifier, input_gradient
from dcapm.errors import DcapmError
from dcapm.methods._libra import Balanced
from dcapm.network.geometry import Geometry
from dcapm.network.grid import Grid
from dcapm.network.hooks import last_transformer_block
from dcapm.network.layers import replacing, visible_layers
from dcapm.objective import pick

REVISION = 1
KINDS = ("picture", "text")
ONE_PASS = True

REMEDY = "Use dcapm_plus or ig, which take any model."
UNBALANCED = (
    "libra_fullgrad's terms must sum to the explained output, and on this model {}. Its rules "
    "cover softmax attention, LayerNorm, ReLU, GELU, SiLU, tanh and gates, and the model or the "
    f"target function does something else. {REMEDY}"
)
NO_PLACE = f"libra_fullgrad cannot tell where a block's tokens lie on the input. {REMEDY}"


def check(network: nn.Module) -> None:
    visible_layers(network, "libra_fullgrad", every=True)
    if not last_transformer_block(network):
        raise DcapmError(
            "libra_fullgrad needs a transformer: a stack of blocks with attention and LayerNorm. "
            "On a convolutional network use fullgrad."
        )


def attribute(net: Classifier, batch: Batch) -> Maps:
    # Alone, a text's tokens keep their order whatever is done about the padding.
    parts = batch.split(1) if batch.features.padded else [batch]
    return Maps.join([_explained(net, part) for part in parts])


def _explained(net: Classifier, batch: Batch) -> Maps:
    terms = _Terms(net)
    geometry = Geometry(net, batch, "libra_fullgrad", terms.watch)

    def work(rows: slice, leaf: Tensor, logits: Tensor) -> tuple[Tensor, ...]:
        score, entries = pick(logits, batch.target[rows]), terms.entries
        heat = leaf.new_zeros(len(leaf), *batch.features.map_shape)
        sums = [-score.detach()]
        if batch.features.padded:
            places = [partial(_on_text, batch.present[0])] * len(geometry.reported)
        else:
            grids = [geometry.grid(number, len(leaf)) for number in range(len(geometry.reported))]
            places = [partial(_on_picture, grid, heat.shape) for grid in grids]

        def add(number: int, term: Tensor) -> None:
            total, placed = places[number](term.to(leaf.device).to(leaf.dtype))
            if placed is not None:
                heat.add_(placed)
            elif number in entries:
                raise DcapmError(NO_PLACE)
            if number not in entries[1:]:
                sums.append(total)

        terms.add = add
        input_gradient(score, leaf)
        _require_complete(torch.stack(sums), net.dtype or leaf.dtype)
        return score, heat

    start = partial(geometry.watching, lambda _: None)
    try:
        score, heat = net.differentiate(batch.inputs, batch.context, work, start)
    except DcapmError as error:
        if error.args != (NO_GRADIENT,) or not terms.entries:
            raise
        cause = "no gradient reaches them past a last softmax, sigmoid or detach"
        raise DcapmError(UNBALANCED.format(cause)) from None
    return maps(heat, score)


def _on_picture(grid: Grid | None, shape: torch.Size, term: Tensor) -> tuple[Tensor, Tensor | None]:
    """A term's sum for each sample, and its map. The head's terms have none."""
    if grid is None:
        if len(term) != shape[0]:
            raise DcapmError(NO_PLACE)
        return term.flatten(1).sum(1), None
    cells = grid.read(term).sum(1, keepdim=True)
    return grid.positions(term).sum((1, 2)), grid.enlarged(cells, shape[2:])


def _on_text(present: Tensor, term: Tensor) -> tuple[Tensor, Tensor | None]:
    tokens, placed = term.sum(-1).flatten(), None
    if len(tokens) == len(present):
        tokens = tokens[present]
    if len(tokens) == present.sum():
        placed = term.new_zeros(len(present)).masked_scatter(present, tokens)[None, :, None]
    return term.sum()[None], placed


def _require_complete(sums: Tensor, dtype: torch.dtype) -> None:
    """The first row is minus the score. Rounding grows with the terms, which may cancel."""
    miss, rounding = sums.sum(0).abs(), max(1e-3, 4 * torch.finfo(dtype).eps)
    if (wrong := miss > rounding * sums.abs().sum(0)).any():
        share = float((miss / sums[0].abs())[wrong].max())
        raise DcapmError(UNBALANCED.format(f"they miss it by {share:.1%}"))


class _Terms:
    """Numbers the blocks' inputs and the biases from the first block on, and hands out their terms.

    Earlier biases, class tokens and positions are all part of the first block's input.
    """

    def __init__(self, net: Classifier) -> None:
        stacks = (m for m in net.network.modules() if isinstance(m, nn.Sequential | nn.ModuleList))
        members = dict.fromkeys(member for stack in stacks for member in stack)
        self.blocks = [m for m in members if last_transformer_block(nn.ModuleList([m])) is m]
        self.device = (net.home or torch.device("cpu")).type
        self.entries: list[int] = []  # the numbers that are blocks' inputs
        self.add: Callable[[int, Tensor], None] = lambda number, term: None

    @contextmanager
    def watch(self, report: Callable[[Tensor], None]) -> Iterator[None]:
        entries, numbers = list[int](), count()
        self.entries = entries

        def noted(output: Tensor, factor: Tensor, entry: bool = False) -> Tensor:
            if not output.requires_grad or not (entry or entries):
                return output
            number, output = next(numbers), output.clone()  # a view would lose its hook
            entries.extend([number] * entry)
            output.register_hook(lambda gradient: self.add(number, gradient * factor))
            report(output)
            return output

        with ExitStack() as stack:
            for block in self.blocks:
                stack.enter_context(replacing(block, lambda x: noted(x, x.detach(), True), True))
            # In bfloat16 the sum would be too rough to tell a missing rule from rounding.
            if torch.amp.is_autocast_available(self.device):
                stack.enter_context(torch.autocast(self.device, enabled=False))
            with Balanced(noted):
                yield
