"""`make bench`: DCAPM beside the paper's procedure, and the rest beside other libraries.

Every case runs in its own process, which gives it its own peak memory. The parts `whole` and
`table` download ResNet18; the others need no trained weights.
"""

import argparse
import itertools
import statistics
from collections import Counter
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode
from torchvision.transforms import RandomResizedCrop

import dcapm
from dcapm.batch import Setting
from dcapm.classifier import Classifier, Precision
from dcapm.data import demo
from dcapm.inputs import Further, make_batch
from dcapm.methods.registry import load_method
from dcapm.models.registry import model_builder
from dcapm.network.devices import hardware
from dcapm.network.embeddings import OnEmbeddings
from dcapm.network.hooks import frozen, watching
from dcapm.options import read_conf
from scripts.bench_peers import CASES, print_peers
from scripts.bench_table import print_table
from scripts.bench_wide import print_wide
from scripts.plain_dcapm import plain_dcapm
from scripts.timing import (
    DEVICE,
    GPU,
    PHOTO,
    RATIOS,
    compared,
    first_and_later,
    isolated,
    network,
    now,
    peak_gigabytes,
    precisions,
    print_head,
    print_row,
    product_rate,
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
        batch = make_batch(net, inputs, Setting(seed=0), further=Further(mask))
        options = {"max_steps": steps, "eps": 0, "lr": 0.001}
        method = load_method("dcapm", batch.features.kind, options)
        start, passes = now(), net.passes
        method.explain(net, batch)
        return (now() - start) / (net.passes - passes)


def operations(model: nn.Module) -> int:
    """The arithmetic in one input's matrix products and convolutions, forward and back."""
    x, mask = made_up(model, 1)
    with frozen(model), torch.enable_grad(), FlopCounterMode(display=False) as counter:
        call = model if mask is None else partial(model, attention_mask=mask)
        call(x.requires_grad_())[0, 0].backward()
    return counter.get_total_flops()


def steps_case(name: str, repeats: int) -> tuple[dict[str, list[float]], int, float]:
    model = network(name)
    steps = 12 if GPU else 3
    sides: dict[str, Callable[[], float]] = {"paper": partial(paper_step, model, steps)}
    sides |= {p: partial(our_step, Classifier(model, p), steps) for p in precisions()}
    return taking_turns(sides, repeats), operations(model), peak_gigabytes()


def call_case(name: str, repeats: int) -> dict[str, list[float]]:
    """Seconds per input and step in whole `explain` calls on a full batch."""
    model = network(name)
    inputs, mask = made_up(model)

    def ours(precision: Precision) -> float:
        options: dict[str, Any] = {"max_steps": 60 if GPU else 10, "eps": 0, "lr": 0.001}
        start = now()
        found = dcapm.explain(model, inputs, attention_mask=mask, precision=precision, **options)
        return (now() - start) / int((found.steps + 1).sum())

    sides: dict[str, Callable[[], float]] = {"paper": partial(paper_step, model, 12 if GPU else 3)}
    return taking_turns(sides | {p: partial(ours, p) for p in precisions()}, repeats, 0)


def whole_runs_case(photos: int, repeats: int) -> dict[str, list[float]]:
    """Seconds per step taken, in whole calls with real stops. This needs trained weights."""
    model = model_builder(read_conf("model/resnet18"), "picture")(None)
    trained = model.network.eval().to(DEVICE)
    originals = [model.encoder(item.read()).inputs for item in demo.load(Path()).items]
    crop = RandomResizedCrop(PHOTO[1:], scale=(0.4, 1))
    torch.manual_seed(0)
    x = torch.stack([crop(originals[n % len(originals)]) for n in range(photos)]).to(DEVICE)

    def paper() -> float:
        start, path = now(), plain_dcapm(trained, x[:1], torch.full_like(x[:1], -2), (1, 1, 8, 8))
        return (now() - start) / (path.steps + 1)

    def ours(precision: Precision) -> float:
        start, found = now(), dcapm.explain(trained, x, reference=-2.0, precision=precision)
        return (now() - start) / int((found.steps + 1).sum())

    return taking_turns({"paper": paper} | {p: partial(ours, p) for p in precisions()}, repeats)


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
    parser.add_argument("--cases", nargs="+", default=CASES, choices=CASES, help="of the peers")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--photos", type=int, default=32, help="in the table's worth")
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    arguments = parser.parse_args()
    print(f"{hardware(DEVICE)}, torch {torch.__version__}. Median (least to most).")
    for part in arguments.parts:
        print()
        PARTS[part](arguments)


def print_steps(arguments: argparse.Namespace) -> None:
    rates = {precision: product_rate(precision) for precision in precisions()}
    print("Matrix products:", ", ".join(f"{r / 1e12:.3g} TFLOP/s in {p}" for p, r in rates.items()))
    print()
    print_head("Per input and step", "Paper", *RATIOS, "Share of rate", "Peak")
    for name in arguments.models:
        times, count, peak = isolated(steps_case, name, arguments.repeats)
        shares = (f"{count / statistics.median(times[p]) / rate:.0%}" for p, rate in rates.items())
        print_row(name, *compared(times["paper"], times), ", ".join(shares), f"{peak:.2f} GB")


def print_calls(arguments: argparse.Namespace) -> None:
    print_head("Through `explain`, per input and step", "First call", "Paper", *RATIOS)
    times = isolated(call_case, "vgg16", min(arguments.repeats, 2), tuned=False)
    print_row("vgg16", *first_and_later("paper", times))


def print_beside_peers(arguments: argparse.Namespace) -> None:
    print_head("Call", "First call", "Peer", *RATIOS)
    for name in (name for name in arguments.models if name != "inception_v3"):
        isolated(print_peers, name, arguments.cases, tuned=False)


def print_whole_runs(arguments: argparse.Namespace) -> None:
    print_head("ResNet18, real stops, per step", "Paper", *RATIOS)
    for photos in (1, 256) if GPU else (1,):
        times = isolated(whole_runs_case, photos, min(arguments.repeats, 2))
        print_row(f"{photos} at once", *compared(times["paper"], times))


def print_profile(name: str) -> None:
    """Where a DCAPM step's time goes. All but the products is bound by memory."""
    for precision in precisions():
        net = Classifier(network(name), precision)
        our_step(net, 2)
        with torch.profiler.profile() as profile:
            our_step(net, 4)
        own = "self_device_time_total" if GPU else "self_cpu_time_total"
        times = Counter(
            {e.key: getattr(e, own) for e in profile.key_averages() if "aten::" in e.key}
        )
        shares = (f"{key[6:]} {time / times.total():.0%}" for key, time in times.most_common(7))
        print(f"{name} in {precision}: {', '.join(shares)}", flush=True)


def print_memory(arguments: argparse.Namespace) -> None:
    print("| ResNet18 | Peak memory |\n| --- | --- |")
    batch = Classifier(nn.Linear(1, 2).to(DEVICE)).rows_per_pass(PHOTO)
    for samples in (3 * batch, 30 * batch):
        peak = isolated(memory_case, "dcapm", samples, {"max_steps": 3})
        print(f"| DCAPM, {samples} samples | {peak:.2f} GB |", flush=True)
    for steps in (50, 500):
        print(f"| IG, {steps} steps | {isolated(memory_case, 'ig', 1, {'steps': steps}):.2f} GB |")


def print_store_costs(arguments: argparse.Namespace) -> None:
    from scripts.bench_store import print_store  # the other parts do without Hydra

    print_store(arguments.repeats)


PARTS: dict[str, Callable[[argparse.Namespace], None]] = {
    "steps": print_steps,
    "call": print_calls,
    "whole": print_whole_runs,
    "memory": print_memory,
    "peers": print_beside_peers,
    "wide": lambda arguments: isolated(print_wide, tuned=False),
    "profile": lambda arguments: isolated(print_profile, arguments.models[0]),
    "store": print_store_costs,
    "table": lambda arguments: print_table(arguments.photos),
}

if __name__ == "__main__":
    main()
