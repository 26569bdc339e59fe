"""A control: an independent uniform value for each feature."""

import torch

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier

REVISION = 1
ONE_PASS = True


def attribute(net: Classifier, batch: Batch) -> Maps:
    values = batch.inputs.new_zeros(batch.present.shape)
    for row, real in enumerate(batch.present):
        draws = torch.rand(int(real.sum()), generator=batch.stream(row, "random"))
        values[row, real] = draws.to(values)
    return maps(batch.features.spread(values), net.score(batch), steps=0)
