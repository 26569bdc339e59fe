"""Rank agreement between a map and one made again."""

import math

import numpy as np
import torch
from torch import Tensor

from dcapm.batch import Batch


def rank_correlation(batch: Batch, first: Tensor, second: Tensor, features: Tensor) -> Tensor:
    """Spearman's, per sample, over the elements of the chosen `features`. NaN for a constant map.

    Over elements, not channel sums, so that no increasing function of a map can change it.
    """
    return spearman(batch.features.grouped(first), batch.features.grouped(second), features)


def spearman(first: Tensor, second: Tensor, valid: Tensor) -> Tensor:
    """Row by row, over the `valid` entries. Ties share their mean rank."""
    valid = valid.view(*valid.shape, *[1] * (first.ndim - 2)).expand_as(first).flatten(1)
    finite = ((first.isfinite() & second.isfinite()).flatten(1) | ~valid).all(1)
    one, other = (_centred_ranks(each.flatten(1), valid) for each in (first, second))
    with np.errstate(invalid="ignore"):
        found = (one * other).sum(1) / np.sqrt((one**2).sum(1) * (other**2).sum(1))
    return torch.from_numpy(found).to(first.device).where(finite, math.nan)


def _centred_ranks(values: Tensor, valid: Tensor) -> np.ndarray:
    """Each rank less the mean rank, and zero where not `valid`. NumPy sorts sooner than torch."""
    rows, kept = values.masked_fill(~valid, math.inf).numpy(force=True), valid.cpu().numpy()
    ordered = np.take_along_axis(rows, order := rows.argsort(1), 1)
    new = np.ones_like(kept)
    new[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    ties = np.diff(np.flatnonzero(new), append=new.size)
    ranks = np.empty(rows.shape)
    np.put_along_axis(
        ranks, order, (new.nonzero()[1] + ties / 2).repeat(ties).reshape(rows.shape), 1
    )
    return np.where(kept, ranks - kept.sum(1, keepdims=True) / 2, 0)


UNDEFINED = "a map is constant or not finite, so it has no ranking"
