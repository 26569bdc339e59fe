"""Input x Gradient, with the normalised input."""

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier

REVISION = 1
SIGNED = True
ONE_PASS = True


def attribute(net: Classifier, batch: Batch) -> Maps:
    score, gradient = net.gradient(batch, batch.inputs)
    return maps(batch.inputs * gradient, score)
