"""`explain` and `evaluate`: the methods and metrics on any module, with no Hydra."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from dcapm.batch import Batch, Maps, maps
from dcapm.caller import EXTRAS, Caller, Inputs, Target, opened, tokens_of
from dcapm.classifier import Precision
from dcapm.errors import DcapmError
from dcapm.features import Kind
from dcapm.inputs import Classes, with_filler
from dcapm.methods import Method
from dcapm.methods.registry import load_method
from dcapm.metrics import Metric
from dcapm.metrics.registry import PLANTED, Wanted, load_metrics
from dcapm.names import classes_of
from dcapm.network.devices import workplace
from dcapm.objective import Output, agree, score_for
from dcapm.options import Seed, convert
from dcapm.pipeline import assess
from dcapm.regions import with_region
from dcapm.result import Result
from dcapm.scores import Row, score_columns
from dcapm.sources import open_parameters

if TYPE_CHECKING:
    import pandas as pd

MeanAndStd = tuple[Sequence[float], Sequence[float]]


def explain(
    model: nn.Module,
    inputs: Inputs,
    method: str | Callable[..., Any] = "dcapm",
    target: Target = None,
    reference: Tensor | float | None = None,
    *,
    attention_mask: Tensor | None = None,
    special_tokens_mask: Tensor | None = None,
    labels: Classes = None,
    normalisation: MeanAndStd | None = None,
    output: Output = None,
    against: Classes | str | Sequence[str] = None,
    model_kwargs: Mapping[str, Any] | None = None,
    kind: Kind | None = None,
    seed: int = 42,
    precision: Precision = "fp32",
    batch_size: int | Literal["auto"] = "auto",
    trace: bool = False,
    **options: Any,
) -> Result:
    """Attribute the logit of `target` (by default the predicted class) to a batch of inputs.

    `target` is a class's number or name, or a function from the model's outputs to one number per
    input. With `against`, that class's logit is subtracted. `model_kwargs` go to the model.
    `method` is a name, or a function `(model, inputs, target, **options)` that returns maps.
    `reference` is by default zero, and for a text a neutral token. For `eg`, `rfa` and `lpi` it is
    the training inputs to draw from. `options` are the keys of `conf/method/<method>.yaml`. The
    model and the inputs are left as they were.
    """
    given = _extras(
        attention_mask,
        special_tokens_mask,
        labels,
        normalisation,
        output,
        against,
        model_kwargs,
        kind,
    )
    seed = convert(Seed, seed, "seed")
    passed = given | {"trace": trace or None, "batch_size": batch_size != "auto" or None}
    if clash := {k for k, v in passed.items() if v is not None} & open_parameters(method):
        raise DcapmError(
            f"{min(clash)} is an argument of explain, and also of your function. Give the "
            "function its own with functools.partial."
        )
    with opened(model, inputs, target, given, precision, batch_size) as caller:
        net, chosen = caller.net, caller.method(method, options, reference is not None)
        if chosen.one_pass:
            net.expect_passes(len(caller.given))
        batch = caller.batch(target, None if chosen.needs_pool else reference, seed, trace)
        found = chosen.explain(net, caller.suited(batch, chosen, reference))
    if found.failed.any():
        raise DcapmError(
            "The model's logit or the map is NaN or infinite for the inputs at "
            f"{found.failed.nonzero()[:, 0].tolist()}."
        )
    outcome = {"target": batch.target, "status": found.status}
    if batch.context is not None and batch.context.against is not None:
        caller.extras["against"] = batch.context.against.cpu()
    outcome["attribution"] = caller.theirs(found.attribution)
    return Result(
        **_moved(vars(found) | outcome, caller.given.device),
        method=method,
        options={k: v for k, v in chosen.all_options.items() if v is not method},
        seed=seed,
        precision=precision,
        reference=reference,
        extras=caller.extras,
        kind=batch.features.kind,
        channels_last=caller.channels_last,
        inputs=caller.given.detach().clone(),
        tokens=tokens_of(caller.model, inputs, caller.given),
        classes=["the target function"] if net.function else classes_of(caller.model),
    )


def evaluate(
    model: nn.Module,
    inputs: Inputs,
    result: Result | Tensor,
    metrics: Wanted = "paper",
    *,
    target: Target = None,
    reference: Tensor | float | None = None,
    attention_mask: Tensor | None = None,
    special_tokens_mask: Tensor | None = None,
    labels: Classes = None,
    normalisation: MeanAndStd | None = None,
    output: Output = None,
    against: Classes | str | Sequence[str] = None,
    model_kwargs: Mapping[str, Any] | None = None,
    kind: Kind | None = None,
    filler: Tensor | None = None,
    redrawn: Tensor | None = None,
    region: Tensor | None = None,
    seed: int | None = None,
    batch_size: int | Literal["auto"] = "auto",
) -> "pd.DataFrame":
    """Score maps: one row per input, one column per metric and its companions.

    `result` is what `explain` returned, or a tensor of maps for `target` from any tool. `metrics`
    are names and functions, or a mapping from those to options. An undefined score is NaN, and the
    column `missing` says why. What was passed to `explain` need not be passed again. `filler` is
    true on features known to be dummies, and `redrawn` is `inputs` with others there. `region` is
    1 on the known evidence for the explained class, and -1 on any against it.
    """
    import pandas as pd

    given = _extras(
        attention_mask,
        special_tokens_mask,
        labels,
        normalisation,
        output,
        against,
        model_kwargs,
        kind,
    )
    ours = result if isinstance(result, Result) else None
    if ours:
        given = ours.extras | {name: value for name, value in given.items() if value is not None}
        target, seed = (
            ours.target if target is None else target,
            ours.seed if seed is None else seed,
        )
        if reference is None and not load_method(ours.method, ours.kind, ours.options).needs_pool:
            reference = ours.reference
    with opened(
        model, inputs, target, given, ours.precision if ours else "fp32", batch_size
    ) as caller:
        if ours:
            _require_same_inputs(caller.given, ours.inputs)
            if isinstance(inputs, Mapping) and attention_mask is None:
                _require_same_mask(inputs.get("attention_mask"), ours.extras["attention_mask"])
        shared = shared_by(caller, metrics, target, reference, seed, filler, redrawn, region)
        rows = shared.rows(result)
    columns = [{"status": row["status"]} | score_columns(row["scores"]) for row in rows]
    return pd.DataFrame([{k: v for k, v in row.items() if k != "reasons"} for row in columns])


class Shared(NamedTuple):
    """What all maps of the same inputs are scored with."""

    caller: Caller
    batch: Batch
    metrics: list[Metric]
    reference: Any  # as given

    def rows(self, given: Method | Result | Tensor, reference: Any = None) -> list[Row]:
        """Of a method with its own `reference` if it has one, of a result, or of bare maps."""
        caller, batch, net, found = self.caller, self.batch, self.caller.net, None
        if isinstance(given, Method):
            method, reference = given, self.reference if reference is None else reference
        elif isinstance(given, Result):
            _require_same_inputs(caller.given, given.inputs)
            method, reference = (
                load_method(given.method, given.kind, given.options),
                given.reference,
            )
            found = _confirmed(caller, batch, method, given)
        else:
            method, reference = Method("maps"), self.reference
            found = maps(batch.fitted(caller.ours(given, True), "The maps"), net.score(batch), 0)
        if reference is not self.reference and not method.needs_pool:
            origin = caller.batch(batch.target, reference, batch.setting.seed).reference
            batch = batch.replace(origin=origin)
        return assess(net, method, self.metrics, caller.suited(batch, method, reference), found)


def shared_by(
    caller: Caller, metrics: Wanted, target: Target, reference: Any, seed: Any, *planted: Any
) -> Shared:
    """`planted` are the filler, the redrawn inputs and the region."""
    batch = caller.batch(target, reference, convert(Seed, 42 if seed is None else seed, "seed"))
    filler, redrawn, region = (caller.ours(each, maps=True) for each in planted)
    batch = with_region(with_filler(batch, filler, redrawn), region)
    known = [name for name in PLANTED if getattr(batch, name) is not None]
    return Shared(caller, batch, load_metrics(metrics, caller.kind, known=known), reference)


def _require_same_inputs(given: Tensor, explained: Tensor) -> None:
    if len(given) != len(explained):
        raise DcapmError(f"There are {len(given)} inputs but {len(explained)} maps.")
    given, explained = (each.detach().cpu().double() for each in (given, explained))
    if given.shape != explained.shape or not torch.allclose(given, explained, 1e-5, 1e-7):
        raise DcapmError(
            "These are not the inputs that were explained, or not in their order: pass "
            "result.inputs. To score the maps on other inputs, pass result.attribution."
        )


def _require_same_mask(given: Any, explained: Tensor | None) -> None:
    if given is not None and explained is not None and given.tolist() != explained.tolist():
        raise DcapmError("The batch has another attention_mask than the one that was explained.")


def _confirmed(caller: Caller, batch: Batch, method: Method, result: Result) -> Maps:
    """A result's maps, if this model gives the scores that they explain."""
    net, device = caller.net, batch.inputs.device
    if not torch.equal(batch.target, result.target.to(device)):
        raise DcapmError("The result explains other classes than these. Pass its target=.")
    if result.seed != batch.setting.seed:
        raise DcapmError(f"The result has another seed. Pass its seed={result.seed}.")
    logits = net.logits(batch.inputs, batch.context)
    score = score_for(net.output, method.centres)(logits, batch.target)
    # Beside all logits, whose size says what rounding is.
    both = (torch.cat([logits.flatten(), each.to(logits)]) for each in (score, result.score_start))
    if not agree(next(both), next(both), net.coarse or result.precision == "mixed"):
        raise DcapmError(
            "This model, with these masks and this output=, does not give the scores that the "
            "result explains. To score the maps on another model, pass result.attribution."
        )
    fields = {name: getattr(result, name) for name in Maps.__dataclass_fields__}
    return Maps(**_moved(fields | {"attribution": caller.ours(result.attribution)}, device))


def _extras(*values: Any) -> dict[str, Any]:
    return dict(zip(EXTRAS, values, strict=True))


def _moved(fields: dict[str, Any], device: torch.device) -> dict[str, Any]:
    device = workplace(device)
    tensors = {n: v.to(device).contiguous() for n, v in fields.items() if isinstance(v, Tensor)}
    return fields | tensors
