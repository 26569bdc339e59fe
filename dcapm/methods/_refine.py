"""More steps for the samples whose maps miss their sum."""

from collections.abc import Callable, Sequence

from dcapm.batch import Batch, Maps
from dcapm.classifier import Classifier


def refined(
    net: Classifier, batch: Batch, ladder: Sequence[int], explain: Callable[[Batch, int], Maps]
) -> Maps:
    """Each sample's map at the first number of steps that is enough for it, or at the last."""
    found = explain(batch, ladder[0])
    if len(ladder) == 1 or not (short := found.incomplete(net.coarse)).any():
        return found
    better = refined(net, batch[short], ladder[1:], explain)
    return Maps.join([found[~short], better])[short.byte().argsort(stable=True).argsort()]
