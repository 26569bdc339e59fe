"""Gaussian noise from counters, so that a GPU draws its own and still gets the CPU's numbers.

Each value is a hash of its sample's seed, its draw and its place, in 32-bit integers that wrap.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from dcapm.batch import Batch
from dcapm.features import per_sample

FIRST, SECOND = 0x85EBCA6B - 2**32, 0xC2B2AE35 - 2**32  # the multipliers of MurmurHash3's finaliser


def noise_for(batch: Batch) -> Callable[[Tensor, Tensor], Tensor]:
    """From samples' rows and their draws' numbers to standard normal noise like the inputs.

    Padding gets none, and does not change the rest.
    """
    inputs, real = batch.inputs, batch.attention_mask
    places = torch.arange(inputs[0].numel(), dtype=torch.int32, device=inputs.device)
    places = _mixed(places).view(inputs.shape[1:])
    halves = [divmod(chance.seed, 2**30) for chance in batch.chances]
    seeds = _mixed(torch.tensor(halves, dtype=torch.int32, device=inputs.device))

    def noise(rows: Tensor, numbers: Tensor) -> Tensor:
        keys = _mixed(seeds[rows] + _mixed(numbers.int() + 1)[:, None])
        own = places if real is None else places[real[rows].cumsum(1) - 1]
        # Places and keys are hashed already, so one more round is enough.
        bits = (own ^ per_sample(keys[:, 0], inputs)).mul_(FIRST)
        bits = _folded(bits, 15).add_(per_sample(keys[:, 1], inputs)).mul_(SECOND)
        # The top 24 bits, made odd: evenly spread in (-1, 1), and exact in float32.
        even = bits.bitwise_right_shift_(8).bitwise_or_(1).to(inputs.dtype).mul_(2**-23)
        normal = even.erfinv_().mul_(math.sqrt(2))
        return normal if real is None else normal * batch.features.spread(real[rows])

    return noise


def _mixed(bits: Tensor) -> Tensor:
    return _folded(_folded(_folded(bits, 16).mul_(FIRST), 13).mul_(SECOND), 16)


def _folded(bits: Tensor, shift: int) -> Tensor:
    """The high bits into the low ones. The mask undoes a signed shift's copies of the sign."""
    return (bits >> shift).bitwise_and_(2 ** (32 - shift) - 1).bitwise_xor_(bits)
