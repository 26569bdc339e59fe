"""`make bench`: a DCAPM step beside the paper's procedure, and memory against the job's size.

Timing needs no trained weights, so nothing is downloaded. Every case runs in its own process, which
gives it its own peak memory.
"""

import argparse
import itertools
import statistics
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from dcapm.batch import Setting
from dcapm.classifier import Classifier
from dcapm.embeddings import OnEmbeddings
from dcapm.inputs import make_batch
from dcapm.layers import frozen, watching
from dcapm.methods import load_method
from dcapm.provenance import hardware
from scripts.plain_dcapm import plain_dcapm
from scripts.timing import (
    DEVICE,
    PHOTO,
    compared,
    isolated,
    network,
    now,
    peak_gigabytes,
    precisions,
    taking_turns,
)

MODELS = ("resnet18", "vgg16", "inception_v3", "convnext_tiny", "bert")
TEXT = (128, 768)


def made_up(model: nn.Module, count: int | None = None) -> tuple[Tensor, Tensor | None]:
    """Inputs and their attention mask: photos, or texts of 128 tokens. By default a full batch."""
    shape = TEXT if isinstance(model, OnEmbeddings) else PHOTO
    inputs = torch.randn(count or Classifier(model).rows_per_pass(shape), *shape, device=DEVICE)
    return inputs, torch.ones(inputs.shape[:2], device=DEVICE) if shape == TEXT else None


def paper_step(model: nn.Module, steps: int) -> float:
    """Seconds from one forward pass to the next: one input, three backward passes, live weights."""
    (x, mask), starts = made_up(model, 1), []
    call = model if mask is None else partial(model, attention_mask=mask)
    cells = (1, 1, 8, 8) if mask is None else x.shape
    with watching([model], before=lambda *_: starts.append(now())):
        plain_dcapm(call, x, torch.zeros_like(x), cells, max_steps=steps + 1, eps=-1e9)
    return statistics.median(b - a for a, b in itertools.pairwise(starts))


def our_step(net: Classifier, steps: int) -> float:
    """Seconds per input and step, for a full batch."""
    inputs, mask = made_up(net.network)
    with frozen(net.network):
        batch = make_batch(net, inputs, Setting(seed=0), attention_mask=mask)
        options = {"max_steps": steps, "eps": 0, "lr": 0.001}
        method = load_method("dcapm", batch.features.kind, options)
        start, passes = now(), net.passes
        method.explain(net, batch)
        return (now() - start) / (net.passes - passes)


def steps_case(name: str, repeats: int) -> tuple[dict[str, list[float]], float]:
    model = network(name)
    steps = 50 if DEVICE.type == "cuda" else 3
    sides: dict[str, Callable[[], float]] = {"paper": partial(paper_step, model, steps)}
    sides |= {p: partial(our_step, Classifier(model, p), steps) for p in precisions()}
    return taking_turns(sides, repeats), peak_gigabytes()


def memory_case(method: str, samples: int, options: dict[str, Any]) -> float:
    """Peak memory with samples streamed through, as the runner does."""
    net = Classifier(network("resnet18").requires_grad_(False))
    size = min(samples, net.rows_per_pass(PHOTO))
    batches = (
        make_batch(net, torch.randn(size, *PHOTO), Setting(seed=0)) for _ in range(samples // size)
    )
    for _ in load_method(method, "picture", options).stream(net, batches):
        pass
    return peak_gigabytes()


def main() -> None:
    available = MODELS if find_spec("transformers") else MODELS[:-1]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=available, choices=MODELS)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{hardware(DEVICE)}, torch {torch.__version__}. Median (least to most).\n")
    print("| Per input and step | Paper | fp32 | Ratio | mixed | Ratio | Peak, all sides |")
    print("| --- " * 7 + "|")
    for name in arguments.models:
        times, peak = isolated(steps_case, name, arguments.repeats)
        cells = [name, *compared(times["paper"], times)]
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
