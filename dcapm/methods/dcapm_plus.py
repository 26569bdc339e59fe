"""DCAPM+: short, steered paths between the input and its references (docs/dcapm-plus.md)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from torch import Tensor

from dcapm.batch import Batch, Maps, Rows, maps
from dcapm.classifier import Classifier
from dcapm.errors import DcapmError
from dcapm.features import SPATIAL, blur, per_sample
from dcapm.methods._cells import Cells, decayed, ratio, total, unit
from dcapm.objective import centred, pick
from dcapm.options import Range, Share

REVISION = 2
SIGNED = True
CENTRES = True  # its maps depend on whether the outputs compete
ONLY_FOR = {"width": SPATIAL, "detail": SPATIAL}
FIRST_STRETCH = 0.1  # of a path that fades in: the gradient at a blank input is a poor guide
BLURS = {"blur": 16, "light_blur": 4}  # in pixels at 224
WITH_REFERENCE = {"references": ["given"], "steps": 14}
Reference = Literal["given", "mean", "blur", "light_blur"]
Credit = Literal["evidence", "slope"]


@dataclass
class Points(Rows):
    """One point on each path."""

    score: Tensor
    sloped: Tensor  # per feature: whether it has a gradient, and a way to go
    # Per cell:
    left: Tensor  # the share of its way that it has still to go
    slope: Tensor  # g * (x - r)
    energy: Tensor  # |g|


def complete(options: Mapping[str, Any]) -> bool:
    return True


def one_signed(options: Mapping[str, Any]) -> bool:
    return bool(options["ratchet"] and options["credit"] == "evidence")


def attribute(
    net: Classifier,
    batch: Batch,
    *,
    references: list[Reference],
    directions: list[Literal["out", "in"]],
    rounds: Annotated[int, Range(1, 100)],
    steps: Annotated[int, Range(1, 1000)],
    reach: Share,
    steering: Annotated[float, Range(0, 8)],
    width: Share,
    credit: Credit,
    ratchet: bool,
    detail: bool,
) -> Maps:
    # Only outputs that are known to compete may be set against each other.
    score = centred if net.output == "softmax" else pick
    inputs, count, paths = batch.inputs, len(batch), len(references) * len(directions)
    features, cells = batch.features, Cells(batch.features, inputs, width)
    ends = torch.stack([reference_for(batch, name) for name in references], 1).flatten(0, 1)

    # One row per path of a round: by sample, then reference, then direction.
    row = torch.arange(count * paths, device=inputs.device)
    sample, end = row // paths, row // len(directions)
    inward = row.new_tensor([way == "in" for way in directions] * len(ends)).bool()
    reference = ends[end]
    span = (inputs[sample] - reference) * features.spread(batch.present)[sample]
    whole = inputs.new_ones(len(row), *cells.mask.shape)

    def summed(values: Tensor) -> Tensor:
        return features.spread(features.signed(values))

    def point(left: Tensor, score: Tensor, gradient: Tensor) -> Points:
        slope, energy = summed(gradient * span), summed(gradient.abs() * (span != 0))
        return Points(score, energy > 0, left, cells.mask.down(slope), cells.mask.down(energy))

    def visit(left: Tensor) -> Points:
        fade = cells.mask.up(torch.where(per_sample(inward, left), 1 - left, left))
        faded = torch.addcmul(reference, fade, span)
        return point(left, *net.gradient(batch, faded, sample, score))

    # 1. The ends. Paths share them, so each is visited once.
    at_input = net.gradient(batch, inputs, of=score)
    at_ends = net.gradient(batch, ends, sample[:: len(directions)], score)
    shared = [[part[sample] for part in at_input], [part[end] for part in at_ends]]
    both = Points.join([point(whole, *parts) for parts in shared])
    given, first = both[: len(row)], both[row + len(row) * inward]
    last = both[row + len(row) * ~inward].replace(left=0 * whole)
    # A dummy is what has shown no gradient so far. It does not steer or get credit.
    live, real = first.sloped | last.sloped, first.energy + last.energy > 0
    distance = summed(span.abs())
    grain = cells.grain(distance if detail else torch.ones_like(distance))
    sign = 1 - 2 * (at_input[0][sample] < at_ends[0][end])  # of the change that a path explains

    def pull(at: Points) -> Tensor:
        """How hard each cell asks to move, over all of a sample's paths."""
        own = unit(cells.smooth(at.slope, 2), real) + unit(cells.smooth(at.energy, 2), real)
        return own.unflatten(0, (count, paths)).mean(1)[sample]

    def shares(before: Points, after: Points) -> Tensor:
        """One stretch's change in score, shared among the features that show a gradient."""
        change = torch.where(inward, after.score - before.score, before.score - after.score)
        change, parts = per_sample(change, grain), grain * live
        claims = _claims(given, before, after, sign, cells, real, credit)
        own, weight = (cells.mask.up(claim) * parts for claim in claims)
        rest = change - total(own)
        unexplained.add_(rest * (total(weight) == 0))
        return own + rest * ratio(weight, total(weight))

    found, unexplained, pulled = torch.zeros_like(distance), 0 * total(whole), pull(given)
    for _ in range(rounds):
        here = first
        for step in range(steps):
            # 2. Move the cells that have pulled hardest so far.
            speed = unit(pulled, here.left * real).relu() ** steering * real
            left = decayed(here.left, speed, reach / steps * total(whole * real))
            if step == 0:
                left = left.where(~per_sample(inward, left), 1 - FIRST_STRETCH * whole)
            # What looks like a dummy may only be saturated. An even pace brings that out.
            left = left.where(real, here.left.clamp(max=1 - (step + 1) * reach / steps))
            before, here = here, visit(left)
            live, real = live | here.sloped, real | (here.energy > 0)
            pulled += pull(here)
            # 3. Share out what the score did on the way.
            if ratchet and credit == "evidence":
                held = _ratchet(first.score, before.score, here.score, last.score)
                here = here.replace(score=held)
            found += shares(before, here)
        # 4. The last stretch takes every cell to the far end.
        found += shares(here, last)

    # Changes that no gradient showed go to what had one elsewhere; failing that, to all that moved.
    suspects = live.unflatten(0, (count, paths)).any(1)[sample] & (distance > 0)
    suspects = suspects.where(total(suspects) > 0, distance > 0).to(found)
    found += unexplained * ratio(suspects, total(suspects))

    own_ends = ends.unflatten(0, (count, -1))
    return maps(
        found.unflatten(0, (count, paths)).mean(1) / rounds,
        at_input[0],
        1 + len(references) + rounds * paths * steps,
        score_end=at_ends[0].view(count, -1).mean(1),
        trace=[{"references": own.cpu()} if batch.setting.trace else None for own in own_ends],
    )


def _ratchet(start: Tensor, reached: Tensor, score: Tensor, goal: Tensor) -> Tensor:
    """The score, held so that it neither falls back nor passes the goal."""
    held = score.clamp(torch.minimum(reached, goal), torch.maximum(reached, goal))
    # Between equal ends there is no progress, and the map would be empty.
    return held.where(start != goal, score)


def _claims(
    given: Points,
    before: Points,
    after: Points,
    sign: Tensor,
    cells: Cells,
    real: Tensor,
    credit: Credit,
) -> tuple[Tensor, Tensor]:
    """What each cell takes of a stretch's change outright, and its weight in the rest."""
    moved, slope = before.left - after.left, (before.slope + after.slope) / 2
    if credit == "slope":  # the trapezoid rule
        steepness = unit(before.slope.abs() + after.slope.abs(), real, 1)
        return cells.smooth(slope * moved), cells.smooth(steepness * moved)
    # Mostly at the input: on a faded one, a network heeds what it otherwise ignores.
    energy = unit(given.energy, real, 1) + unit(before.energy + after.energy, real, 1) / 10
    support = (per_sample(sign, slope) * unit(cells.smooth(slope), real, 1)).relu() + 0.5
    return 0 * slope, cells.smooth(energy, 1.5) * cells.smooth(support * moved.sqrt())


def reference_for(batch: Batch, name: Reference) -> Tensor:
    if name == "given":
        return batch.reference
    if not batch.features.spatial:
        raise DcapmError(
            f"The reference {name!r} is for pictures, signals and volumes. Use references=[given]."
        )
    pictures = batch.inputs
    sides = tuple(range(2, pictures.ndim))
    faded = blur(pictures, BLURS[name]) if name in BLURS else pictures.mean(sides, keepdim=True)
    # A picture of one colour is its own mean and its own blur.
    plain = (pictures.flatten(2) == pictures.flatten(2)[..., :1]).flatten(1).all(1)
    return torch.where(per_sample(plain, pictures), batch.reference, faded)
