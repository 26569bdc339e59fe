"""k-means for LPI. It is here because `explain` must run where scikit-learn is not installed."""

import torch
from torch import Tensor

from dcapm.errors import DcapmError

RESTARTS, MOST_ROUNDS = 3, 600


def kmeans(points: Tensor, count: int, stream: torch.Generator) -> tuple[Tensor, Tensor]:
    """At most `count` centres, none of them empty, and each point's cluster."""
    if not points.isfinite().all():
        raise DcapmError("The model's logits are NaN or infinite on some of the references.")
    tries = [_lloyd(points, _spread_out(points, count, stream)) for _ in range(RESTARTS)]
    # In float32, so that rounding does not choose between restarts that found the same clusters.
    return min(tries, key=lambda t: float(((points - t[0][t[1]]) ** 2).sum().float()))


def _spread_out(points: Tensor, count: int, stream: torch.Generator) -> Tensor:
    """The k-means++ start."""
    chosen, gap = [], torch.ones(len(points), dtype=points.dtype)
    for number in range(count):
        if not gap.any():
            break
        chosen.append(points[torch.multinomial(gap, 1, generator=stream)[0]])
        distance = ((points - chosen[-1]) ** 2).sum(1)
        gap = torch.minimum(gap, distance) if number else distance
    return torch.stack(chosen)


def _lloyd(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    cluster = torch.full((len(points),), -1)
    for _ in range(MOST_ROUNDS):
        nearest = torch.cdist(points, centres).argmin(1).unique(return_inverse=True)[1]
        if torch.equal(nearest, cluster):
            break
        cluster, sizes = nearest, nearest.bincount()
        sums = points.new_zeros(len(sizes), points.shape[1]).index_add_(0, cluster, points)
        centres = sums / sizes[:, None]
    return centres, cluster
