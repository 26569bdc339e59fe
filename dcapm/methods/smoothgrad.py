"""SmoothGrad: the mean squared gradient under Gaussian noise."""

import math

import torch

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier
from dcapm.features import per_sample
from dcapm.methods._noise import noise_for
from dcapm.options import Count, NonNegative

REVISION = 2


def attribute(
    net: Classifier, batch: Batch, *, draws: Count, noise: NonNegative, squared: bool
) -> Maps:
    inputs, padding = batch.inputs, ~batch.features.spread(batch.present)
    high = inputs.masked_fill(padding, -math.inf).flatten(1).amax(1)
    low = inputs.masked_fill(padding, math.inf).flatten(1).amin(1)
    std = per_sample(noise * (high - low), inputs)
    total, drawn = torch.zeros_like(inputs), noise_for(batch)
    for rows, numbers in net.pairs(batch, draws):
        points = torch.addcmul(inputs[rows], std[rows], drawn(rows, numbers))
        _, gradient = net.gradient(batch, points, rows)
        total.index_add_(0, rows, gradient**2 if squared else gradient)
    return maps(total / draws, net.score(batch), draws)
