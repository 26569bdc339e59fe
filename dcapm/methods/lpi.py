"""LPI: lines from references that stand for the training inputs near x in logit space."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier
from dcapm.errors import DcapmError
from dcapm.features import UNPADDED
from dcapm.hashing import generator
from dcapm.methods._kmeans import kmeans
from dcapm.methods._line import (
    draw_positions,
    integrate,
    plain_context,
    pool_logits,
    pool_of,
    reference_scores,
)
from dcapm.objective import pick
from dcapm.options import Count

REVISION = 1
SIGNED = True
KINDS = UNPADDED


def needs_pool(options: Mapping[str, Any]) -> bool:
    return True


def attribute(
    net: Classifier, batch: Batch, *, regions: Count, references: Count, steps: Count
) -> Maps:
    if batch.context is not None and batch.context.keywords:
        raise DcapmError(
            "lpi sorts the training inputs by their logits, and they have no "
            f"{min(batch.context.keywords)} of their own. Use eg."
        )
    cache, key = batch.setting.cache.setdefault(net, {}), ("lpi", regions, references)
    if key not in cache:
        cache[key] = _regions(net, batch, regions, references)
    centres, members, shares = (part.to(batch.inputs.device) for part in cache[key])
    logits = net.logits(batch.inputs, plain_context(batch, len(batch)))
    region = torch.cdist(logits.double().nan_to_num(), centres).argmin(1)
    members, shares = members[region], shares[region].to(batch.inputs)

    pool, count = pool_of(batch), members.shape[1] * steps
    t = 0.01 + 0.98 * draw_positions(batch, count)
    weight = (shares / (shares > 0).sum(1, keepdim=True) / steps).repeat_interleave(steps, 1)
    total, _ = integrate(net, batch, lambda rows, k: pool[members[rows, k // steps]], t, weight)
    end = (reference_scores(net, batch, members) * shares).sum(1)
    note = [f"references stand for a pool of {len(pool)}"] * len(batch)
    # Without a context the logits above are the scores, which saves a pass.
    score = pick(logits, batch.target) if batch.context is None else net.score(batch)
    return maps(total, score, count, score_end=end, note=note)


def _regions(
    net: Classifier, batch: Batch, regions: int, references: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each region's centre, its references as rows of the pool, and their shares of it."""
    logits = pool_logits(net, batch, torch.arange(len(pool_of(batch)))).double().cpu()
    stream = generator(batch.setting.seed, "lpi")
    centres, region = kmeans(logits, regions, stream)
    # A small region has fewer references; the spare places keep a share of zero.
    members = torch.zeros(len(centres), min(references, len(logits)), dtype=torch.long)
    shares = torch.zeros(members.shape, dtype=torch.float64)
    for number in range(len(centres)):
        inside = (region == number).nonzero()[:, 0]
        middles, cluster = kmeans(logits[inside], references, stream)
        members[number, : len(middles)] = inside[_nearest(middles, logits[inside])]
        shares[number, : len(middles)] = cluster.bincount().double() / len(inside)
    return centres, members, shares


def _nearest(centres: Tensor, points: Tensor) -> Tensor:
    """Both members of a cluster of two are equally near, so rounding must not pick between them."""
    distance = torch.cdist(centres, points, compute_mode="donot_use_mm_for_euclid_dist")
    return (distance <= distance.amin(1, keepdim=True) * (1 + 1e-4)).byte().argmax(1)
