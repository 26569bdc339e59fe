"""What a network does at the points of a path: at its input, and at its hidden stages."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from dcapm.batch import Batch, ByName, Rows
from dcapm.classifier import Classifier, input_gradient
from dcapm.network.layers import OtherLayersError
from dcapm.network.stages import Stage, reporting
from dcapm.objective import score_for


@dataclass
class Points(Rows):
    """One point of each path."""

    score: Tensor
    gradient: Any  # a tensor like the inputs, or None
    values: ByName  # by stage, (N, C, h, w)
    gradients: ByName


def visit(
    net: Classifier, batch: Batch, stages: list[Stage] | None, points: Tensor, rows: Tensor
) -> Points:
    """Point i belongs to sample `rows[i]`. If `stages` is None, no gradient is taken."""
    of = score_for(net.output)
    context, target = batch.context_of(rows), batch.target[rows]
    if stages is None:
        return Points(of(net.logits(points, context), target), None, ByName(), ByName())
    if not stages:
        return Points(*net.gradient(batch, points, rows, of), ByName(), ByName())
    on, names = net.quickest(points, context), [stage.name for stage in stages]
    seen: list[tuple[str, Tensor]] = []

    def watch() -> Any:
        seen.clear()
        return reporting(on, names, lambda *pair: seen.append(pair))

    def work(part: slice, leaf: Tensor, logits: Tensor) -> tuple[Tensor, ...]:
        sizes = [(name, values.numel() // len(leaf), values.requires_grad) for name, values in seen]
        if sizes != [(stage.name, stage.size, True) for stage in stages]:
            raise OtherLayersError
        score, hidden, slopes = of(logits, target[part]), dict(seen), dict[str, Tensor]()
        seen.clear()
        for name, values in hidden.items():
            values.register_hook(partial(slopes.__setitem__, name))
        gradient = input_gradient(score, leaf)
        if len(slopes) < len(stages):
            raise OtherLayersError
        read = (
            s.grid.read(side[s.name].to(leaf.device)) for side in (hidden, slopes) for s in stages
        )
        return score, gradient, *read

    score, gradient, *rest = net.differentiate(points, context, work, watch, on)
    halves = (rest[: len(names)], rest[len(names) :])
    return Points(score, gradient, *(ByName(zip(names, half, strict=True)) for half in halves))
