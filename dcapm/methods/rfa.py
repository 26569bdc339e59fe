"""RFA: per element, the mean of the (x - z) * g(z) that are not negative, over points z."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import torch
from torch import Tensor

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier
from dcapm.features import UNPADDED, per_sample
from dcapm.methods._line import draw_references, pool_of, walk
from dcapm.options import Count, Range

REVISION = 1
KINDS = UNPADDED


def needs_pool(options: Mapping[str, Any]) -> bool:
    return bool(options["source"] == "training")


def needs_unit_range(options: Mapping[str, Any]) -> bool:
    return not needs_pool(options)


def attribute(
    net: Classifier,
    batch: Batch,
    *,
    references: Count,
    steps: Annotated[int, Range(2, 1000)],
    source: Literal["training", "noise"],
) -> Maps:
    members = draw_references(batch, references) if source == "training" else None

    def starts(rows: Tensor, nodes: Tensor) -> Tensor:
        if members is not None:
            return pool_of(batch)[members[rows, nodes // steps]]
        pairs = zip(rows.tolist(), (nodes // steps).tolist(), strict=True)
        streams = (batch.stream(row, "reference", number) for row, number in pairs)
        noise = torch.stack([torch.rand(batch.features.shape, generator=s) for s in streams])
        return batch.setting.normalisation.apply(noise.to(batch.inputs))

    t = torch.linspace(0, 1, steps, dtype=torch.float64).to(batch.inputs)
    t = t.repeat(len(batch), references)
    total, count = torch.zeros_like(batch.inputs), torch.zeros_like(batch.inputs)
    for rows, nodes, _, slope in walk(net, batch, starts, t):
        credit = slope * per_sample(1 - t[rows, nodes], slope)
        total.index_add_(0, rows, credit.clamp(min=0))
        count.index_add_(0, rows, (credit >= 0).to(count))
    return maps(total / count.clamp(min=1), net.score(batch), references * steps)
