"""ROAD: removed pixels are filled in from their neighbours, so the holes' shape leaks little."""

import torch
from torch import Tensor

from dcapm.features import SPATIAL, whole
from dcapm.metrics import Case, Column, column
from dcapm.metrics._removal import both_orders, respond
from dcapm.options import Fraction, NonNegative

REVISION = 1
HIGHER_IS_BETTER = True
KINDS = SPATIAL
TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-11}  # of the residual, relative


def score(case: Case, *, fractions: list[Fraction], noise: NonNegative) -> dict[str, Column]:
    batch, features = case.batch, case.batch.features
    turns = both_orders(case, features.signed(case.maps.attribution))
    shares = torch.tensor(fractions, dtype=torch.float64, device=turns.device)
    counts = whole(shares, torch.tensor(features.count))
    unit = torch.stack([batch.noise(row, "road") for row in range(len(batch))])
    grain = unit * noise / batch.setting.normalisation.scale(unit)

    def perturb(rows: Tensor, variant: Tensor) -> Tensor:
        removed = features.spread(turns[rows, variant % 2] < counts[variant // 2, None])
        # On a CPU, two at a time stay in the cache, and do not wait for a slower fraction.
        size = 2 if removed.is_cpu else len(rows)
        filled = map(impute, batch.inputs[rows].split(size), removed.split(size))
        # The filling is linear, so it commutes with the normalisation.
        return torch.cat(list(filled)) + grain[rows] * removed

    probability = respond(case, 2 * len(fractions), perturb).probability
    most, least = probability[:, ::2], probability[:, 1::2]
    few = ("there are too few pixels to remove any", (counts.max() == 0).expand(len(batch)))
    return {
        "road": column((least - most).mean(1), few),
        "road_most_relevant_curve": column(most),
        "road_least_relevant_curve": column(least),
    }


def impute(pictures: Tensor, removed: Tensor) -> Tensor:
    """Set each removed pixel (N, 1, H, W) to the weighted mean of its 8 neighbours.

    The system is symmetric positive definite, so conjugate gradients solve all pictures and
    channels at once. Each stops by its own residual, so a result does not depend on its batch.
    """
    hole = removed.to(pictures.dtype)
    weight = _around(torch.ones_like(hole[:1]))
    # Solving for the difference from the kept pixels' mean starts near the answer.
    mean = _dot(pictures, 1 - hole) / _dot(1 - hole, 1 - hole)
    residual = _around((pictures - mean) * (1 - hole)) * hole
    filled, direction = torch.zeros_like(residual), residual.clone()
    size = _dot(residual, residual)
    enough = size * TOLERANCE[pictures.dtype] ** 2
    while (active := size > enough).any():
        product = _around(direction).neg_().addcmul_(weight, direction).mul_(hole)
        stride = (size / _dot(direction, product)).where(active, 0)
        filled.addcmul_(stride, direction)
        residual.addcmul_(stride, product, value=-1)
        previous, size = size, _dot(residual, residual)
        torch.addcmul(residual, (size / previous).where(active, 0), direction, out=direction)
    return torch.where(removed, filled + mean, pictures)


def _around(values: Tensor) -> Tensor:
    """The 3x3 sum with weights (1, 2, 1) x (1, 2, 1): direct neighbours count twice the diagonal.

    The centre's own weight stands on both sides of the equation, and cancels.
    """
    for side in range(2, values.ndim):
        length = values.shape[side] - 1
        summed = 2 * values
        summed.narrow(side, 1, length).add_(values.narrow(side, 0, length))
        summed.narrow(side, 0, length).add_(values.narrow(side, 1, length))
        values = summed
    return values


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(tuple(range(2, left.ndim)), keepdim=True)
