"""Where the evidence is known to lie. `Batch.region` holds the class that each feature speaks for.

Classes, not a mask, so that it stays true whichever class comes to be explained.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dcapm.batch import Batch
from dcapm.errors import DcapmError

UNKNOWN, EXPLAINED, ANOTHER = -1, -2, -3  # in place of a class


def with_region(batch: Batch, region: Any) -> Batch:
    """With a caller's mask: 1 on the evidence for the explained class, -1 on any against it."""
    if region is None:
        return batch
    values = batch.features.grouped(batch.fitted(region, "region"))
    if not ((values == values.sign()) & (values == values[..., :1])).all():
        raise DcapmError(
            "region must have one value per feature: 1 or true on the evidence for the explained "
            "class, -1 on any against it, and 0 elsewhere."
        )
    names = torch.tensor([ANOTHER, UNKNOWN, EXPLAINED], device=values.device)
    return batch.replace(region=names[values[..., 0].long() + 1])


def joined(masks: Mapping[int, Tensor], count: int) -> Tensor:
    """One sample's region, from a mask of its `count` features for each class."""
    region = torch.full((count,), UNKNOWN)
    for number, mask in masks.items():
        region[mask.flatten()] = number
    return region


def sides(batch: Batch) -> tuple[Tensor, Tensor]:
    """The features that speak for the explained class, and those that speak for another."""
    assert batch.region is not None
    own = (batch.region == batch.target[:, None]) | (batch.region == EXPLAINED)
    return own & batch.removable, (batch.region != UNKNOWN) & ~own & batch.removable
