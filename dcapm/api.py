"""`explain` and `evaluate`: the methods and metrics on any module, with no Hydra."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor, nn

from dcapm.batch import Batch, Maps, Normalisation, Setting
from dcapm.classifier import Classifier, Precision
from dcapm.errors import DcapmError
from dcapm.inputs import Classes, kind_of, make_batch
from dcapm.layers import frozen
from dcapm.methods import Method, load_method
from dcapm.options import Count, Seed, convert

if TYPE_CHECKING:
    import pandas as pd

MeanAndStd = tuple[Sequence[float], Sequence[float]]


@dataclass(frozen=True)
class Result:
    """One map per input, how each was reached, and what `evaluate` needs to explain again."""

    attribution: Tensor = field(repr=False)
    target: Tensor
    status: list[str]
    steps: Tensor
    stop_reason: list[str]
    score_start: Tensor
    score_end: Tensor
    note: list[str]
    method: str
    options: dict[str, Any]
    seed: int
    precision: Precision
    trace: list[dict[str, Tensor] | None] = field(repr=False)
    reference: Tensor | float | None = field(repr=False)
    extras: dict[str, Any] = field(
        repr=False
    )  # masks, labels and normalisation, as they were given


def explain(
    model: nn.Module,
    inputs: Tensor,
    method: str = "dcapm",
    target: Classes = None,
    reference: Tensor | float | None = None,
    *,
    attention_mask: Tensor | None = None,
    special_tokens_mask: Tensor | None = None,
    labels: Classes = None,
    normalisation: MeanAndStd | None = None,
    seed: int = 42,
    precision: Precision = "fp32",
    batch_size: int | Literal["auto"] = "auto",
    trace: bool = False,
    **options: Any,
) -> Result:
    """Attribute the logit of `target` (by default the predicted class) to a batch of inputs.

    `reference` is zero unless given. For `eg`, `rfa` and `lpi` it is the training inputs to draw
    from. `options` are the keys of `conf/method/<method>.yaml`. The model and the inputs are left
    as they were.
    """
    extras: dict[str, Any] = {
        "attention_mask": attention_mask,
        "special_tokens_mask": special_tokens_mask,
        "labels": labels,
        "normalisation": normalisation,
    }
    _check_arguments(model, inputs, batch_size)
    seed, precision = convert(Seed, seed, "seed"), convert(Precision, precision, "precision")
    with frozen(model):
        net = Classifier(model, precision, batch_size)
        chosen = load_method(method, kind_of(net, inputs, attention_mask), options)
        if chosen.one_pass and len(inputs) < 16:  # the copy would cost more than it saves
            net = Classifier(model, precision, batch_size, accelerate=False)
        batch = _batch(net, inputs, chosen, target, reference, seed, trace, **extras)
        if chosen.needs_unit_range:
            pictures = batch.setting.normalisation.undo(batch.inputs)
            if pictures.min() < -1e-3 or pictures.max() > 1 + 1e-3:
                raise DcapmError(
                    f"{method} works on pictures in [0, 1], and these are not. Say how they were "
                    "normalised: normalisation=(mean, std)."
                )
        found = chosen.explain(net, batch)
    if found.failed.any():
        raise DcapmError(
            "The model's logit or its gradient is NaN or infinite for the inputs at "
            f"{found.failed.nonzero()[:, 0].tolist()}."
        )
    return Result(
        **_moved({"target": batch.target, "status": found.status} | vars(found), inputs.device),
        method=method,
        options=chosen.all_options,
        seed=seed,
        precision=precision,
        reference=reference,
        extras=extras,
    )


def evaluate(
    model: nn.Module,
    inputs: Tensor,
    result: Result,
    metrics: str | Iterable[str] | Mapping[str, Mapping[str, Any]] = "paper",
    *,
    attention_mask: Tensor | None = None,
    special_tokens_mask: Tensor | None = None,
    labels: Classes = None,
    normalisation: MeanAndStd | None = None,
    batch_size: int | Literal["auto"] = "auto",
) -> "pd.DataFrame":
    """Score a result's maps: one row per input, one column per metric and its companions.

    `metrics` is a name, a list of names, or a mapping from names to options. An undefined score is
    NaN, and the column `missing` says why. What was passed to `explain` need not be passed again.
    """
    import pandas as pd

    from dcapm.metrics import Case, load_metrics, score_columns

    given: dict[str, Any] = {
        "attention_mask": attention_mask,
        "special_tokens_mask": special_tokens_mask,
        "labels": labels,
        "normalisation": normalisation,
    }
    extras = result.extras | {name: value for name, value in given.items() if value is not None}
    _check_arguments(model, inputs, batch_size)
    if len(inputs) != len(result.attribution):
        raise DcapmError(f"There are {len(inputs)} inputs but {len(result.attribution)} maps.")
    rows = []
    with frozen(model):
        net = Classifier(model, result.precision, batch_size)
        kind = kind_of(net, inputs, extras["attention_mask"])
        method = load_method(result.method, kind, result.options)
        chosen = load_metrics(metrics, kind)
        batch = _batch(net, inputs, method, result.target, result.reference, result.seed, **extras)
        shape = result.attribution.shape[1:]
        if shape not in (batch.features.shape, batch.features.map_shape):
            raise DcapmError(f"Maps of shape {tuple(shape)} do not belong to these inputs.")
        fields = {name: getattr(result, name) for name in Maps.__dataclass_fields__}
        found = Maps(**_moved(fields, batch.inputs.device))
        # Many passes' worth at a time: enough to refill paths, with bounded working memory.
        size = 8 * net.rows_per_pass(batch.features.shape)
        for case in Case(batch, found, net, method).split(size):
            scores = {metric.name: metric.score(case) for metric in chosen}
            for row, status in enumerate(case.maps.status):
                columns = score_columns({name: each[row] for name, each in scores.items()})
                rows.append({"status": status} | columns)
    return pd.DataFrame(rows)


def _moved(fields: dict[str, Any], device: torch.device) -> dict[str, Any]:
    tensors = {n: v.to(device).contiguous() for n, v in fields.items() if isinstance(v, Tensor)}
    return fields | tensors


def _check_arguments(model: nn.Module, inputs: Tensor, batch_size: int | str) -> None:
    if not isinstance(model, nn.Module):
        raise DcapmError(f"model must be a torch.nn.Module, not a {type(model).__name__}.")
    if not isinstance(inputs, Tensor):
        raise DcapmError(f"inputs must be a torch.Tensor, not a {type(inputs).__name__}.")
    convert(Count | Literal["auto"], batch_size, "batch_size")


def _batch(
    net: Classifier,
    inputs: Tensor,
    method: Method,
    target: Classes,
    reference: Tensor | float | None,
    seed: int,
    trace: bool = False,
    *,
    normalisation: MeanAndStd | None,
    **extras: Any,
) -> Batch:
    pool = None
    if method.needs_pool:
        if not isinstance(reference, Tensor) or reference.shape[1:] != inputs.shape[1:]:
            raise DcapmError(
                f"{method.name} draws its references from training inputs: pass some as "
                f"reference=, in a tensor of shape (M, {', '.join(map(str, inputs.shape[1:]))})."
            )
        pool, reference = reference.detach().to(net.device or inputs.device, inputs.dtype), None
    if normalisation is not None and len(normalisation) != 2:
        raise DcapmError("normalisation must be a pair: (mean, std).")
    statistics = (torch.as_tensor(part, dtype=torch.float64) for part in normalisation or ())
    scaling = Normalisation(*(tuple(part.flatten().tolist()) for part in statistics))
    setting = Setting(seed, scaling, pool, trace)
    return make_batch(net, inputs, setting, target, reference, **extras)
