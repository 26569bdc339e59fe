"""DCAPM as published (Appendix F). docs/dcapm.md numbers the steps and gives our reading."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from torch import Tensor

from dcapm.batch import Batch, ByName, Explained, Maps, Rows, maps
from dcapm.classifier import Classifier
from dcapm.features import SPATIAL, Mask, lower_quantile, per_sample
from dcapm.hashing import digest
from dcapm.options import Count, NonNegative, Positive, Range, Share

REVISION = 1
HEEDS_OUTPUT = True
ONLY_FOR = {"mask_size": SPATIAL, "share_tokens": ("text",)}
USUAL_LOGIT = 10  # `l1` and `eps` are in its units, so a value's change is scaled to it
STOPS = ("not_finite", "negative", "converged", "not_falling", "max_steps")
LOWEST_RATE, HALF_CYCLE = 1e-4, 10
GPU_STEPS = 6  # between two looks at which paths have stopped: each look makes a GPU wait
WHY_EMPTY = {
    "negative": "the logit is below zero, or the score is at once past its goal, where DCAPM stops",
    "converged": "fading no cell would lower the logit",
    "not_falling": "the first step did not lower the logit",
    "max_steps": "max_steps leaves no step",
}
WHY_EMPTY = {stop: f"{why}. Use dcapm_plus, which goes on" for stop, why in WHY_EMPTY.items()}


def complete(options: Mapping[str, Any]) -> bool:
    return bool(options["weighting"] == "path")


def path_of(batch: Batch, options: Mapping[str, Any]) -> str:
    """The same for options that walk the same paths, step for step.

    The weighting moves no cell, and tau counts only by the rank of the cell that it picks.
    """
    deciding = {**options, "weighting": None}
    if batch.attention_mask is None:
        mask = batch.features.mask(batch.inputs, options["mask_size"], options["share_tokens"])
        deciding["tau"] = int(options["tau"] * (math.prod(mask.shape) - 1))
    return digest(deciding)


@dataclass
class Paths(Rows):
    """The paths in flight. Each has its own step count, so one can start as another ends."""

    batch: Batch
    span: Tensor  # x - r
    real: Tensor  # like the cells: false for padding
    cells: Tensor  # m
    step: Tensor  # t
    stops: Tensor  # which of STOPS ended the path; none while it goes on
    totals: ByName  # A, by weighting
    goal: Tensor  # the path's score is (f - goal) / unit
    unit: Tensor
    start: Tensor  # the score at x
    done: Tensor  # a guess at the share of the path that lies behind, for the progress bar
    trace: list[list[list[Tensor]]]
    # Of the previous step:
    passed: Tensor
    moved: Tensor
    score: Tensor
    fade: Tensor  # M
    slope: Tensor  # g * (x - r)


def stream(
    net: Classifier,
    batches: Iterable[Batch],
    takers: Mapping[str, Callable[[Batch, Maps], None]] = {},
    *,
    mask_size: Annotated[int, Range(1, 1024)],
    share_tokens: bool,
    lr: Positive,
    l1: NonNegative,
    tau: Share,
    eps: NonNegative,
    max_steps: Count,
    schedule: Literal["constant", "cyclic"],
    weighting: Literal["listing", "algorithm", "equation", "path"],
    nullify_interactions: bool,
) -> Explained:
    """Walk many paths at once. A finished sample leaves, and the next one takes its place.

    Each of `takers` is handed the maps of the same paths under its own weighting.
    """
    waiting = (sample for batch in batches for sample in batch.split(1))
    if (first := next(waiting, None)) is None:
        return
    features = first.features
    mask = features.mask(first.inputs, mask_size, share_tokens)
    # A language model's logits share a large offset, so their zero means nothing.
    as_published = net.competing(first) and not getattr(net.network, "continues", False)

    def begin(batch: Batch) -> Paths:
        paths = _begin(batch, mask, [weighting, *takers])
        return paths if as_published else paths.replace(**_bearings(net, batch))

    def step(p: Paths) -> None:
        """Advance every path that has not stopped. Nothing here waits for the device."""
        # 1. The point on the path, its score and its gradient.
        fade = mask.up(p.cells)
        score, gradient = net.gradient(p.batch, torch.addcmul(p.batch.reference, fade, p.span))
        slope, ended = gradient * p.span, p.stops.any(1)
        if not as_published:
            score, slope = (score - p.goal) / p.unit, slope / per_sample(p.unit, slope)
        score = torch.where(ended, p.score, score)
        p.start = torch.where(p.step == 0, score, p.start)

        # 2. Stop? Coarse logits cannot resolve the fall, so there it comes from the gradients.
        faded = p.fade - fade
        fall = ((slope + p.slope) * faded).flatten(1).sum(1) / 2 if net.coarse else p.score - score
        stops = [
            ~(score + slope.flatten(1).sum(1)).isfinite(),
            score < 0,
            ~p.moved,
            (p.step > 0) & (fall < eps),
            p.step == max_steps - 1,
        ]
        p.stops = torch.where(ended[:, None], p.stops, torch.stack(stops, 1))
        going = ~p.stops.any(1)

        # 3. The loss's gradient with respect to the mask (D) and to its cells (d).
        by_mask = (mask.pool(slope) - l1 * fade.sign()) * features.spread(p.batch.present)
        by_cell = mask.down(by_mask)

        # 4. Credit the stretch from the previous point, which at t = 0 has no length.
        rate = per_sample(_rate(p.step.to(score.dtype), lr, schedule) * going, fade)
        for name, total in p.totals.items():
            if name == "path":
                total.addcmul_(slope + p.slope, faded * per_sample(going, fade), value=0.5)
            elif name == "listing":
                total.addcmul_(slope, rate * by_mask * faded)
            else:
                weight = mask.up(by_cell if name == "algorithm" else by_cell.sign())
                total.addcmul_(slope, rate * weight * faded)

        # 5. Lower the cells whose gradient is above the quantile of the magnitudes.
        quantile = lower_quantile(by_cell.abs().flatten(1), tau, p.real.flatten(1))
        passing = by_cell > per_sample(quantile, by_cell)
        falling = passing & p.passed if nullify_interactions else passing
        cells = (p.cells - rate * falling).clamp(0, 1)

        if p.batch.setting.trace:
            for trace, *point in zip(
                p.trace, p.cells.cpu(), (score * p.unit + p.goal).cpu(), strict=True
            ):
                trace.append(point)
        p.moved = (cells != p.cells).flatten(1).any(1)
        p.cells, p.passed, p.score, p.fade, p.slope = cells, passing, score, fade, slope
        p.step = p.step + going

    p = begin(first)
    while True:
        room = range(net.rows_per_pass(features.shape) - len(p))
        if joining := [sample for _, sample in zip(room, waiting, strict=False)]:
            p = Paths.join([p, begin(Batch.join(joining))])
        if not len(p):
            return
        for _ in range(GPU_STEPS if p.span.is_cuda else 1):
            step(p)
        stopped = p.stops.any(1)
        _report(p, stopped, max_steps)
        if stopped.any():
            ended, p = p[stopped], p[~stopped]
            for name, take in takers.items():
                take(ended.batch, _finish(ended, name))
            yield ended.batch, _finish(ended, weighting)


def _rate(step: Tensor, lr: float, schedule: str) -> Tensor:
    if schedule == "constant":
        return torch.full_like(step, lr)
    height = 1 - (step % (2 * HALF_CYCLE) - HALF_CYCLE).abs() / HALF_CYCLE
    return LOWEST_RATE + (lr - LOWEST_RATE) * height


def _bearings(net: Classifier, batch: Batch) -> dict[str, Tensor]:
    """A sigmoid's logit goes to zero, and any other score to the reference's, from either side."""
    score = net.score(batch)
    if net.output == "sigmoid":
        return {"unit": torch.ones_like(score).copysign(score)}
    goal = net.score(batch, batch.reference)
    return {"goal": goal, "unit": ((score - goal) / USUAL_LOGIT).where(score != goal, 1)}


def _begin(batch: Batch, mask: Mask, weightings: Iterable[str]) -> Paths:
    cells = batch.inputs.new_ones(len(batch), *mask.shape)
    zero = batch.inputs.new_zeros(len(batch))
    real = torch.ones_like(cells, dtype=torch.bool)
    if batch.attention_mask is not None:
        real &= mask.down(batch.features.spread(batch.present).to(cells)) > 0
    return Paths(
        batch=batch,
        span=batch.inputs - batch.reference,
        real=real,
        cells=cells,
        step=zero.long(),
        stops=real.new_zeros(len(batch), len(STOPS)),
        totals=ByName({name: torch.zeros_like(batch.inputs) for name in weightings}),
        goal=zero,
        unit=zero + 1,
        start=zero,
        done=zero,
        trace=[[] for _ in range(len(batch))],
        passed=real,
        moved=zero == 0,
        score=zero,
        fade=mask.up(cells),
        slope=torch.zeros_like(batch.inputs),
    )


def _report(p: Paths, stopped: Tensor, max_steps: int) -> None:
    guess = torch.maximum(1 - p.score / p.start, p.step / max_steps).nan_to_num().clamp(0, 1)
    done = torch.where(stopped, 1, torch.maximum(guess, p.done))
    p.batch.setting.progress(float((done - p.done).sum()))
    p.done = done


def _finish(p: Paths, weighting: str) -> Maps:
    total = p.totals[weighting]
    total = total if weighting == "path" else total / per_sample(p.step + 1, total)
    points = (trace[: step + 1] for trace, step in zip(p.trace, p.step.tolist(), strict=True))
    traces = [zip(*trace, strict=True) for trace in points]
    return maps(
        total * per_sample(p.unit.masked_fill(p.stops[:, 0], math.nan), total),
        p.start * p.unit + p.goal,
        p.step,
        stop_reason=[STOPS[reason] for reason in p.stops.byte().argmax(1).tolist()],
        score_end=p.score * p.unit + p.goal,
        trace=[dict(zip(("mask", "score"), map(torch.stack, t))) or None for t in traces],  # noqa: B905
    )
