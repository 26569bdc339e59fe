"""Adebayo's sanity check: a map should change as the weights are reset, last layers first."""

import copy
from collections.abc import Mapping
from typing import Annotated, Any

import torch
from torch import nn

from dcapm.classifier import Classifier
from dcapm.metrics import Case, Column, column
from dcapm.metrics._agreement import UNDEFINED, rank_correlation
from dcapm.options import Range

REVISION = 1
HIGHER_IS_BETTER = False
REMOVES = False


def explanations(options: Mapping[str, Any]) -> int:
    return int(options["blocks"])


def score(case: Case, *, blocks: Annotated[int, Range(1, 1000)]) -> dict[str, Column]:
    batch, net = case.batch, case.net
    network = copy.deepcopy(net.network)
    layers = [m for m in reversed(list(network.modules())) if _reset(m)]
    agreements = []
    for block in range(blocks):
        first, last = (-(-number * len(layers) // blocks) for number in (block, block + 1))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(batch.setting.seed + block)
            network.cpu()  # so that every device gets the same weights
            for layer in layers[first:last]:
                _reset(layer)()
                # Under weight_norm and its like, that reset only a value computed from these.
                for weight in getattr(layer, "parametrizations", nn.Module()).parameters():
                    weight.normal_(0, float(weight.square().mean().sqrt()))
        reset = Classifier(network.to(batch.inputs.device), net.precision, net.batch_size)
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


def _reset(layer: nn.Module) -> Any:
    """The layer's own initialiser. MultiheadAttention keeps its private."""
    return getattr(layer, "reset_parameters", None) or getattr(layer, "_reset_parameters", None)
