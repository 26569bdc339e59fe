"""`make bench-peers`: whole calls of ours beside Captum's and Quantus's, on ResNet18."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import quantus
import torch
from captum import attr
from quantus.functions.perturb_func import noisy_linear_imputation

import dcapm
from dcapm.options import read_conf
from dcapm.provenance import hardware
from scripts.timing import DEVICE, PHOTO, compared, isolated, network, now, precisions, taking_turns

CASES = ("ig", "eg", "smoothgrad", "saliency", "gradcam", "deletion", "road")


def timed(call: Callable[[], Any]) -> float:
    start = now()
    call()
    return now() - start


def case(name: str) -> dict[str, list[float]]:
    """The times of our call in each precision, and of each way to make the peer's."""
    model: Any = network("resnet18")
    x = torch.randn(1 if name == "road" else 2, *PHOTO, device=DEVICE)
    pool = torch.randn(100, *PHOTO, device=DEVICE)
    blobs = dcapm.explain(model, x, "gradcam")
    target, heat = blobs.target, blobs.attribution.cpu().numpy()

    def road() -> None:
        """Quantus's ROAD class fails on colour pictures, so this loops over its imputation."""
        order, photo = heat.flatten().argsort(), x[0].cpu().numpy()
        filled = [
            noisy_linear_imputation(photo, pixels[: int(share * len(order))])
            for share in read_conf("metric/road")["road"]["fractions"]["default"]
            for pixels in (order, order[::-1])
        ]
        with torch.no_grad():
            model(torch.from_numpy(np.stack(filled)).to(x))

    def deletion() -> None:
        """42 steps on both sides: Quantus counts elements, and needs a divisor of H x W."""
        metric = quantus.PixelFlipping(features_in_step=3584, disable_warnings=True)
        arrays = x.cpu().numpy(), target.cpu().numpy(), heat.repeat(3, 1)
        metric(model, *arrays, device=str(DEVICE))

    ig = partial(attr.IntegratedGradients(model).attribute, x, target=target)
    tunnel = attr.NoiseTunnel(attr.Saliency(model))
    noisy = partial(tunnel.attribute, x, "smoothgrad_sq", 25, target=target, stdevs=1.0)
    peers: dict[str, dict[str, Callable[[], Any]]] = {
        "ig": {"default": ig, "in batches of 8": partial(ig, internal_batch_size=8)},
        "eg": {"default": lambda: attr.GradientShap(model).attribute(x, pool, 100, target=target)},
        "smoothgrad": {
            "default": noisy,
            "in batches of 8": partial(noisy, nt_samples_batch_size=4),
        },
        "saliency": {
            "default": lambda: attr.Saliency(model).attribute(x.clone().requires_grad_(), target)
        },
        "gradcam": {"default": lambda: attr.LayerGradCam(model, model.layer4).attribute(x, target)},
        "deletion": {"default": deletion},
        "road": {"default": road},
    }
    calls = dict(peers[name])
    for precision in precisions():
        explain = partial(dcapm.explain, model, x, target=target, precision=precision)
        if name in ("deletion", "road"):
            wanted = {name: {"steps": 42} if name == "deletion" else {}}
            calls[precision] = partial(dcapm.evaluate, model, x, explain("gradcam"), wanted)
        else:
            calls[precision] = partial(explain, name, reference=pool if name == "eg" else None)
    repeats = 15 if name in ("saliency", "gradcam") else 2
    return taking_turns({side: partial(timed, call) for side, call in calls.items()}, repeats)


def main() -> None:
    print(f"{hardware(DEVICE)}, torch {torch.__version__}. Median (least to most).\n")
    print("| Call | Peer | fp32 | Ratio | mixed | Ratio |\n" + "| --- " * 6 + "|")
    for name in CASES:
        times = isolated(case, name)
        for way in (side for side in times if side not in ("fp32", "mixed")):
            print(f"| {name}, {way} | {' | '.join(compared(times[way], times))} |", flush=True)


if __name__ == "__main__":
    main()
