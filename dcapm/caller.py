"""A caller's model and inputs as the pipeline takes them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from dcapm.batch import Batch, Normalisation, Setting
from dcapm.classifier import Classifier, Precision
from dcapm.confirm import check_range, check_separate, first_pass, is_channels_last, settled_kind
from dcapm.errors import DcapmError
from dcapm.features import Kind, Pixels, Signal
from dcapm.frames import aligned, names_of, unframed
from dcapm.inputs import Classes, Further, make_batch
from dcapm.methods import Method
from dcapm.methods.registry import load_method, require_fitting
from dcapm.names import numbered
from dcapm.network.embeddings import OnEmbeddings, looks_up, parameters, reads_text
from dcapm.network.hooks import frozen
from dcapm.network.vocabulary import saved_tokenizer
from dcapm.network.wrappers import ChannelsLast, OneChannel, unwrapped
from dcapm.objective import Function, Output, contrasted, output_of
from dcapm.options import Count, convert

# A batch, or what a Hugging Face tokenizer or image processor returns.
Inputs = Tensor | np.ndarray | Mapping[str, Any]
EXTRAS = (
    "attention_mask",
    "special_tokens_mask",
    "labels",
    "normalisation",
    "output",
    "against",
    "model_kwargs",
    "kind",
)
NOT_INPUTS = ("labels", "label")
ASIDES = ("offset_mapping", "length", "overflow_to_sample_mapping")  # unless `forward` names them
Target = Classes | str | Sequence[str] | Function


@dataclass
class Caller:
    model: nn.Module
    net: Classifier
    given: Tensor
    extras: dict[str, Any]  # `EXTRAS`, a batch's other entries as `keywords`, and any `function`
    kind: Kind
    channels_last: bool

    def ours(self, values: Any, maps: bool = False) -> Any:
        """Pictures, or what broadcasts to them, with their channels first. `maps` may have none."""
        values = aligned(values, self.extras.get("columns"))
        if isinstance(self.net.network, OneChannel) and getattr(values, "ndim", 0) == 2:
            return torch.as_tensor(values)[:, None]
        if not self.channels_last or getattr(values, "ndim", 0) < (4 if maps else 1):
            return values
        return torch.as_tensor(values)[(None,) * (4 - values.ndim)].permute(0, 3, 1, 2)

    def theirs(self, maps: Tensor) -> Tensor:
        if isinstance(self.net.network, OneChannel):
            return maps[:, 0]
        return maps.permute(0, 2, 3, 1) if self.channels_last else maps

    def batch(self, target: Target, reference: Any, seed: int, trace: bool = False) -> Batch:
        net, extras = self.net, self.extras
        setting = Setting(seed, Normalisation.of(extras["normalisation"]), None, trace)
        named = (0 if callable(target) else target, extras["labels"], extras["against"])
        wanted, labels, against = (numbered(each, self.model) for each in named)
        further = _further(extras, len(self.given))._replace(against=against)
        given, reference = self.ours(self.given), self.ours(reference)
        batch = make_batch(net, given, setting, wanted, reference, labels, further, self.kind)
        if extras["normalisation"] is not None:
            check_range(batch)
        if net.function or extras["model_kwargs"]:
            check_separate(net, batch)
        return batch if against is None else _contrasted(net, batch, target is None)

    def suited(self, batch: Batch, method: Method, pool: Any) -> Batch:
        """With the training inputs that a method needs, if it can work on these inputs."""
        pictures = method.needs_unit_range and batch.setting.normalisation.undo(batch.inputs)
        if isinstance(pictures, Tensor) and (pictures - 0.5).abs().max() > 0.501:
            raise DcapmError(
                f"{method.name} works on pictures in [0, 1], and these are not. Say how they were "
                "normalised: normalisation=(mean, std)."
            )
        if not method.needs_pool:
            return batch
        pool = aligned(pool, self.extras.get("columns"))
        if getattr(pool, "shape", ())[1:] != (shape := self.given.shape[1:]):
            raise DcapmError(
                f"{method.name} draws its references from training inputs: pass some as "
                f"reference=, in a tensor of shape (M, {', '.join(map(str, shape))})."
            )
        pool = self.ours(torch.as_tensor(pool)).detach().to(batch.inputs)
        return batch.replace(setting=replace(batch.setting, pool=pool, cache=WeakKeyDictionary()))

    def method(self, how: Any, options: Mapping[str, Any], own_reference: bool) -> Method:
        require_fitting(chosen := load_method(how, self.kind, options), self.kind)
        if own_reference and chosen.with_reference:
            return load_method(how, self.kind, chosen.with_reference | dict(options))
        return chosen


@contextmanager
def opened(
    model: Any,
    inputs: Inputs,
    target: Target,
    extras: dict[str, Any],
    precision: str,
    batch_size: int | str,
) -> Iterator[Caller]:
    """The model is left as it was."""
    given, extras = _unpacked(*unframed(model, inputs, dict.fromkeys(EXTRAS) | extras))
    network, size = unwrapped(model), convert(Count | Literal["auto"], batch_size, "batch_size")
    unread = {*ASIDES} - {*parameters(network)}
    extras["keywords"] = {k: v for k, v in extras["keywords"].items() if k not in unread}
    output = convert(Output, extras["output"], "output") or output_of(network)
    told = convert(Kind | None, extras["kind"], "kind")
    if function := target if callable(target) else extras.get("function"):
        if extras["against"] is not None:
            raise DcapmError("against= is for classes. Subtract in the target function itself.")
        extras["function"], output = function, extras["output"] or "value"
    output = output if extras["against"] is None else contrasted(output)
    inner, own = network, convert(dict[str, Any] | None, extras["model_kwargs"], "model_kwargs")
    if own and "attention_mask" in own and (_are_ids(given) or reads_text(network)):
        extras["model_kwargs"] = own = dict(own)
        extras["attention_mask"] = _tensor(own.pop("attention_mask"))
    further = _further(extras, len(given) if given.ndim else 0)
    with frozen(network):
        first = partial(first_pass, network, given, further)
        if channels_last := told in (None, Pixels.kind) and is_channels_last(given, first):
            network = ChannelsLast(network).eval()
        elif told == Signal.kind and given.ndim == 2:
            network = OneChannel(network).eval()
        elif _are_ids(given) and not _wants_embeddings(network, given, further):
            network = network if isinstance(network, OnEmbeddings) else OnEmbeddings(network)
        net = Classifier(
            network, convert(Precision, precision, "precision"), size, True, output, function
        )
        caller = Caller(inner, net, given, extras, Pixels.kind, channels_last)
        caller.kind = settled_kind(net, caller.ours(given), extras, told, first)
        yield caller


def tokens_of(model: nn.Module, inputs: Inputs, given: Tensor) -> list[list[str]] | None:
    if names := names_of(inputs):
        return [names] * len(given)
    if encodings := getattr(inputs, "encodings", None):
        return [text.tokens for text in encodings]
    tokenizer = saved_tokenizer(model) if _are_ids(given) else None
    return tokenizer and [tokenizer.convert_ids_to_tokens(ids) for ids in given.tolist()]


def _are_ids(given: Tensor) -> bool:
    return given.ndim == 2 and given.dtype in (torch.int64, torch.int32) and given.numel() > 0


def _wants_embeddings(network: nn.Module, ids: Tensor, further: Further) -> bool:
    """A user's module that offers its embedding layer but does not call it takes its output."""
    offers = hasattr(network, "get_input_embeddings") and not reads_text(network)
    return offers and not looks_up(network, ids[:1], further.of_first())


def _unpacked(inputs: Inputs, extras: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
    """The tensor in a Hugging Face batch, and `extras` with all else that it brings."""
    extras = extras | {name: _tensor(extras[name]) for name in EXTRAS[:2]}
    if isinstance(inputs, Tensor | np.ndarray):
        return _tensor(inputs), {"keywords": {}} | extras
    if not isinstance(inputs, Mapping):
        raise DcapmError(
            "inputs must be a torch.Tensor, a NumPy array, a DataFrame, or what a tokenizer or an "
            f"image processor returns, not a {type(inputs).__name__}."
        )
    encodings = getattr(inputs, "encodings", None)
    inputs = {name: _tensor(value) for name, value in inputs.items()}
    names = [name for name in ("input_ids", "pixel_values", "input_values") if name in inputs]
    if len(names) != 1 or not isinstance(inputs[names[0]], Tensor):
        raise DcapmError(
            "inputs must hold one of input_ids, pixel_values and input_values, as a tensor: "
            "call the tokenizer or the processor with return_tensors='pt'."
        )
    if "input_values" in names:  # a sound, whose mask is just one more input
        keywords = {k: v for k, v in inputs.items() if k not in (*names, *NOT_INPUTS)}
        return inputs[names[0]], extras | {"keywords": keywords, "kind": Signal.kind}
    masks = {name: inputs.get(name) for name in EXTRAS[:2] if extras[name] is None}
    if (
        encodings
        and (extras | masks)[EXTRAS[1]] is None
        and len(encodings[0]) == inputs[names[0]].shape[-1]
    ):
        masks[EXTRAS[1]] = torch.tensor([text.special_tokens_mask for text in encodings])
    keywords = {k: v for k, v in inputs.items() if k not in (*names, *EXTRAS[:2], *NOT_INPUTS)}
    return inputs[names[0]], extras | masks | {"keywords": keywords}


def _tensor(value: Any) -> Any:
    value = value.to_numpy() if hasattr(value, "to_numpy") else value
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.kind not in "biuf":
        raise DcapmError(f"An array must hold numbers, not {value.dtype}.")
    return torch.from_numpy(np.array(value, value.dtype.newbyteorder("="), order="C"))


def _further(extras: dict[str, Any], count: int) -> Further:
    """A tensor with a row for each input follows its sample, as does such a list in a batch."""
    own = dict(extras["model_kwargs"] or {})
    values = {name: _tensor(value) for name, value in (extras["keywords"] | own).items()}

    def follows(name: str, value: Any) -> bool:
        if isinstance(value, Tensor):
            return value.shape[:1] == (count,)
        return isinstance(value, list) and len(value) == count and name not in own

    keywords = {name: value for name, value in values.items() if follows(name, value)}
    fixed = {name: value for name, value in values.items() if name not in keywords}
    return Further(extras["attention_mask"], extras["special_tokens_mask"], keywords, fixed)


def _contrasted(net: Classifier, batch: Batch, predicted: bool) -> Batch:
    """By default the target is the likeliest of the other classes."""
    assert batch.context is not None and batch.context.against is not None
    against = batch.context.against.to(batch.target.device)
    if predicted and (batch.target == against).any():
        logits = net.logits(batch.inputs, batch.context)
        batch = batch.replace(target=logits.scatter(1, against[:, None], -torch.inf).argmax(1))
    if (batch.target == against).any():
        raise DcapmError("against and target name the same class.")
    return batch
