"""SmoothGrad: the mean squared gradient under Gaussian noise."""

import math

import torch

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier
from dcapm.features import per_sample
from dcapm.options import Count, NonNegative

REVISION = 1


def attribute(
    net: Classifier, batch: Batch, *, draws: Count, noise: NonNegative, squared: bool
) -> Maps:
    inputs, padding = batch.inputs, ~batch.features.spread(batch.present)
    high = inputs.masked_fill(padding, -math.inf).flatten(1).amax(1)
    low = inputs.masked_fill(padding, math.inf).flatten(1).amin(1)
    std = per_sample(noise * (high - low), inputs)
    total = torch.zeros_like(inputs)
    for rows, numbers in net.pairs(batch, draws):
        pairs = zip(rows.tolist(), numbers.tolist(), strict=True)
        unit = torch.stack([batch.noise(row, "smoothgrad", number) for row, number in pairs])
        _, gradient = net.gradient(batch, torch.addcmul(inputs[rows], std[rows], unit), rows)
        total.index_add_(0, rows, gradient**2 if squared else gradient)
    return maps(total / draws, net.score(batch), draws)
