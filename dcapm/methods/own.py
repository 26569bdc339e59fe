"""A user's function: `function(model, inputs, target, **options)` gives one map per input."""

from typing import Any

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier
from dcapm.outside import mapped_alone, users
from dcapm.sources import name_of

REVISION = 1
ONE_PASS = True  # the function gets the plain network


def attribute(net: Classifier, batch: Batch, /, *, function: Any, **options: Any) -> Maps:
    score, what = net.score(batch), f"What {name_of(function)} returns for one input"
    with users(function, "method.function", net, batch, options) as call:
        return maps(mapped_alone(batch, lambda sample: sample.fitted(call(sample), what)), score)
