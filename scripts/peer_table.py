"""Four methods by three metrics with Captum and Quantus alone: what a user would write instead."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import quantus
import timm
import torch
from captum import attr
from PIL import Image
from quantus.functions.perturb_func import noisy_linear_imputation
from torch import Tensor

FRACTIONS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9)


def road(model: Any, x: Tensor, target: Tensor, heat: Tensor) -> list[float]:
    """Quantus's ROAD class fails on colour pictures, so this loops over its imputation."""
    scores = []
    for photo, label, values in zip(x.cpu().numpy(), target, heat.cpu().numpy(), strict=True):
        order = values.flatten().argsort()
        filled = [
            noisy_linear_imputation(photo, pixels[: int(share * len(order))])
            for share in FRACTIONS
            for pixels in (order, order[::-1])
        ]
        with torch.no_grad():
            chances = model(torch.from_numpy(np.stack(filled)).to(x)).softmax(1)[:, label]
        scores.append(float((chances[::2] - chances[1::2]).mean()))
    return scores


def deletion(model: Any, x: Tensor, target: Tensor, heat: Tensor) -> Any:
    """42 steps: Quantus counts elements, and needs a divisor of H x W."""
    metric = quantus.PixelFlipping(features_in_step=3584, disable_warnings=True)
    curves = metric(model, *_arrays(x, target, heat.expand_as(x)), device=str(x.device))
    return np.mean(curves, 1)


def entropy(model: Any, x: Tensor, target: Tensor, heat: Tensor) -> Any:
    return quantus.Complexity(disable_warnings=True)(model, *_arrays(x, target, heat))


def _arrays(*tensors: Tensor) -> list[Any]:
    return [tensor.contiguous().cpu().numpy() for tensor in tensors]


def main(folder: Path) -> None:
    device, size = ("cuda", 128) if torch.cuda.is_available() else ("cpu", 8)
    model: Any = timm.create_model("hf-hub:timm/resnet18.tv_in1k", pretrained=True)
    model.eval().requires_grad_(False).to(device)
    card = model.pretrained_cfg
    resized = (Image.open(path).resize((224, 224)) for path in sorted(folder.iterdir()))
    photos = np.stack([np.asarray(photo) for photo in resized])
    inputs = torch.from_numpy((photos / 255 - card["mean"]) / card["std"]).permute(0, 3, 1, 2)
    rows = []
    for x in inputs.float().contiguous().to(device).split(size):
        target, leaf = model(x).argmax(1), x.clone().requires_grad_()
        cam = attr.LayerGradCam(model, model.layer4).attribute(leaf, target, relu_attributions=True)
        maps = {
            "ig": attr.IntegratedGradients(model).attribute(
                x, target=target, internal_batch_size=size
            ),
            "smoothgrad": attr.NoiseTunnel(attr.Saliency(model)).attribute(
                leaf, "smoothgrad_sq", 25, size // len(x), target=target, stdevs=0.7
            ),
            "saliency": attr.Saliency(model).attribute(leaf, target),
            "gradcam": attr.LayerAttribution.interpolate(cam, (224, 224), "bilinear"),
        }
        for method, found in maps.items():
            heat = found.detach().sum(1, keepdim=True)
            scores = {f.__name__: f(model, x, target, heat) for f in (deletion, road, entropy)}
            rows.append(pd.DataFrame(scores).assign(method=method))
    print(pd.concat(rows).groupby("method").mean())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
