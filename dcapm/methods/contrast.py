"""A control: the centre prior times the picture's local contrast. It ignores the model."""

from dcapm.batch import Batch, Maps
from dcapm.classifier import Classifier
from dcapm.features import SPATIAL, blur
from dcapm.methods import centre

REVISION = centre.REVISION
KINDS = SPATIAL
ONE_PASS = True


def attribute(net: Classifier, batch: Batch) -> Maps:
    found = centre.attribute(net, batch)
    contrast = (batch.inputs - blur(batch.inputs)).abs().sum(1, keepdim=True)
    return found.replace(attribution=found.attribution * contrast)
