"""Whole calls of ours beside Captum's and Quantus's, on ResNet18."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import dcapm
from scripts.timing import DEVICE, GPU, PHOTO, compared, network, precisions, taking_turns, timed

CASES = ("ig", "eg", "smoothgrad", "saliency", "gradcam", "deletion", "road")
PHOTOS, BATCHES = (16, (128, 256)) if GPU else (2, (8,))


def case(name: str) -> dict[str, list[float]]:
    """The times of our call in each precision, and of each way to make the peer's."""
    from captum import attr

    from scripts.peer_table import deletion, road

    model: Any = network("resnet18")
    x = torch.randn(1 if name == "road" else PHOTOS, *PHOTO, device=DEVICE)
    pool = torch.randn(100, *PHOTO, device=DEVICE)
    blobs = dcapm.explain(model, x, "gradcam")
    target, heat = blobs.target, blobs.attribution

    ig = partial(attr.IntegratedGradients(model).attribute, x, target=target)
    tunnel = attr.NoiseTunnel(attr.Saliency(model))
    noisy = partial(tunnel.attribute, x, "smoothgrad_sq", 25, target=target, stdevs=1.0)
    peers: dict[str, dict[str, Callable[[], Any]]] = {
        "ig": {"default": ig},
        "eg": {"default": lambda: attr.GradientShap(model).attribute(x, pool, 100, target=target)},
        "smoothgrad": {"default": noisy},
        "saliency": {
            "default": lambda: attr.Saliency(model).attribute(x.clone().requires_grad_(), target)
        },
        "gradcam": {"default": lambda: attr.LayerGradCam(model, model.layer4).attribute(x, target)},
        "deletion": {"default": partial(deletion, model, x, target, heat)},
        "road": {"default": partial(road, model, x, target, heat)},
    }
    for size in BATCHES:
        way = f"in batches of {size}"
        peers["ig"][way] = partial(ig, internal_batch_size=size)
        peers["smoothgrad"][way] = partial(noisy, nt_samples_batch_size=size // PHOTOS)
    calls = dict(peers[name])
    for precision in precisions():
        explain = partial(dcapm.explain, model, x, target=target, precision=precision)
        if name in ("deletion", "road"):
            wanted = {name: {"steps": 42} if name == "deletion" else {}}
            calls[precision] = partial(dcapm.evaluate, model, x, explain("gradcam"), wanted)
        elif name == "ig":  # as many steps as Captum takes
            calls[precision] = partial(explain, name, steps=50)
        else:
            calls[precision] = partial(explain, name, reference=pool if name == "eg" else None)
    repeats = 15 if name in ("saliency", "gradcam") else 2
    return taking_turns({side: partial(timed, call) for side, call in calls.items()}, repeats)


def print_peers() -> None:
    print("| Call | Peer | fp32 | Ratio | mixed | Ratio |\n" + "| --- " * 6 + "|")
    for name in CASES:
        times = case(name)
        for way in (side for side in times if side not in ("fp32", "mixed")):
            print(f"| {name}, {way} | {' | '.join(compared(times[way], times))} |", flush=True)
