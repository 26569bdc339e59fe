"""A control: a Gaussian at the picture's centre. It ignores the model, so a method must beat it."""

import torch

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier
from dcapm.features import SPATIAL

REVISION = 1
KINDS = SPATIAL
ONE_PASS = True


def attribute(net: Classifier, batch: Batch) -> Maps:
    size = batch.inputs.shape[2:]
    places = [torch.arange(side).to(batch.inputs) - (side - 1) / 2 for side in size]
    squares = torch.stack(torch.meshgrid(places, indexing="ij")).square().sum(0)
    bump = torch.exp(-squares / (2 * (min(size) / 4) ** 2))
    return maps(bump.expand(len(batch), 1, *size).clone(), net.score(batch), steps=0)
