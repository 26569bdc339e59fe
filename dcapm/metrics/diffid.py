"""DiffID: the output with the least relevant features removed, less that with the most relevant."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor

from dcapm.batch import NO_LABEL
from dcapm.errors import DcapmError
from dcapm.features import Features, blur, per_sample, whole
from dcapm.metrics import Case, Column, column
from dcapm.metrics._groups import patches, summed
from dcapm.metrics._removal import Response, both_orders, no_classes, respond
from dcapm.objective import pick, reading
from dcapm.options import Count, Fraction

REVISION = 1
HIGHER_IS_BETTER = True
LATER = ("patch", "ranking")


def check(features: type[Features], options: Mapping[str, Any]) -> None:
    if options["fill"] == "blur" and not features.spatial:
        raise DcapmError(f"A {features.kind} cannot be blurred: use fill=mean or fill=reference.")


def removals(
    case: Case, fill: str, fractions: list[float], patch: int, ranking: str
) -> tuple[Response, tuple[str, Tensor]]:
    """The answers at each fraction, most relevant removed first, and where that means nothing."""
    batch, features = case.batch, case.batch.features
    values = (features.signed if ranking == "signed" else features.magnitude)(case.maps.attribution)
    if patch > 1 and features.spatial:
        group = patches(features, patch).to(values.device)
        values, parts = summed(values, group), 1
        removable = torch.ones_like(values, dtype=torch.bool)
        turns = both_orders(case.replace(batch=batch.replace(removable=removable)), values)
        turns = turns[:, :, group]
    else:
        # The official code counts elements, so the last pixel may lose only some channels.
        turns, removable, parts = both_orders(case, values), batch.removable, features.colours
    channel = torch.arange(parts, device=turns.device).view(-1, *[1] * (len(features.shape) - 1))
    shares = torch.tensor(fractions, dtype=torch.float64, device=turns.device)
    counts = whole(shares, parts * removable.sum(1, keepdim=True))
    filler = blur(batch.inputs) if fill == "blur" else batch.reference

    def perturb(rows: Tensor, variant: Tensor) -> Tensor:
        inputs = batch.inputs[rows]
        turn = features.spread(turns[rows, variant % 2]) * parts + channel
        removed = turn < per_sample(counts[rows, variant // 2], inputs)
        if fill != "mean":
            return torch.where(removed, filler[rows], inputs)
        kept = (~removed & features.spread(batch.present[rows])).expand_as(inputs).flatten(1)
        mean = (inputs.flatten(1) * kept).sum(1) / kept.sum(1)
        return torch.where(removed, per_sample(mean, inputs), inputs)

    few = ("there are too few features to remove any", counts.amax(1) == 0)
    return respond(case, 2 * len(fractions), perturb), few


def gap(values: Tensor) -> Tensor:
    return (values[:, 1::2] - values[:, ::2]).mean(1)


def score(
    case: Case,
    *,
    fill: Literal["mean", "blur", "reference"],
    fractions: list[Fraction],
    patch: Count = 1,
    ranking: Literal["magnitude", "signed"] = "magnitude",
) -> dict[str, Column]:
    batch = case.batch
    (logit, probability, predicted), few = removals(case, fill, fractions, patch, ranking)
    whole_logits = case.net.logits(batch.inputs, batch.context).double()
    clean = pick(whole_logits, batch.target)
    if not case.net.competing(batch):
        if ranking == "magnitude":  # a large feature may have pushed such an output either way
            read = reading(whole_logits, batch.target, case.net.output)
            logit = -(logit - clean[:, None]).abs()
            probability = -(probability - read[:, None]).abs()
        clean = clean.abs()
    right = (predicted == batch.label[:, None]).double()
    return {
        "diffid": column(gap(probability), few),
        "diffid_logit": column(gap(logit) / clean, few, ("the logit is not positive", clean <= 0)),
        "diffid_accuracy": column(
            gap(right), few, no_classes(case), ("there is no label", batch.label == NO_LABEL)
        ),
    }
