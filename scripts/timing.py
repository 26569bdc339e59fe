"""What the benchmarks share: networks to time, clocks, and a process for each case."""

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

from dcapm.classifier import Precision
from dcapm.errors import DcapmError
from dcapm.network.devices import keep_freed_memory, require_bfloat16
from dcapm.network.embeddings import OnEmbeddings

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
GPU = DEVICE.type == "cuda"
PHOTO = (3, 224, 224)
RATIOS = ("fp32", "Ratio", "mixed", "Ratio")  # the heads of `compared`, after the peer's


def precisions() -> list[Precision]:
    try:
        require_bfloat16(DEVICE)
    except DcapmError:
        return ["fp32"]
    return ["fp32", "mixed"]


def taking_turns(
    sides: dict[str, Callable[[], float]], repeats: int, skipped: int = 1
) -> dict[str, list[float]]:
    """Each side's times. They alternate, so drift hits all alike; the first round only warms up."""
    rounds = [{name: side() for name, side in sides.items()} for _ in range(repeats + 1)]
    return {name: [times[name] for times in rounds[skipped:]] for name in sides}


def first_and_later(peer: str, times: dict[str, list[float]]) -> list[str]:
    """Table cells: the ratio in a first round, which prepares the network, then `compared`."""
    later = {side: each[1:] or each for side, each in times.items()}
    return [f"{times[peer][0] / times['fp32'][0]:.2f}x", *compared(later[peer], later)]


def compared(peer: list[float], times: dict[str, list[float]]) -> list[str]:
    """Table cells: the peer's time, then ours and the ratio in each precision."""
    cells = [spread([1e3 * t for t in peer], " ms")]
    for precision in ("fp32", "mixed"):
        if ours := times.get(precision):
            ratios = [theirs / own for theirs, own in zip(peer, ours, strict=True)]
            cells += [spread([1e3 * t for t in ours], " ms"), spread(ratios, "x")]
        else:
            cells += ["not measured"] * 2
    return cells


def print_head(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def network(name: str) -> nn.Module:
    torch.manual_seed(0)
    if name == "bert":
        from transformers import BertConfig, BertForSequenceClassification

        bert = BertForSequenceClassification(BertConfig())
        nn.init.constant_(bert.classifier.bias, 10)  # a negative logit would end the path at once
        return OnEmbeddings(bert).eval().to(DEVICE)
    model = torchvision.models.vgg16() if name == "vgg16" else timm.create_model(name)
    with torch.no_grad():
        for norm in (layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)):
            nn.init.ones_(norm.weight)  # timm starts some at zero, which would mute whole blocks
            norm.momentum = 1.0
        model.train()(torch.randn(4, *PHOTO))  # statistics that keep activations of order one
    return model.eval().to(DEVICE)


def now() -> float:
    if GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def product_rate(precision: Precision) -> float:
    """Operations per second in a large matrix product, or in the same as a 1x1 convolution.

    They go to different libraries, and on a GPU only the second uses TF32. The faster one counts.
    """
    side, dtype = 4096 if GPU else 1024, torch.float32 if precision == "fp32" else torch.bfloat16
    rows, square = (torch.randn(n, side, device=DEVICE, dtype=dtype) for n in (16 * side, side))
    pictures = rows.view(-1, 16, 16, side).permute(0, 3, 1, 2)
    ways = (lambda: rows @ square, lambda: torch.conv2d(pictures, square[..., None, None]))
    return 32 * side**3 / min(timed(way) for way in ways for _ in range(6))


def timed(call: Callable[[], Any]) -> float:
    start = now()
    call()
    return now() - start


def peak_gigabytes() -> float:
    if GPU:
        return torch.cuda.max_memory_allocated() / 1e9
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def isolated(case: Callable[..., Any], *arguments: Any, tuned: bool = True) -> Any:
    """In a new process. Its allocator is `tuned` as the command's is, or left as a user's is."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, keep_freed_memory if tuned else None) as pool:
        return pool.submit(case, *arguments).result()


def spread(values: list[float], unit: str) -> str:
    middle = statistics.median(values)
    digits = 3 if middle < 0.5 else 2 if middle < 5 else 1
    return f"{middle:.{digits}f}{unit} ({min(values):.{digits}f} to {max(values):.{digits}f})"
