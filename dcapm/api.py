"""`explain` and `evaluate`: the methods and metrics on any module, with no Hydra."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor, nn

from dcapm.batch import Batch, Maps, Normalisation, Setting
from dcapm.classifier import Classifier, Precision
from dcapm.errors import DcapmError
from dcapm.inputs import Classes, kind_of, make_batch, planted
from dcapm.layers import frozen
from dcapm.methods import Method, load_method
from dcapm.options import Count, Seed, convert
from dcapm.result import Names, Result

if TYPE_CHECKING:
    import pandas as pd

MeanAndStd = tuple[Sequence[float], Sequence[float]]
# A batch, or what a Hugging Face tokenizer or image processor returns.
Inputs = Tensor | Mapping[str, Any]


def explain(
    model: nn.Module,
    inputs: Inputs,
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
    tokens = _tokens(inputs)
    inputs, extras = _unpacked(inputs, extras)
    _check_arguments(model, inputs, batch_size)
    seed, precision = convert(Seed, seed, "seed"), convert(Precision, precision, "precision")
    with frozen(model):
        net = Classifier(model, precision, batch_size)
        kind = kind_of(net, inputs, extras["attention_mask"])
        chosen = load_method(method, kind, options)
        if reference is not None and chosen.with_reference:
            chosen = load_method(method, kind, chosen.with_reference | options)
        on_gpu = net.device is not None and net.device.type == "cuda"
        if chosen.one_pass and len(inputs) < (1000 if on_gpu else 16):
            net.accelerate = False  # the copy would cost more than it saves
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
        kind=batch.features.kind,
        inputs=inputs.detach().clone(),
        tokens=tokens,
        classes=_class_names(model),
    )


def evaluate(
    model: nn.Module,
    inputs: Inputs,
    result: Result,
    metrics: str | Iterable[str] | Mapping[str, Mapping[str, Any]] = "paper",
    *,
    attention_mask: Tensor | None = None,
    special_tokens_mask: Tensor | None = None,
    labels: Classes = None,
    normalisation: MeanAndStd | None = None,
    filler: Tensor | None = None,
    redrawn: Tensor | None = None,
    batch_size: int | Literal["auto"] = "auto",
) -> "pd.DataFrame":
    """Score a result's maps: one row per input, one column per metric and its companions.

    `metrics` is a name, a list of names, or a mapping from names to options. An undefined score is
    NaN, and the column `missing` says why. What was passed to `explain` need not be passed again.
    `filler` is true on features known to be dummies, and `redrawn` is `inputs` with others there.
    """
    import pandas as pd

    from dcapm.metrics import Case, load_metrics, score_columns

    given: dict[str, Any] = {
        "attention_mask": attention_mask,
        "special_tokens_mask": special_tokens_mask,
        "labels": labels,
        "normalisation": normalisation,
    }
    if not isinstance(result, Result):
        raise DcapmError(f"result must be what explain returned, not a {type(result).__name__}.")
    inputs, given = _unpacked(inputs, given)
    extras = result.extras | {name: value for name, value in given.items() if value is not None}
    _check_arguments(model, inputs, batch_size)
    if len(inputs) != len(result.attribution):
        raise DcapmError(f"There are {len(inputs)} inputs but {len(result.attribution)} maps.")
    rows = []
    with frozen(model):
        net = Classifier(model, result.precision, batch_size)
        kind = kind_of(net, inputs, extras["attention_mask"])
        method = load_method(result.method, kind, result.options)
        known = [name for name, v in (("filler", filler), ("redrawn", redrawn)) if v is not None]
        chosen = load_metrics(metrics, kind, known=known)
        batch = _batch(net, inputs, method, result.target, result.reference, result.seed, **extras)
        shape = result.attribution.shape[1:]
        if shape not in (batch.features.shape, batch.features.map_shape):
            raise DcapmError(f"Maps of shape {tuple(shape)} do not belong to these inputs.")
        fields = {name: getattr(result, name) for name in Maps.__dataclass_fields__}
        found = Maps(**_moved(fields, batch.inputs.device))
        # Many passes' worth at a time: enough to refill paths, with bounded working memory.
        size = 8 * net.rows_per_pass(batch.features.shape)
        for case in Case(batch, found, net, method, *planted(batch, filler, redrawn)).split(size):
            scores = {metric.name: metric.score(case) for metric in chosen}
            for row, status in enumerate(case.maps.status):
                columns = score_columns({name: each[row] for name, each in scores.items()})
                rows.append({"status": status} | columns)
    return pd.DataFrame(rows)


def _unpacked(inputs: Inputs, extras: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
    """The tensor in a Hugging Face batch, and `extras` with the masks that it brings."""
    if not isinstance(inputs, Mapping):
        return inputs, extras
    names = [name for name in ("input_ids", "pixel_values") if name in inputs]
    if len(names) != 1 or not isinstance(inputs[names[0]], Tensor):
        raise DcapmError(
            "inputs must hold either input_ids or pixel_values, as a tensor: call the tokenizer "
            "or the image processor with return_tensors='pt'."
        )
    if "token_type_ids" in inputs and (inputs["token_type_ids"] == 1).any():
        raise DcapmError(
            "These are pairs of texts, and the model would not be given their token_type_ids. "
            "Explain a module that adds them: forward(embeddings, attention_mask)."
        )
    masks = ("attention_mask", "special_tokens_mask")
    return inputs[names[0]], extras | {n: inputs.get(n) for n in masks if extras[n] is None}


def _tokens(inputs: Inputs) -> list[list[str]] | None:
    encodings = getattr(inputs, "encodings", None)
    return [text.tokens for text in encodings] if encodings else None


def _class_names(model: nn.Module) -> Names | None:
    return getattr(getattr(model, "config", None), "id2label", None)


def normalisation_of(given: MeanAndStd | None) -> Normalisation:
    if given is not None and len(given) != 2:
        raise DcapmError("normalisation must be a pair: (mean, std).")
    statistics = (torch.as_tensor(part, dtype=torch.float64) for part in given or ())
    return Normalisation(*(tuple(part.flatten().tolist()) for part in statistics))


def _moved(fields: dict[str, Any], device: torch.device) -> dict[str, Any]:
    tensors = {n: v.to(device).contiguous() for n, v in fields.items() if isinstance(v, Tensor)}
    return fields | tensors


def _check_arguments(model: nn.Module, inputs: Tensor, batch_size: int | str) -> None:
    if not isinstance(model, nn.Module):
        raise DcapmError(f"model must be a torch.nn.Module, not a {type(model).__name__}.")
    if not isinstance(inputs, Tensor):
        raise DcapmError(
            f"inputs must be a torch.Tensor, or what a tokenizer or an image processor returns, "
            f"not a {type(inputs).__name__}."
        )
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
    setting = Setting(seed, normalisation_of(normalisation), pool, trace)
    return make_batch(net, inputs, setting, target, reference, **extras)
