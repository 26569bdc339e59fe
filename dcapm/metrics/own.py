"""A user's function: `function(model, inputs, maps, target, **options)` scores each input."""

import math
from typing import Any

import torch

from dcapm.batch import Batch
from dcapm.errors import DcapmError
from dcapm.metrics import Case, Column, column
from dcapm.outside import alone, users
from dcapm.sources import name_of

REVISION = 1
REMOVES = False


def score(
    case: Case, /, *, function: Any, higher_is_better: bool | None, **options: Any
) -> dict[str, Column]:
    batch = case.batch

    def scored(sample: Batch, row: int) -> float:
        real = batch.features.real(batch.present[row])
        found = call(sample, case.maps.attribution[row, real][None].clone())
        try:
            return math.nan if found is None else torch.as_tensor(found, dtype=torch.float64).item()
        except (TypeError, ValueError, RuntimeError):
            raise DcapmError(f"{name_of(function)} must return one number per input.") from None

    with users(function, "metric.own.function", case.net, batch, options) as call:
        values = torch.tensor(alone(batch, scored), dtype=torch.float64)
    return {"": column(values, ("the function gave no finite number", ~values.isfinite()))}
