"""The paper's procedure, plainly: one input, and autograd for each of the three gradients.

It shares no code with the library. The tests hold the library to its numbers, and the benchmark to
its speed.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate


class Path(NamedTuple):
    attribution: Tensor
    steps: int
    stop_reason: str


def plain_dcapm(
    model: Callable[[Tensor], Tensor],
    x: Tensor,
    r: Tensor,
    mask_shape: tuple[int, ...],
    *,
    lr: float = 0.01,
    l1: float = 1e-4,
    tau: float = 0.1,
    eps: float = 1e-4,
    max_steps: int = 600,
    schedule: str = "constant",
    weighting: str = "listing",
    nullify_interactions: bool = True,
) -> Path:
    """`x` and `mask_shape` both have a leading 1."""

    def u(cells: Tensor) -> Tensor:
        if x.ndim == 4:
            return interpolate(cells, x.shape[2:], mode="bilinear", align_corners=False)
        return cells.expand_as(x).clone()

    m, total = x.new_ones(mask_shape), torch.zeros_like(x)
    passed = torch.ones_like(m, dtype=torch.bool)
    last_m, last_point, last_g, last_s, target = m, x, x, 0.0, 0
    for t in itertools.count():
        grid = m.clone().requires_grad_()
        mask = u(grid)
        point = r + mask * (x - r)
        logits = model(point)[0]
        target = int(logits.argmax()) if t == 0 else target
        s = logits[target]
        stops = {
            "negative": s.item() < 0,
            "converged": t > 0 and torch.equal(m, last_m),
            "not_falling": t > 0 and last_s - s.item() < eps,
            "max_steps": t == max_steps - 1,
        }
        if any(stops.values()):
            break

        loss = s - l1 * mask.abs().sum()
        loss.backward(retain_graph=True)
        d = grid.grad
        assert d is not None
        (by_mask,) = torch.autograd.grad(loss, mask, retain_graph=True)
        (g,) = torch.autograd.grad(s, point)

        rate = lr if schedule == "constant" else 1e-4 + (lr - 1e-4) * min(t % 20, 20 - t % 20) / 10
        if t > 0 and weighting == "path":
            total += (g + last_g) / 2 * (last_point - point.detach())
        elif t > 0:
            cells = d if weighting == "algorithm" else d.sign()
            weight = by_mask if weighting == "listing" else u(cells)
            total += g * rate * weight * (last_point - point.detach())

        passing = d > torch.quantile(d.abs(), tau, interpolation="lower")
        falling = passing & passed if nullify_interactions else passing
        last_m, last_point, last_g, last_s, passed = m, point.detach(), g, s.item(), passing
        m = torch.where(falling, m - rate, m).clamp(0, 1)
    reason = next(name for name, holds in stops.items() if holds)
    return Path(total if weighting == "path" else total / (t + 1), t, reason)
