"""FullGrad: the input term and every spatial bias term, each scaled to [0, 1], summed."""

from torch import Tensor, nn

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier
from dcapm.features import SPATIAL, resized
from dcapm.methods._biases import SAME_TERMS, decompose, require_convolutions

REVISION = 2
UNCHANGED_ON = dict.fromkeys(SAME_TERMS, 1)
KINDS = SPATIAL
ONE_PASS = True


def check(network: nn.Module) -> None:
    require_convolutions(network, "fullgrad")


def attribute(net: Classifier, batch: Batch) -> Maps:
    def render(term: Tensor) -> Tensor:
        term, axes = term.abs(), tuple(range(1, term.ndim))
        low, high = term.amin(axes, keepdim=True), term.amax(axes, keepdim=True)
        scaled = term.sub_(low).sum(1, keepdim=True) / (high - low + 1e-6)
        return resized(scaled, batch.inputs.shape[2:], align_corners=True)

    found = decompose(net, batch, batch.inputs, render)
    return maps(found.picture, found.score, note=found.notes)
