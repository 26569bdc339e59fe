"""`explain` and `evaluate`: the methods and metrics on any module, with no Hydra."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor, nn

from dcapm.batch import Batch, Maps, Normalisation, Setting, maps
from dcapm.classifier import Classifier, Precision
from dcapm.errors import DcapmError
from dcapm.inputs import Classes, kind_of, make_batch, with_filler
from dcapm.methods import Method
from dcapm.methods.registry import load_method
from dcapm.metrics import Metric
from dcapm.metrics.registry import PLANTED, Wanted, load_metrics
from dcapm.network.hooks import frozen
from dcapm.options import Count, Seed, convert
from dcapm.pipeline import assess
from dcapm.result import Result
from dcapm.scores import Row, score_columns

if TYPE_CHECKING:
    import pandas as pd

MeanAndStd = tuple[Sequence[float], Sequence[float]]
# A batch, or what a Hugging Face tokenizer or image processor returns.
Inputs = Tensor | Mapping[str, Any]
EXTRAS = ("attention_mask", "special_tokens_mask", "labels", "normalisation")


def explain(
    model: nn.Module,
    inputs: Inputs,
    method: str | Callable[..., Any] = "dcapm",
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

    `method` is a name, or a function `(model, inputs, target, **options)` that returns maps.
    `reference` is zero unless given. For `eg`, `rfa` and `lpi` it is the training inputs to draw
    from. `options` are the keys of `conf/method/<method>.yaml`. The model and the inputs are left
    as they were.
    """
    given = _extras(attention_mask, special_tokens_mask, labels, normalisation)
    encodings, seed = getattr(inputs, "encodings", None), convert(Seed, seed, "seed")
    inputs, extras = _unpacked(inputs, given)
    with _opened(model, precision, batch_size) as net:
        kind = kind_of(net, inputs, extras["attention_mask"])
        chosen = load_method(method, kind, options)
        if reference is not None and chosen.with_reference:
            chosen = load_method(method, kind, chosen.with_reference | options)
        on_gpu = net.device is not None and net.device.type == "cuda"
        if chosen.one_pass and len(inputs) < (1000 if on_gpu else 16):
            net.accelerate = False  # the copy would cost more than it saves
        setting = _setting(net, inputs, chosen, reference, seed, extras, trace)
        batch = _batch(
            net, inputs, setting, target, None if chosen.needs_pool else reference, extras
        )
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
            "The model's logit or the map is NaN or infinite for the inputs at "
            f"{found.failed.nonzero()[:, 0].tolist()}."
        )
    return Result(
        **_moved({"target": batch.target, "status": found.status} | vars(found), inputs.device),
        method=method,
        options={k: v for k, v in chosen.all_options.items() if v is not method},
        seed=seed,
        precision=precision,
        reference=reference,
        extras=extras,
        kind=batch.features.kind,
        inputs=inputs.detach().clone(),
        tokens=[text.tokens for text in encodings] if encodings else None,
        classes=getattr(getattr(model, "config", None), "id2label", None),
    )


def evaluate(
    model: nn.Module,
    inputs: Inputs,
    result: Result | Tensor,
    metrics: Wanted = "paper",
    *,
    target: Classes = None,
    reference: Tensor | float | None = None,
    attention_mask: Tensor | None = None,
    special_tokens_mask: Tensor | None = None,
    labels: Classes = None,
    normalisation: MeanAndStd | None = None,
    filler: Tensor | None = None,
    redrawn: Tensor | None = None,
    seed: int | None = None,
    batch_size: int | Literal["auto"] = "auto",
) -> "pd.DataFrame":
    """Score maps: one row per input, one column per metric and its companions.

    `result` is what `explain` returned, or a tensor of maps for `target` from any tool. `metrics`
    are names and functions, or a mapping from those to options. An undefined score is NaN, and the
    column `missing` says why. What was passed to `explain` need not be passed again. `filler` is
    true on features known to be dummies, and `redrawn` is `inputs` with others there.
    """
    import pandas as pd

    given = _extras(attention_mask, special_tokens_mask, labels, normalisation)
    rows, _ = rows_for(
        model, inputs, result, metrics, given, target, reference, seed, batch_size, filler, redrawn
    )
    columns = [{"status": row["status"]} | score_columns(row["scores"]) for row in rows]
    return pd.DataFrame(columns).drop(columns="reasons")


def rows_for(
    model: nn.Module,
    inputs: Inputs,
    result: Result | Tensor,
    metrics: Wanted,
    given: dict[str, Any],
    target: Classes,
    reference: Tensor | float | None,
    seed: int | None,
    batch_size: int | Literal["auto"],
    *planted: Tensor | None,
) -> tuple[list[Row], list[Metric]]:
    """`planted` are the filler and the redrawn inputs."""
    inputs, extras = _unpacked(inputs, given)
    ours = result if isinstance(result, Result) else None
    with _opened(model, ours.precision if ours else "fp32", batch_size) as net:
        method, pool = Method("maps"), None
        if ours:
            if len(inputs) != len(ours.target):
                raise DcapmError(f"There are {len(inputs)} inputs but {len(ours.target)} maps.")
            extras = ours.extras | {name: v for name, v in extras.items() if v is not None}
            method, pool = load_method(ours.method, ours.kind, ours.options), ours.reference
            reference = pool if reference is None and not method.needs_pool else reference
            target = ours.target if target is None else target
        seed = convert(Seed, (ours.seed if ours else 42) if seed is None else seed, "seed")
        setting = _setting(net, inputs, method, pool, seed, extras)
        batch = with_filler(_batch(net, inputs, setting, target, reference, extras), *planted)
        known = [name for name in PLANTED if getattr(batch, name) is not None]
        chosen = load_metrics(metrics, batch.features.kind, known=known)
        found = batch.fitted(ours.attribution if ours else result, "The maps")
        if not ours:
            return assess(net, method, chosen, batch, maps(found, net.score(batch), 0)), chosen
        if not torch.equal(batch.target.cpu(), ours.target.cpu()):
            raise DcapmError("The result explains other classes than target= names.")
        fields = _moved({n: getattr(ours, n) for n in Maps.__dataclass_fields__}, found.device)
        return assess(net, method, chosen, batch, Maps(**fields)), chosen


def _extras(*values: Any) -> dict[str, Any]:
    return dict(zip(EXTRAS, values, strict=True))


def _unpacked(inputs: Inputs, extras: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
    """The tensor in a Hugging Face batch, and `extras` with the masks that it brings."""
    if isinstance(inputs, Tensor):
        return inputs, extras
    if not isinstance(inputs, Mapping):
        raise DcapmError(
            f"inputs must be a torch.Tensor, or what a tokenizer or an image processor returns, "
            f"not a {type(inputs).__name__}."
        )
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


def _moved(fields: dict[str, Any], device: torch.device) -> dict[str, Any]:
    tensors = {n: v.to(device).contiguous() for n, v in fields.items() if isinstance(v, Tensor)}
    return fields | tensors


@contextmanager
def _opened(model: nn.Module, precision: str, batch_size: int | str) -> Iterator[Classifier]:
    if not isinstance(model, nn.Module):
        raise DcapmError(f"model must be a torch.nn.Module, not a {type(model).__name__}.")
    size = convert(Count | Literal["auto"], batch_size, "batch_size")
    with frozen(model):
        yield Classifier(model, convert(Precision, precision, "precision"), size)


def _setting(
    net: Classifier,
    inputs: Tensor,
    method: Method,
    pool: Any,
    seed: int,
    extras: dict[str, Any],
    trace: bool = False,
) -> Setting:
    if method.needs_pool and getattr(pool, "shape", ())[1:] != inputs.shape[1:]:
        raise DcapmError(
            f"{method.name} draws its references from training inputs: pass some as "
            f"reference=, in a tensor of shape (M, {', '.join(map(str, inputs.shape[1:]))})."
        )
    device = net.device or inputs.device
    pool = torch.as_tensor(pool).detach().to(device, inputs.dtype) if method.needs_pool else None
    return Setting(seed, Normalisation.of(extras["normalisation"]), pool, trace)


def _batch(
    net: Classifier,
    inputs: Tensor,
    setting: Setting,
    target: Classes,
    reference: Tensor | float | None,
    extras: dict[str, Any],
) -> Batch:
    given = {name: value for name, value in extras.items() if name != "normalisation"}
    return make_batch(net, inputs, setting, target, reference, **given)
