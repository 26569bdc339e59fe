"""Adebayo's sanity check: a map should change as the weights are reset, last layers first."""

import copy
from collections.abc import Mapping
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from dcapm.classifier import Classifier
from dcapm.metrics import Case, Column, column
from dcapm.metrics._agreement import UNDEFINED, rank_correlation
from dcapm.options import Range

REVISION = 2
HIGHER_IS_BETTER = False
REMOVES = False


def explanations(options: Mapping[str, Any]) -> int:
    return int(options["blocks"])


def score(case: Case, *, blocks: Annotated[int, Range(1, 1000)]) -> dict[str, Column]:
    batch, net = case.batch, case.net
    network = copy.deepcopy(net.network)
    layers = [m for m in reversed(list(network.modules())) if _initialiser(m) or _weights(m)]
    device = next(network.parameters(), batch.inputs).device
    agreements = []
    for block in range(blocks):
        first, last = (-(-number * len(layers) // blocks) for number in (block, block + 1))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(batch.setting.seed + block)
            network.cpu()  # so that every device gets the same weights
            for layer in layers[first:last]:
                _reset(layer)
        reset = Classifier(
            network.to(device), net.precision, net.batch_size, True, net.output, net.function
        )
        second = case.method.explain(reset, batch).attribution
        agreements.append(
            rank_correlation(batch, case.maps.attribution.abs(), second.abs(), batch.present)
        )
    values = torch.stack(agreements, 1)
    fixed = ("the model has no layer to reset", torch.full((len(batch),), not layers))
    return {
        "randomisation": column(values[:, -1], fixed, (UNDEFINED, values[:, -1].isnan())),
        "randomisation_curve": column(values, fixed, (UNDEFINED, values.isnan().all(1)), gaps=True),
    }


@torch.no_grad()
def _reset(layer: nn.Module) -> None:
    """Weights that the layer's initialiser does not reach become noise of their former size."""
    sizes = [(weight, weight.double().square().mean().sqrt()) for weight in _weights(layer)]
    for weight, _ in sizes:
        weight.fill_(torch.nan)
    if initialise := _initialiser(layer):
        initialise()
    for weight, size in sizes:
        if (left := weight.isnan()).any():
            weight.copy_(torch.where(left, torch.randn(weight.shape) * size, weight))


def _weights(layer: nn.Module) -> list[Tensor]:
    """Its own. A frozen batch norm keeps its weight as a buffer."""
    fixed = [buffer for name, buffer in layer.named_buffers(recurse=False) if name == "weight"]
    return [each for each in (*layer.parameters(recurse=False), *fixed) if each.is_floating_point()]


def _initialiser(layer: nn.Module) -> Any:
    """The layer's own. MultiheadAttention keeps its private."""
    return getattr(layer, "reset_parameters", None) or getattr(layer, "_reset_parameters", None)
