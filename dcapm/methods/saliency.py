"""Saliency: the absolute gradient. Metrics and sheets sum it over channels."""

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier

REVISION = 1
ONE_PASS = True


def attribute(net: Classifier, batch: Batch) -> Maps:
    score, gradient = net.gradient(batch, batch.inputs)
    return maps(gradient.abs(), score)
