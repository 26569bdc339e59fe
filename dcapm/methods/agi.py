"""AGI: gradients of the target's probability along signed steps towards other classes.

As in the official code, every step starts again from the input, so this is not a path integral.
"""

from collections.abc import Mapping
from typing import Annotated, Any

import torch
from torch import Tensor

from dcapm.batch import Batch, Context, Maps, maps
from dcapm.classifier import Classifier, input_gradient
from dcapm.errors import DcapmError
from dcapm.features import per_sample
from dcapm.objective import pick
from dcapm.options import Count, Positive, Range

REVISION = 1
KINDS = ("picture",)


def needs_unit_range(options: Mapping[str, Any]) -> bool:
    return True


def attribute(
    net: Classifier,
    batch: Batch,
    *,
    eps: Positive,
    steps: Count,
    false_classes: Annotated[int, Range(2, 1000)],
) -> Maps:
    scaling, inputs = batch.setting.normalisation, batch.inputs
    # A step of eps on the picture in [0, 1], and that range, in the model's input space.
    stride = eps / scaling.scale(inputs)
    black, white = (scaling.apply(inputs.new_full((1, 1, 1), level)) for level in (0, 1))
    if not net.competing(batch):
        raise DcapmError("agi steps towards other classes, so they must compete. Use dcapm or ig.")
    logits = net.logits(inputs, batch.context)
    classes = logits.shape[1]
    spacing = max((classes - 1) // (false_classes - 1), 1)
    total, taken = torch.zeros_like(inputs), torch.zeros_like(batch.target)

    for rows, number in net.pairs(batch, min(classes, false_classes)):
        false = number * spacing
        going = false != batch.target[rows]
        points = inputs[rows]
        for _ in range(steps):
            rows, false, points = rows[going], false[going], points[going]
            if not len(rows):
                break
            going, towards, gradient = _gradients(
                net, points, batch.context_of(rows), false, batch.target[rows]
            )
            points = (inputs[rows] + stride * towards.sign()).clamp(black, white)
            total.index_add_(
                0, rows, gradient * (inputs[rows] - points) * per_sample(going, points)
            )
            taken.index_add_(0, rows, going.long())
    return maps(total, pick(logits, batch.target), taken)


def _gradients(
    net: Classifier, points: Tensor, context: Context | None, false: Tensor, target: Tensor
) -> tuple[Tensor, ...]:
    """Whether the false class is still not predicted, and both probabilities' gradients."""

    def work(rows: slice, leaf: Tensor, logits: Tensor) -> tuple[Tensor, ...]:
        probabilities = logits.double().softmax(1)
        # Only its sign is used, which the logarithm keeps where the probability would underflow.
        towards = input_gradient(pick(logits.log_softmax(1), false[rows]), leaf, retain_graph=True)
        gradient = input_gradient(pick(probabilities, target[rows]), leaf)
        return logits.argmax(1) != false[rows], towards, gradient

    return net.differentiate(points, context, work)
