"""`make bench`: a DCAPM step beside the paper's procedure, and memory against the job's size.

Timing needs no trained weights, so nothing is downloaded. Every case runs in its own process, which
gives it its own peak memory.
"""

import argparse
import itertools
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import timm
import torch
import torchvision
from torch import nn

import dcapm
from dcapm.allocator import keep_freed_memory
from dcapm.batch import Setting
from dcapm.classifier import Classifier, Precision, require_bfloat16
from dcapm.inputs import make_batch
from dcapm.layers import frozen, watching
from dcapm.methods import load_method
from dcapm.provenance import hardware
from scripts.plain_dcapm import plain_dcapm

MODELS = ("resnet18", "vgg16", "inception_v3", "convnext_tiny")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
PHOTO = (3, 224, 224)


def network(name: str) -> nn.Module:
    torch.manual_seed(0)
    model = torchvision.models.vgg16() if name == "vgg16" else timm.create_model(name)
    with torch.no_grad():
        for norm in (layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)):
            nn.init.ones_(norm.weight)  # timm starts some at zero, which would mute whole blocks
            norm.momentum = 1.0
        model.train()(torch.randn(4, *PHOTO))  # statistics that keep activations of order one
    return model.eval().to(DEVICE)


def now() -> float:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def peak_gigabytes() -> float:
    if DEVICE.type == "cuda":
        return torch.cuda.max_memory_allocated() / 1e9
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def paper_step(model: nn.Module, steps: int) -> float:
    """Seconds from one forward pass to the next: one image, three backward passes, live weights."""
    photo, starts = torch.randn(1, *PHOTO, device=DEVICE), []
    with watching([model], before=lambda *_: starts.append(now())):
        plain_dcapm(
            model, photo, torch.zeros_like(photo), (1, 1, 8, 8), max_steps=steps + 1, eps=-1e9
        )
    return statistics.median(b - a for a, b in itertools.pairwise(starts))


def our_step(net: Classifier, steps: int) -> float:
    """Seconds per photo and step, for a full batch."""
    photos = torch.randn(net.rows_per_pass(PHOTO), *PHOTO, device=DEVICE)
    method = load_method("dcapm", "picture", {"max_steps": steps, "eps": 0, "lr": 0.001})
    with frozen(net.network):
        batch, _ = make_batch(net, photos, Setting(seed=0))
        start, passes = now(), net.passes
        method.explain(net, batch)
        return (now() - start) / (net.passes - passes)


def steps_case(name: str, repeats: int) -> tuple[dict[str, list[float]], float]:
    model = network(name)
    precisions: list[Precision] = ["fp32"]
    try:
        require_bfloat16(DEVICE)
        precisions.append("mixed")
    except dcapm.DcapmError:
        pass
    nets = {precision: Classifier(model, precision) for precision in precisions}
    steps = 50 if DEVICE.type == "cuda" else 3
    times: dict[str, list[float]] = {side: [] for side in ("paper", *nets)}
    for _ in range(repeats + 1):  # the sides take turns, and the first round only warms up
        times["paper"].append(paper_step(model, steps))
        for precision, net in nets.items():
            times[precision].append(our_step(net, steps))
    return {side: values[1:] for side, values in times.items()}, peak_gigabytes()


def memory_case(method: str, samples: int, options: dict[str, Any]) -> float:
    """Peak memory with samples streamed through, as the runner does."""
    net = Classifier(network("resnet18").requires_grad_(False))
    size = min(samples, net.rows_per_pass(PHOTO))
    batches = (
        make_batch(net, torch.randn(size, *PHOTO), Setting(seed=0))[0]
        for _ in range(samples // size)
    )
    for _ in load_method(method, "picture", options).stream(net, batches):
        pass
    return peak_gigabytes()


def isolated(case: Callable[..., Any], *arguments: Any) -> Any:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, initializer=keep_freed_memory) as pool:
        return pool.submit(case, *arguments).result()


def spread(values: list[float], unit: str) -> str:
    return f"{statistics.median(values):.1f}{unit} ({min(values):.1f} to {max(values):.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{hardware(DEVICE)}, torch {torch.__version__}. Median (least to most).\n")
    print("| Per photo and step | Paper | fp32 | Ratio | mixed | Ratio | Peak, all sides |")
    print("| --- " * 7 + "|")
    for name in arguments.models:
        times, peak = isolated(steps_case, name, arguments.repeats)
        cells = [name, spread([1e3 * t for t in times["paper"]], " ms")]
        for precision in ("fp32", "mixed"):
            if ours := times.get(precision):
                ratios = [paper / own for paper, own in zip(times["paper"], ours, strict=True)]
                cells += [spread([1e3 * t for t in ours], " ms"), spread(ratios, "x")]
            else:
                cells += ["not measured"] * 2
        print(f"| {' | '.join(cells)} | {peak:.2f} GB |", flush=True)

    print("\n| ResNet18 | Peak memory |\n| --- | --- |")
    batch = Classifier(nn.Linear(1, 2).to(DEVICE)).rows_per_pass(PHOTO)
    for samples in (3 * batch, 30 * batch):
        peak = isolated(memory_case, "dcapm", samples, {"max_steps": 3})
        print(f"| DCAPM, {samples} samples | {peak:.2f} GB |", flush=True)
    for steps in (50, 500):
        print(f"| IG, {steps} steps | {isolated(memory_case, 'ig', 1, {'steps': steps}):.2f} GB |")


if __name__ == "__main__":
    main()
