"""What a network's first pass confirms: that it returns logits, and the same ones each time."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcapm.errors import DcapmError
from dcapm.objective import agree, squashed


def random_state(like: Tensor) -> tuple[Any, ...]:
    """Of the global generators. Reading it costs less than a pass."""
    states = [
        torch.get_rng_state(),
        *([torch.cuda.get_rng_state(like.device)] if like.is_cuda else []),
    ]
    numpy: Any = np.random.get_state()
    return (
        [state.numpy().tobytes() for state in states],
        numpy[1].tobytes(),
        numpy[2],
        random.getstate(),
    )


def require_steady(again: Callable[[], Tensor], coarse: bool) -> None:
    if not agree(again(), again(), coarse):
        raise DcapmError(
            "The model is random in eval mode: two passes on one input gave different outputs. "
            "Turn off what it draws, such as F.dropout without training=self.training, or seed it "
            "inside its forward pass."
        )


def require_logits(outputs: Tensor, tracked: Callable[[float], Tensor]) -> None:
    """`tracked(shift)` is a pass with its graph, on the first input moved by so much."""
    bounded = ((outputs >= 0) & (outputs <= 1)).all() or (outputs <= 0).all()
    # Logits can look like probabilities by chance, but not at a second point too.
    if not bounded or not (squashed(tracked(0)) or (_sums(outputs) and _sums(tracked(0.37)))):
        return
    raise DcapmError(
        "The model returns probabilities or their logarithms. Remove its last softmax or sigmoid, "
        "since methods and metrics are defined on logits. To explain them as they are, say "
        "output=value."
    )


def _sums(outputs: Tensor) -> bool:
    """Whether every row is a probability distribution, or the logarithm of one."""
    return any(bool(((each.sum(1) - 1).abs() < 1e-4).all()) for each in (outputs, outputs.exp()))
