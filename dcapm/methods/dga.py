"""DGA: signed FullGrad maps, averaged while weak and extreme pixels are masked out.

There is no public code. Every formula and default here is recalled from its paper, not checked.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier
from dcapm.features import lower_quantile, per_sample
from dcapm.methods._biases import SAME_TERMS, Decomposition, decompose, require_convolutions
from dcapm.options import Count, Share

REVISION = 2
UNCHANGED_ON = dict.fromkeys(SAME_TERMS, 1)
KINDS = ("picture",)
CAVEAT = "reimplemented, unverified"


def check(network: nn.Module) -> None:
    require_convolutions(network, "dga")


def attribute(net: Classifier, batch: Batch, *, steps: Count, quantile: Share) -> Maps:
    def level(values: Tensor, share: float) -> Tensor:
        return per_sample(lower_quantile(values.flatten(1), share, batch.present), values)

    first = local_map(net, batch, batch.inputs)
    local = first.picture
    total = local.clamp(min=0)
    for step in range(steps - 1):
        share = step / steps
        strong = (local.abs() > level(local.abs(), share)).to(local)
        moderate = (local < level(local, quantile)).to(local)
        local = local_map(net, batch, torch.lerp(moderate, strong, share) * batch.inputs).picture
        total += local.clamp(min=0)
    notes = ["; ".join(filter(None, (CAVEAT, note))) for note in first.notes]
    return maps(total / steps, first.score, steps, note=notes)


def local_map(net: Classifier, batch: Batch, points: Tensor) -> Decomposition:
    """FullGrad without its scaling, so that the map sums to the logit."""
    size, pixels = points.shape[2:], batch.features.count

    def render(term: Tensor) -> Tensor:
        summed = term.sum(1, keepdim=True)
        return functional.interpolate(summed, size, mode="bilinear") * (summed[0].numel() / pixels)

    found = decompose(net, batch, points, render, keeps_sum=True)
    # The Linear layers' terms, and what upsampling lost, are spread evenly.
    rest = found.total - found.picture.flatten(1).sum(1)
    return found._replace(picture=found.picture + per_sample(rest / pixels, points))
