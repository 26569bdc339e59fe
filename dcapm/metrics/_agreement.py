"""Rank agreement between a map and one made again."""

import math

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
    import pandas as pd

    found = []
    for one, other, chosen in zip(first, second, valid, strict=True):
        pair = torch.stack([one[chosen].flatten(), other[chosen].flatten()], 1).cpu()
        finite = pair.isfinite().all()
        found.append(pd.DataFrame(pair.numpy()).corr("spearman").iat[0, 1] if finite else math.nan)
    return torch.tensor(found, dtype=torch.float64, device=first.device)


UNDEFINED = "a map is constant or not finite, so it has no ranking"
