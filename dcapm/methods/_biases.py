"""FullGrad's decomposition of a logit into an input term and one term per bias."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from dcapm.batch import Batch
from dcapm.classifier import Classifier, input_gradient
from dcapm.errors import DcapmError
from dcapm.network.geometry import Geometry
from dcapm.network.grid import Grid
from dcapm.network.hooks import last_transformer_block
from dcapm.network.layers import CONVOLUTIONS, visible_layers
from dcapm.objective import pick

# Checkpoints on which measuring the layers' axes changed no map.
SAME_TERMS = (
    "timm/resnet18.tv_in1k",
    "timm/resnet50.tv_in1k",
    "timm/vgg16.tv_in1k",
    "timm/inception_v3.tv_in1k",
    "timm/convnext_tiny.fb_in1k",
    "google/vit-base-patch16-224",  # refused then and now
)


class Decomposition(NamedTuple):
    score: Tensor
    picture: Tensor  # (N, 1, H, W): the input term and the spatial terms, each through `render`
    total: Tensor  # the plain sum of all terms: the logit, on a piecewise linear network

    @property
    def notes(self) -> list[str]:
        """GELU and LayerNorm have implicit biases that are left out, so the sum falls short."""
        gaps = ((self.total - self.score) / self.score).abs().tolist()
        return [
            f"approximate: its terms miss the logit by {g:.0%}" if g > 0.01 else "" for g in gaps
        ]


def require_convolutions(network: nn.Module, method: str) -> None:
    visible_layers(network, method, every=True)
    if last_transformer_block(network) or not any(
        isinstance(m, CONVOLUTIONS) for m in network.modules()
    ):
        raise DcapmError(
            f"{method} needs a convolutional network. On this one use dcapm, ig, eg, rfa, lpi, "
            "agi, saliency, input_x_gradient, smoothgrad, guided_ig or, on a transformer, gradcam."
        )


def decompose(
    net: Classifier,
    batch: Batch,
    points: Tensor,
    render: Callable[[Tensor], Tensor],
    keeps_sum: bool = False,
) -> Decomposition:
    """`render` turns a term (N, C, h, w) into a map (N, 1, H, W). No term is kept once it has.

    If the model crops the picture, the map shrinks to the crop, with its sum if `keeps_sum`.
    """
    sums: dict[str, Tensor] = {}
    grids: list[Grid | None] = []
    geometry = Geometry(net, batch, "biases", _Biases)

    def add(term: Tensor, grid: Grid | None) -> None:
        term = term.to(points.device).to(points.dtype)
        if grid is None and len(term) != len(sums["total"]):
            raise DcapmError(
                f"A bias is added to a tensor of shape {tuple(term.shape)}, which has no row for "
                "each input and no grid. Use a method that needs no biases, such as dcapm or ig."
            )
        sums["total"] += (grid.positions(term) if grid else term).flatten(1).sum(1)
        if grid:
            picture = render(grid.read(term))
            if grid.share < 1:
                picture = grid.enlarged(picture, points.shape[2:]) / (
                    grid.share if keeps_sum else 1
                )
            sums["picture"] += picture

    def start() -> AbstractContextManager[Any]:
        biases = geometry.watching(lambda _: None)
        assert isinstance(biases, _Biases)
        biases.add = lambda number, term: add(term, grids[number])
        return biases

    def work(rows: slice, leaf: Tensor, logits: Tensor) -> tuple[Tensor, ...]:
        score = pick(logits, batch.target[rows])
        grids[:] = (geometry.grid(number, len(leaf)) for number in range(len(geometry.reported)))
        for number in (number for number, grid in enumerate(grids) if grid is None):
            geometry.require_followed(number, "FullGrad's decomposition")
        sums.update(total=leaf.new_zeros(len(leaf)), picture=torch.zeros_like(leaf[:, :1]))
        add(leaf.detach() * input_gradient(score, leaf), Grid.plain(leaf.shape))
        return score, sums["picture"], sums["total"]

    return Decomposition(*net.differentiate(points, batch.context, work, start))


class _Biases(TorchFunctionMode):
    """Reports each output that holds a bias. In the backward pass, hands `add` its term.

    It watches calls, not modules: timm's batch norms hide an activation, a module may run twice or
    never, and a hook on the tensor still gets the right gradient after an in-place ReLU.
    """

    def __init__(self, report: Callable[[Tensor], None]) -> None:
        super().__init__()
        self.report, self.count = report, 0
        self.add: Callable[[int, Tensor], None] = lambda number, term: None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **kwargs or {})
        if func not in _BIAS or not output.requires_grad:
            return output
        bias, channels_last = _BIAS[func](*args, **kwargs or {})
        if bias is not None:
            output = output.clone() if output._is_view() else output  # a view loses its hooks
            output.register_hook(partial(self._term, self.count, bias, channels_last))
            self.report(output)
            self.count += 1
        return output

    def _term(self, number: int, bias: Tensor, channels_last: bool, gradient: Tensor) -> None:
        axis = -1 if channels_last else 1
        self.add(number, (gradient.movedim(axis, -1) * bias).movedim(-1, axis))


def _batch_norm_bias(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> tuple[Tensor | None, bool]:
    if running_mean is None or running_var is None:
        return bias, False
    shift = running_mean / (running_var + eps).sqrt() * (1 if weight is None else weight)
    return (0 if bias is None else bias) - shift, False


# From a call's arguments to its bias, and whether its channels come last.
_BIAS: dict[Any, Callable[..., tuple[Tensor | None, bool]]] = {
    **dict.fromkeys(
        (functional.conv1d, functional.conv2d, functional.conv3d),
        lambda input, weight, bias=None, *_, **__: (bias, False),
    ),
    functional.linear: lambda input, weight, bias=None: (bias, True),
    functional.layer_norm: lambda input, normalized_shape, weight=None, bias=None, eps=0: (
        bias,
        True,
    ),
    functional.batch_norm: _batch_norm_bias,
}
