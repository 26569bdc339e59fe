"""SmoothGrad: the mean squared gradient under Gaussian noise."""

import math
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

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
    # Noise is drawn on the CPU, so that all devices agree. One thread would keep a GPU waiting.
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        for rows, numbers in net.pairs(batch, draws):
            noises = threads.map(batch.noise, rows.tolist(), repeat("smoothgrad"), numbers.tolist())
            points = torch.addcmul(inputs[rows], std[rows], torch.stack(list(noises)))
            _, gradient = net.gradient(batch, points, rows)
            total.index_add_(0, rows, gradient**2 if squared else gradient)
    return maps(total / draws, net.score(batch), draws)
