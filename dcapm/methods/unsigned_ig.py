"""A control: IG without its signs. With `power=2` it is a plain square, like DCAPM's weighting."""

from typing import Annotated

from dcapm.batch import Batch, Maps
from dcapm.classifier import Classifier
from dcapm.methods import ig
from dcapm.options import Range

REVISION = ig.REVISION


def attribute(net: Classifier, batch: Batch, *, steps: Annotated[int, Range(1, 5000)]) -> Maps:
    found = ig.attribute(net, batch, steps=steps)
    return found.replace(attribution=found.attribution.abs())
