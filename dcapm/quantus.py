"""Our methods as an `explain_func` for Quantus."""

from typing import Any

import torch
from torch import nn

from dcapm.api import explain
from dcapm.features import KINDS


def explain_func(
    model: nn.Module, inputs: Any, targets: Any, device: str | None = None, **arguments: Any
) -> Any:
    """`dcapm.explain` from and to NumPy, with a picture's channels summed as Quantus expects.

    Quantus passes `device`. It is ignored, as the model is explained where it lies.
    """
    result = explain(model, torch.as_tensor(inputs), target=targets, **arguments)
    features = KINDS[result.kind](result.attribution.shape[1:])
    return features.spread(features.signed(result.attribution)).cpu().numpy()
