"""A caller's model and inputs as the pipeline takes them. What is inferred is measured first."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from dcapm.batch import Batch, Normalisation, Setting
from dcapm.classifier import Classifier, Precision
from dcapm.errors import DcapmError, cause, out_of_memory
from dcapm.features import Kind
from dcapm.frames import aligned, names_of, unframed
from dcapm.inputs import Classes, kind_of, make_batch
from dcapm.methods import Method
from dcapm.methods.registry import load_method
from dcapm.network.embeddings import OnEmbeddings, reads_text
from dcapm.network.hooks import frozen, watching
from dcapm.network.vocabulary import saved_tokenizer
from dcapm.network.wrappers import ChannelsLast, unwrapped
from dcapm.objective import Output, Reader, agree, output_of
from dcapm.options import Count, convert

# A batch, or what a Hugging Face tokenizer or image processor returns.
Inputs = Tensor | Mapping[str, Any]
EXTRAS = ("attention_mask", "special_tokens_mask", "labels", "normalisation", "output")
NOT_INPUTS = ("labels", "label", "offset_mapping", "length", "overflow_to_sample_mapping")
COLOURS = (1, 3, 4)


@dataclass
class Caller:
    net: Classifier
    given: Tensor
    extras: dict[str, Any]  # `EXTRAS`, and the model's other inputs as `keywords`
    kind: Kind
    channels_last: bool

    def ours(self, values: Any, maps: bool = False) -> Any:
        """Pictures, or what broadcasts to them, with their channels first. `maps` may have none."""
        values = aligned(values, self.extras.get("columns"))
        if not self.channels_last or getattr(values, "ndim", 0) < (4 if maps else 1):
            return values
        return torch.as_tensor(values)[(None,) * (4 - values.ndim)].permute(0, 3, 1, 2)

    def theirs(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1) if self.channels_last else maps

    def batch(self, target: Classes, reference: Any, seed: int, trace: bool = False) -> Batch:
        setting = Setting(seed, Normalisation.of(self.extras["normalisation"]), None, trace)
        rest = (self.extras[name] for name in ("labels", *EXTRAS[:2], "keywords"))
        given, reference = self.ours(self.given), self.ours(reference)
        batch = make_batch(self.net, given, setting, target, reference, *rest)
        if batch.features.spatial and self.extras["normalisation"] is not None:
            _check_range(batch)
        return batch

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
        chosen = load_method(how, self.kind, options)
        if own_reference and chosen.with_reference:
            return load_method(how, self.kind, chosen.with_reference | dict(options))
        return chosen


@contextmanager
def opened(
    model: Any, inputs: Inputs, extras: dict[str, Any], precision: str, batch_size: int | str
) -> Iterator[Caller]:
    """The model is left as it was."""
    given, extras = _unpacked(*unframed(model, inputs, dict.fromkeys(EXTRAS) | extras))
    network, size = unwrapped(model), convert(Count | Literal["auto"], batch_size, "batch_size")
    output = convert(Output, extras["output"], "output") or output_of(network)
    with frozen(network):
        if given.ndim == 4 and extras["keywords"]:
            _check_unused(network, given, extras["keywords"])
        if channels_last := _is_channels_last(network, given):
            network = ChannelsLast(network).eval()
        elif _are_ids(given) and not _wants_embeddings(network):
            network = network if isinstance(network, OnEmbeddings) else OnEmbeddings(network)
        net = Classifier(network, convert(Precision, precision, "precision"), size, output=output)
        kind = kind_of(net, given, extras["attention_mask"])
        yield Caller(net, given, extras, kind, channels_last)


def tokens_of(model: nn.Module, inputs: Inputs, given: Tensor) -> list[list[str]] | None:
    if names := names_of(inputs):
        return [names] * len(given)
    if encodings := getattr(inputs, "encodings", None):
        return [text.tokens for text in encodings]
    tokenizer = saved_tokenizer(getattr(model, "name_or_path", "")) if _are_ids(given) else None
    return tokenizer and [tokenizer.convert_ids_to_tokens(ids) for ids in given.tolist()]


def _are_ids(given: Tensor) -> bool:
    return given.ndim == 2 and given.dtype in (torch.int64, torch.int32) and given.numel() > 0


def _wants_embeddings(network: nn.Module) -> bool:
    """A user's module that offers its embedding layer takes what that gives."""
    return hasattr(network, "get_input_embeddings") and not reads_text(network)


def _unpacked(inputs: Inputs, extras: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
    """The tensor in a Hugging Face batch, and `extras` with all else that it brings."""
    if isinstance(inputs, Tensor):
        return inputs, {"keywords": {}} | extras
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
    masks = {name: inputs.get(name) for name in EXTRAS[:2] if extras[name] is None}
    encodings = getattr(inputs, "encodings", None)
    if (
        encodings
        and (extras | masks)[EXTRAS[1]] is None
        and len(encodings[0]) == inputs[names[0]].shape[-1]
    ):
        masks[EXTRAS[1]] = torch.tensor([text.special_tokens_mask for text in encodings])
    keywords = {k: v for k, v in inputs.items() if k not in (*names, *EXTRAS[:2], *NOT_INPUTS)}
    return inputs[names[0]], extras | masks | {"keywords": keywords}


def _sample(network: nn.Module, given: Tensor) -> Tensor:
    like = next((weight for weight in network.parameters() if weight.is_floating_point()), given)
    return given[:1].detach().to(like, copy=True)


def _check_unused(network: nn.Module, given: Tensor, keywords: Mapping[str, Any]) -> None:
    first = _sample(network, given)
    more = {k: v[:1].to(first.device) if isinstance(v, Tensor) else v for k, v in keywords.items()}
    if not agree(Reader()(network(first, **more), 1), Reader()(network(first), 1)):
        raise DcapmError(
            f"The model's answer depends on {', '.join(keywords)}, which a picture's explanation "
            "does not pass on. Explain a module whose forward(pixel_values) adds it."
        )


def _is_channels_last(network: nn.Module, given: Tensor) -> bool:
    """By the shape, unless the model's first convolution takes the pictures as they are."""
    if (
        given.ndim != 4
        or given.shape[3] not in COLOURS
        or given.shape[1] in COLOURS
        or not len(given)
    ):
        return False
    seen: list[torch.Size] = []
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    try:
        with watching(layers, before=lambda _, args: seen.append(args[0].shape)):
            network(_sample(network, given))
    except (RuntimeError, ValueError, AssertionError) as error:
        if out_of_memory(error):
            raise
        raise DcapmError(
            f"These pictures, {tuple(given.shape)}, seem to have their channels last, and the "
            f"model does not take them ({cause(error)}). Pass inputs.permute(0, 3, 1, 2)."
        ) from error
    return not seen or seen[0][1] != given.shape[1]


def _check_range(batch: Batch) -> None:
    """Noise and resampling overshoot a little, but another normalisation does by far."""
    pictures = batch.setting.normalisation.undo(batch.inputs)
    low, high = map(float, batch.inputs.aminmax())
    squeezed = float(pictures.max() - pictures.min()) < 0.6
    if 0 <= low < 0.1 and 0.9 < high <= 1 and squeezed:
        raise DcapmError(
            "These pictures span 0 to 1, so they do not seem to have the normalisation= that is "
            "given. Apply it to them, or leave it out if the model takes them as they are."
        )
    if ((pictures - 0.5).abs() > 0.75).float().mean() > 0.01:
        raise DcapmError(
            f"With normalisation= undone, these pictures span {pictures.min():.3g} to "
            f"{pictures.max():.3g}, not 0 to 1. Give the mean and std that they were made with, "
            "for a picture in [0, 1]: values up to 255 have normalisation=([0], [1 / 255])."
        )
