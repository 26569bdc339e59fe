"""ROAD: removed pixels are filled in from their neighbours, so the holes' shape leaks little."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from dcapm.features import SPATIAL, whole
from dcapm.metrics import Case, Column, column
from dcapm.metrics._removal import both_orders, respond
from dcapm.options import Fraction, NonNegative

REVISION = 1
HIGHER_IS_BETTER = True
KINDS = SPATIAL
TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-11}  # of the residual, relative
DAMPING = 0.9  # below 1, so that a cycle is positive definite
CACHED = 700_000  # values that a CPU fills at once: more would leave its cache


def score(case: Case, *, fractions: list[Fraction], noise: NonNegative) -> dict[str, Column]:
    batch, features = case.batch, case.batch.features
    turns = both_orders(case, features.signed(case.maps.attribution))
    shares = torch.tensor(fractions, dtype=torch.float64, device=turns.device)
    counts = whole(shares, torch.tensor(features.count))
    unit = torch.stack([batch.noise(row, "road") for row in range(len(batch))])
    grain = unit * noise / batch.setting.normalisation.scale(unit)

    def perturb(rows: Tensor, variant: Tensor) -> Tensor:
        removed = features.spread(turns[rows, variant % 2] < counts[variant // 2, None])
        # The filling is linear, so it commutes with the normalisation.
        return impute(batch.inputs[rows], removed) + grain[rows] * removed

    probability = respond(case, 2 * len(fractions), perturb).probability
    most, least = probability[:, ::2], probability[:, 1::2]
    few = ("there are too few pixels to remove any", (counts.max() == 0).expand(len(batch)))
    return {
        "road": column((least - most).mean(1), few),
        "road_most_relevant_curve": column(most),
        "road_least_relevant_curve": column(least),
    }


def impute(pictures: Tensor, removed: Tensor) -> Tensor:
    """Set each removed pixel (N, 1, H, W) to the weighted mean of its 8 neighbours."""
    kept = (~removed).to(pictures.dtype)
    # Coarse grids cost more than they save, unless a whole block of side 8 is removed.
    wide = _coarser(_coarser(_coarser(kept))).flatten(1).amin(1) == 0
    size = max(CACHED // pictures[0].numel(), 1) if pictures.is_cpu else len(pictures)
    filled = pictures.clone()
    for coarsen in wide.unique().tolist():
        for rows in (wide == coarsen).nonzero()[:, 0].split(size):
            filled[rows] = _solve(pictures[rows], 1 - kept[rows], coarsen)
    return torch.where(removed, filled, pictures)


def _solve(pictures: Tensor, hole: Tensor, coarsen: bool) -> Tensor:
    """The system is symmetric positive definite, so conjugate gradients solve it.

    With a multigrid cycle as preconditioner they take about ten rounds, however wide the holes.
    Each picture and channel stops by its own residual, so a result does not depend on its batch.
    """
    grids = _grids(hole, coarsen)
    # Solving for the difference from the kept pixels' mean starts near the answer.
    mean = _dot(pictures, 1 - hole) / _dot(1 - hole, 1 - hole)
    residual = _around((pictures - mean) * (1 - hole)) * hole
    filled, direction = torch.zeros_like(residual), torch.zeros_like(residual)
    enough = _norm(residual) * TOLERANCE[pictures.dtype]
    size = torch.ones_like(enough)
    while (active := (norm := _norm(residual)) > enough).any():
        guess = _cycle(grids, residual, hole) if coarsen else residual
        previous, size = size, _dot(residual, guess) if coarsen else norm**2
        torch.addcmul(guess, (size / previous).where(active, 0), direction, out=direction)
        pull = _pull(grids[0], direction).mul_(hole)
        stride = (-size / _dot(direction, pull)).where(active, 0)
        filled.addcmul_(stride, direction)
        residual.addcmul_(stride, pull)
    return filled + mean


class _Grid(NamedTuple):
    weight: Tensor  # of a cell's neighbours and itself, and of the kept pixels inside it
    relaxation: Tensor  # the share of a residual that one Jacobi step takes


def _grids(hole: Tensor, coarsen: bool) -> list[_Grid]:
    """The system, then ever coarser likenesses, in which kept pixels draw their cell to zero.

    Their constants decide only how many rounds the solution takes.
    """
    centre = 2 ** (hole.ndim - 2)
    weight = _around(torch.ones_like(hole[:1]))
    grids, kept = [_Grid(weight, DAMPING * hole / (weight - centre))], (1 - hole) * centre**2 / 4
    while coarsen and max(kept.shape[2:]) > 2:
        kept = _coarser(kept)
        weight = _around(torch.ones_like(kept[:1])) + kept
        grids.append(_Grid(weight, DAMPING / (weight - centre)))
    return grids


def _cycle(grids: list[_Grid], residual: Tensor, hole: Tensor | None = None) -> Tensor:
    """Nearly the change that cancels `residual`: relax, correct on the coarser grids, relax."""
    grid, *coarser = grids
    change = residual * grid.relaxation
    if not coarser:
        return change
    left = _pull(grid, change).add_(residual)
    correction = _cycle(coarser, _coarser(left if hole is None else left.mul_(hole)))
    correction = interpolate(correction, scale_factor=2)[tuple(map(slice, change.shape))]
    change = change.add_(correction) if hole is None else change.addcmul_(correction, hole)
    return change.addcmul_(_pull(grid, change).add_(residual), grid.relaxation)


def _pull(grid: _Grid, values: Tensor) -> Tensor:
    """The weighted differences from each cell to its neighbours: minus the system's product."""
    return _around(values).addcmul_(grid.weight, values, value=-1)


def _coarser(values: Tensor) -> Tensor:
    """The means of blocks of side 2, times the 4 by which second differences grow there."""
    scale = 4.0
    for side in range(2, values.ndim):
        if (length := values.shape[side]) > 1:
            before = [slice(None)] * side
            even, odd = values[*before, ::2], values[*before, 1::2]
            if length % 2:
                odd = torch.cat([odd, torch.zeros_like(odd.narrow(side, 0, 1))], side)
            values, scale = even + odd, scale / 2
    return values if scale == 1 else values * scale


def _around(values: Tensor) -> Tensor:
    """The 3x3 sum with weights (1, 2, 1) x (1, 2, 1): direct neighbours count twice the diagonal.

    The centre's own weight stands on both sides of the equation, and cancels.
    """
    for side in range(2, values.ndim):
        length = values.shape[side] - 1
        later, summed = values.narrow(side, 1, length), torch.empty_like(values)
        torch.mul(values.narrow(side, 0, 1), 2, out=summed.narrow(side, 0, 1))
        torch.add(
            values.narrow(side, 0, length), later, alpha=2, out=summed.narrow(side, 1, length)
        )
        summed.narrow(side, 0, length).add_(later)
        values = summed
    return values


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(tuple(range(2, left.ndim)), keepdim=True)


def _norm(values: Tensor) -> Tensor:
    return torch.linalg.vector_norm(values, dim=tuple(range(2, values.ndim)), keepdim=True)
