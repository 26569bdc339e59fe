"""A control: how much each pixel differs from its neighbours. It ignores the model."""

import torch

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier
from dcapm.features import SPATIAL

REVISION = 1
KINDS = SPATIAL
ONE_PASS = True


def attribute(net: Classifier, batch: Batch) -> Maps:
    axes = [axis for axis in range(2, batch.inputs.ndim) if batch.inputs.shape[axis] > 1]
    slopes = (torch.gradient(batch.inputs, dim=axis)[0] for axis in axes)
    squares = sum((slope.square() for slope in slopes), torch.zeros_like(batch.inputs))
    return maps(squares.sum(1, keepdim=True).sqrt(), net.score(batch), steps=0)
