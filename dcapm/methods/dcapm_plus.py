"""DCAPM+: signed credit along pairs of paths in opposite orders (docs/dcapm-plus.md)."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, Literal

import torch
from torch import Tensor

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier
from dcapm.errors import DcapmError
from dcapm.features import SPATIAL, blur, per_sample
from dcapm.hashing import generator
from dcapm.methods._credit import conducted, has_gradient, placed, scaled_to_sum, shared, total
from dcapm.methods._points import Points, visit
from dcapm.network.layers import OtherLayersError
from dcapm.network.stages import Stage, stages_of
from dcapm.options import Range

REVISION = 3
SIGNED = True
CENTRES = True  # its maps depend on whether the outputs compete
ONLY_FOR = {"layers": SPATIAL}
WITH_REFERENCE = {"references": ["given"]}
ALONE = {"table": 256}  # up to so many features, or `steps`, each has a stretch of its own
Reference = Literal["given", "mean", "blur"]


def complete(options: Mapping[str, Any]) -> bool:
    return True


def attribute(
    net: Classifier,
    batch: Batch,
    *,
    references: list[Reference],
    rounds: Annotated[int, Range(1, 1000)],
    steps: Annotated[int, Range(1, 1000)],
    layers: Annotated[int, Range(0, 100)],
) -> Maps:
    ends = torch.stack([reference_for(batch, name) for name in references], 1)
    movable = batch.features.grouped((ends != batch.inputs[:, None]).any(1)).any(2) & batch.present
    alone, parts, order = max(steps, ALONE.get(batch.features.kind, 0)), [], []
    for few in (True, False):
        chosen = ((movable.sum(1) <= alone) == few).nonzero()[:, 0]
        paths = 2 * len(references) * (rounds if few else 1)  # that are walked at once
        size = max(net.rows_per_pass(batch.features.shape) // paths, 1)
        for rows in chosen.split(size) if len(chosen) else ():
            walk = partial(_walked, net, batch[rows], ends[rows], movable[rows], rounds, steps)
            try:
                parts.append(walk(None if few else stages_of(net, batch, layers)))
            except OtherLayersError:
                parts.append(walk([]))
            order.append(rows)
    return Maps.join(parts)[torch.cat(order).argsort()]


def _walked(
    net: Classifier,
    batch: Batch,
    ends: Tensor,
    movable: Tensor,
    rounds: int,
    steps: int,
    stages: list[Stage] | None,
) -> Maps:
    """`stages` is None for few features. Each then moves alone, which needs no gradient."""
    features, inputs, (count, references) = batch.features, batch.inputs, ends.shape[:2]
    at, few, moving = partial(visit, net, batch, stages), stages is None, movable.sum(1)
    stretches = moving.clamp(min=1) if few else torch.full_like(moving, steps)
    orders = 2 * rounds if few else 2
    # One row per path: by sample, then reference, then order.
    row = torch.arange(count * references * orders, device=inputs.device)
    end, sample = row // orders, row // (orders * references)
    given, reference, most = inputs[sample], ends.flatten(0, 1)[end], int(stretches.max())

    # 1. Visit the ends, which all paths share.
    own = torch.arange(count, device=inputs.device)
    both = at(torch.cat([inputs, *ends]), torch.cat([own, own.repeat_interleave(references)]))
    at_reference, at_input = both[count + end], both[sample]
    start, finish = both.score[:count], both.score[count:].view(count, -1).mean(1)
    # A dummy is what has shown no gradient so far.
    live = movable if few else movable & has_gradient(features, both.gradient[:count])

    def credit(before: Points, after: Points, moved: Tensor) -> list[Tensor]:
        """Of one stretch, by stage or else by feature, as the mean over each sample's paths."""
        if not few:
            shown = has_gradient(features, before.gradient).unflatten(0, (count, -1)).any(1)
            live.logical_or_(movable & shown)
        found = [conducted(before, after, stage.name) for stage in stages or ()]
        found = found or [shared(features, before, after, given - reference, moved, live[sample])]
        return [each.unflatten(0, (count, -1)).mean(1) for each in found]

    def as_map(credits: list[Tensor]) -> Tensor:
        if stages is None or not features.spatial:
            return credits[0]
        real = features.spread(live.where(total(live) > 0, movable))
        return scaled_to_sum(placed(features, stages, credits) * real, start - finish, real)

    # 2. Order few features at random, and many by their credit so far.
    if few:
        draws = torch.rand(features.count, rounds, generator=generator(batch.setting.seed, "order"))
        keys = draws.to(inputs.device)[batch.present.cumsum(1) - 1].mT
    else:
        keys = as_map(credit(at_reference, at_input, movable[sample].to(inputs))).view(count, 1, -1)
    sums: list[Tensor] = []
    for done in range(1, 2 if few else rounds + 1):
        places = _places(keys, movable)[sample, row % orders].to(inputs)
        here, fade = at_reference, torch.zeros_like(places)
        # 3. Bring them in, in that order and in its reverse, and credit each stretch.
        for step in range(1, most + 1):
            ahead = step - places if few else 2 * step / steps - places / moving[sample, None]
            was, fade = fade, ahead.clamp(0, 1) * movable[sample]
            points = torch.lerp(reference, given, features.spread(fade))
            before, here = here, at_input if step == most else at(points, sample)
            new = credit(before, here, fade - was)
            sums = [a + b for a, b in zip(sums, new, strict=True)] if sums else new
        attribution = as_map([each / done for each in sums])
        keys = attribution.view(count, 1, -1)
    return maps(
        attribution,
        start,
        1 + references + 2 * references * rounds * (stretches - 1),
        score_end=finish,
        trace=[{"references": each.cpu()} if batch.setting.trace else None for each in ends],
    )


def _places(keys: Tensor, movable: Tensor) -> Tensor:
    """Each feature's place among the movable, (N, orders, F): by each key, then in reverse."""
    order = keys.masked_fill(~movable[:, None], torch.inf).argsort(dim=2, stable=True)
    numbers = torch.arange(keys.shape[2], device=keys.device).expand_as(order)
    places = torch.empty_like(order).scatter_(2, order, numbers)
    return torch.cat([places, movable.sum(1).view(-1, 1, 1) - 1 - places], 1)


def reference_for(batch: Batch, name: Reference) -> Tensor:
    if name == "given":
        return batch.reference
    if not batch.features.spatial:
        raise DcapmError(
            f"The reference {name!r} is for pictures, signals and volumes. Use references=[given]."
        )
    pictures = batch.inputs
    sides = tuple(range(2, pictures.ndim))
    faded = blur(pictures) if name == "blur" else pictures.mean(sides, keepdim=True)
    # A picture of one colour is its own mean and its own blur.
    plain = (pictures.flatten(2) == pictures.flatten(2)[..., :1]).flatten(1).all(1)
    return torch.where(per_sample(plain, pictures), batch.reference, faded)
