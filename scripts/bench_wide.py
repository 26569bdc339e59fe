"""Every method's and metric's processor time, as a multiple of its network's bare passes.

The networks are small and of kinds that nothing here was tuned to, so our own work shows.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pandas as pd
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

import dcapm
from dcapm.metrics.registry import metric_names
from dcapm.options import choices, read_conf, select
from scripts.timing import print_head, print_row

KINDS, MANY, POOL = ("picture", "text", "table"), 500, 32
COLUMNS, WORDS = 30, 1000
COMMANDS = (("saliency", "entropy"), ("ig", "deletion"), ("dcapm", "diffid"))
QUICK = 0.2  # seconds: a shorter call is made again, and the better time counts
PASSES: list[tuple[int, int]] = []  # each one's direction, 0 for forward, and its rows


class Case(NamedTuple):
    ratio: float
    name: str
    seconds: float
    bare: float
    passes: float  # forward and backward, per input


def network(kind: str) -> nn.Module:
    """Its logits are large and positive, so that DCAPM's paths have some length."""
    torch.manual_seed(0)
    *_, last = (model := _untrained(kind)).modules()
    nn.init.normal_(last.get_parameter("weight"))
    nn.init.constant_(last.get_parameter("bias"), 10)
    return model.eval()


def _untrained(kind: str) -> nn.Module:
    if kind == "text":
        from transformers import ElectraConfig, ElectraForSequenceClassification

        sizes = {"embedding_size": 64, "hidden_size": 64, "intermediate_size": 128}
        config = ElectraConfig(vocab_size=WORDS, num_hidden_layers=2, **sizes)
        return ElectraForSequenceClassification(config)
    if kind == "table":
        layers = [nn.Linear(COLUMNS, 256), nn.ELU(), nn.Linear(256, 256), nn.ELU()]
        return nn.Sequential(*layers, nn.Linear(256, 3))
    layers = [nn.Conv2d(3, 24, 5, 2, 2), nn.GroupNorm(4, 24), nn.SiLU()]
    layers += [nn.Conv2d(24, 24, 3, 1, 1, groups=24), nn.Conv2d(24, 48, 3, 2, 1), nn.SiLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(48, 10))


def made_up(kind: str, count: int) -> Tensor:
    if kind == "text":
        return torch.randint(1, WORDS, (count, 16))
    return torch.rand(count, COLUMNS) if kind == "table" else torch.rand(count, 3, 32, 32)


def spent(call: Callable[[], Any]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def bare_time(kind: str) -> Callable[[list[tuple[int, int]]], float]:
    """Of such passes in plain PyTorch, on a line through their times for 1 and 256 rows."""
    model: Any = network(kind).requires_grad_(False)

    def times(count: int) -> Tensor:
        x = made_up(kind, count)
        x = (model.get_input_embeddings()(x) if kind == "text" else x).requires_grad_()
        run = (lambda: model(inputs_embeds=x).logits) if kind == "text" else partial(model, x)
        back = partial(torch.autograd.grad, run()[:, 0].sum(), x, retain_graph=True)
        ways = (torch.no_grad()(run), back)
        return torch.tensor([min(spent(way) for _ in range(7)) for way in ways])

    one, many = times(1), times(256)
    first, further = one.tolist(), ((many - one) / 255).tolist()
    return lambda passes: sum(first[way] + further[way] * (rows - 1) for way, rows in passes)


def _counted(model: nn.Module, args: Any, output: Any) -> None:
    logits = getattr(output, "logits", output)
    PASSES.append((0, len(logits)))
    if logits.requires_grad:
        logits.register_hook(lambda gradient: PASSES.append((1, len(gradient))))


def _passes(model: nn.Module, call: Callable[[], Any]) -> tuple[float, list[tuple[int, int]]]:
    PASSES.clear()
    with model.register_forward_hook(_counted):
        return spent(call), list(PASSES)


def _calls(model: nn.Module, kind: str, count: int) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Many inputs take the few steps of `scale=smoke`, which keeps this short."""
    x, where = made_up(kind, count), ("smoke" * (count > 1), kind)
    for name in choices("method"):
        options = select({**read_conf(f"method/{name}")}, where)
        pool = made_up(kind, POOL) if name in ("eg", "rfa", "lpi") else None
        yield name, partial(dcapm.explain, model, x, options.pop("name"), None, pool, **options)
    found = dcapm.explain(model, x, "input_x_gradient")
    filler = torch.rand(x[:, :1].shape if kind == "picture" else x.shape) < 0.3
    redrawn = None if kind == "text" else made_up(kind, count)
    for name in metric_names():
        wanted = {name: select(read_conf(f"metric/{name}").get(name) or {}, where)}
        yield name, partial(dcapm.evaluate, model, x, found, wanted, filler=filler, redrawn=redrawn)


def python_cases(kind: str) -> Iterator[Case]:
    model, bare = network(kind), bare_time(kind)
    for count in (1, MANY):
        for name, call in _calls(model, kind, count):
            try:
                seconds, passes = _passes(model, call)
            except dcapm.DcapmError:  # it does not apply to this kind of input
                continue
            if seconds < QUICK or count == 1:  # which also leaves out imports
                seconds = min(seconds, spent(call))
            yield _case(f"{name}, {count} {kind}", seconds, bare(passes), passes, count)


def command_cases() -> Iterator[Case]:
    """On a table, from the start of the process to its end."""
    model, bare, x = network("table"), bare_time("table"), made_up("table", MANY)
    with TemporaryDirectory() as folder:
        table, weights = Path(folder, "table.csv"), Path(folder, "weights.safetensors")
        save_file(model.state_dict(), weights)
        frame = pd.DataFrame(x.numpy()).add_prefix("x").assign(label=torch.arange(MANY) % 3)
        frame.to_csv(table, index=False)
        command = [sys.executable, "run.py", "dataset=table", f"dataset.path={table}"]
        command += ["model=module", "model.factory=scripts.bench_wide:network"]
        command += ["+model.arguments.kind=table", f"model.weights={weights}"]
        for count, (method, metric) in [(1, COMMANDS[0]), *((MANY, pair) for pair in COMMANDS)]:
            own = [f"method={method}", f"metric={metric}", f"samples={count}"]
            before = sum(os.times()[2:4])
            subprocess.run(
                [*command, *own, f"output_dir={folder}/{method}{count}"],
                check=True,
                stdout=subprocess.DEVNULL,
            )
            seconds = sum(os.times()[2:4]) - before
            same = partial(dcapm.compare, model, x[:count], {method: method}, metric)
            _, passes = _passes(model, same)
            name = f"{method} by {metric}, {count} table, as a command"
            yield _case(name, seconds, bare(passes), passes, count)


def _case(name: str, seconds: float, bare: float, passes: list[Any], count: int) -> Case:
    return Case(seconds / bare, name, seconds, bare, sum(rows for _, rows in passes) / count)


def print_wide() -> None:
    torch.set_num_threads(1)  # a waiting thread spins, which would count as work
    calls = [case for kind in KINDS for case in python_cases(kind)]
    print_head("The worst first", "Time", "Bare passes", "Ratio", "Passes per input")
    for case in (*sorted(calls, reverse=True), *command_cases()):
        times = (f"{1e3 * seconds:.2f} ms" for seconds in (case.seconds, case.bare))
        print_row(case.name, *times, f"{case.ratio:.1f}x", f"{case.passes:.0f}")
