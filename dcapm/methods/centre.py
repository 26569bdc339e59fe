"""A control: a Gaussian at the picture's centre. It ignores the model, so a method must beat it."""

import torch

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier

REVISION = 1
KINDS = ("picture",)
ONE_PASS = True


def attribute(net: Classifier, batch: Batch) -> Maps:
    size = batch.inputs.shape[2:]
    down, across = (torch.arange(side).to(batch.inputs) - (side - 1) / 2 for side in size)
    bump = torch.exp(-(down[:, None] ** 2 + across**2) / (2 * (min(size) / 4) ** 2))
    return maps(bump.repeat(len(batch), 1, 1, 1), net.score(batch), steps=0)
