"""Grad-CAM: a late feature map's channels, weighted by their mean gradients."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier
from dcapm.errors import DcapmError, suggestion
from dcapm.network.hooks import last_transformer_block, watching
from dcapm.objective import pick

REVISION = 1
KINDS = ("picture",)
ONE_PASS = True


def attribute(net: Classifier, batch: Batch, *, layer: str | None) -> Maps:
    named = dict(net.network.named_modules())
    if layer is not None and layer not in named:
        raise DcapmError(f"method.layer: the model has no {layer!r}.{suggestion(layer, named)}")
    block = None if layer else last_transformer_block(net.network)
    seen: list[Tensor] = []  # feature maps, in the order in which they were made
    pooled: list[Tensor] = []
    tokens: list[Tensor] = []  # what entered a transformer's last block

    def keep(module: nn.Module, args: Any, output: Any) -> Tensor | None:
        if not isinstance(output, Tensor):
            return None
        if layer:
            seen.append(output)
            return output.clone()  # the next layer may work in place
        if "Pool" in type(module).__name__:
            pooled.append(output)
        elif output.ndim == 4 and output[0, 0].numel() > 1 and all(output is not p for p in pooled):
            seen.append(output)
        return None

    def enter(module: nn.Module, args: Any) -> Any:
        tokens[:] = args[:1]
        return args[0].clone(), *args[1:]

    @contextmanager
    def watch() -> Iterator[None]:
        seen.clear()
        pooled.clear()
        with (
            watching([block] if block else [], before=enter),
            watching([named[layer]] if layer else named.values(), after=keep),
        ):
            yield

    def work(rows: slice, leaf: Tensor, logits: Tensor) -> tuple[Tensor, ...]:
        score = pick(logits, batch.target[rows])
        # The last one that the logit depends on, and that has not folded patches into its batch.
        for features in reversed(seen + tokens):
            if features.requires_grad and len(features) == len(leaf):
                (gradient,) = torch.autograd.grad(
                    score.sum(), features, None, True, allow_unused=True
                )
                if gradient is not None:
                    is_tokens = any(features is each for each in tokens)
                    return score, _cam(features.detach(), gradient, leaf, is_tokens)
        raise DcapmError(
            "gradcam found no feature map that the logit depends on. Name one with its option "
            "`layer`, or use a method that needs none, such as dcapm or ig."
        )

    score, picture = net.differentiate(batch.inputs, None, work, watch)
    return maps(picture, score)


def _cam(features: Tensor, gradient: Tensor, like: Tensor, tokens: bool) -> Tensor:
    size = like.shape[2:]
    features, gradient = (_grid(part.to(like.dtype), size, tokens) for part in (features, gradient))
    heat = (gradient.mean((2, 3), keepdim=True) * features).sum(1, keepdim=True).relu()
    peak = heat.amax((2, 3), keepdim=True)
    return functional.interpolate(heat / peak.where(peak > 0, 1), size, mode="bilinear")


def _grid(values: Tensor, size: torch.Size, tokens: bool) -> Tensor:
    """Feature maps as (N, C, h, w). Class and register tokens come first, and are dropped."""
    if values.ndim == 3:
        height = math.isqrt(values.shape[1] * size[0] // size[1])
        width = round(height * size[1] / size[0])
        return values[:, -height * width :].transpose(1, 2).unflatten(2, (height, width))
    if values.ndim != 4:
        raise DcapmError(f"gradcam needs a layer with positions, not shape {tuple(values.shape)}.")
    channels_last = tokens and values.shape[3] > values.shape[1]  # as in Swin
    return values.permute(0, 3, 1, 2) if channels_last else values
