"""DCAPM's time and memory for one input (G.2)."""

from typing import Any

import pandas as pd

from dcapm.report.statistics import estimate, interval
from dcapm.study.captions import network_cell

from . import Cell, Measure, Missing, Results, Table, on, output
from .common.timing import timed

# A dataset, the paper's network, and what it prints for one RTX A6000: ms per step, and memory.
PAPER = (("imagenet", "vgg16", 22_020 / 600, "paper 2,270*"), ("imdb", "bert_large", 270.0, ""))


def measures(scale: str) -> list[Measure]:
    samples = {"smoke": 2, "quick": 3, "published": 3, "paper": 20}[scale]
    runs = [on(dataset, model, scale).set(samples=samples) for dataset, model, *_ in PAPER]
    return [Measure(timed, [run], timed=True) for run in runs]


@output("runtime", "DCAPM's time and memory for one input")
def layout(results: Results) -> Table:
    rows: list[list[Cell]] = []
    data: list[dict[str, Any]] = []
    for measure, (*_, step, memory) in zip(measures(results.scale), PAPER, strict=True):
        name, before = network_cell(measure.runs[0]), len(results.sources)
        try:
            machines = results.all_measured(measure)
        except Missing:
            rows.append([name, Cell("not run"), *[Cell("")] * 4])
            continue
        for found, source in zip(machines, results.sources[before:], strict=True):
            seconds, steps = found["times"]["seconds"], found["times"]["steps"]
            columns = {"seconds": seconds, "steps": steps, "ms": 1000 * seconds / (steps + 1)}
            means = {key: estimate(values) for key, values in columns.items()}
            below = (f"n={len(steps)}", "", f"paper {step:.0f}*")
            cells = [Cell(interval(m), b) for m, b in zip(means.values(), below, strict=True)]
            held = Cell(f"{found['megabytes']:,.0f}", memory)
            rows.append([name, Cell(source.hardware), *cells, held])
            facts = {
                "network": name.text,
                "hardware": source.hardware,
                "megabytes": found["megabytes"],
            }
            data += [facts | {"quantity": key, **mean._asdict()} for key, mean in means.items()]
    if not data:
        raise Missing("Nothing has been timed")
    header = ["Network", "Hardware", "Seconds", "Steps", "ms per step", "Memory (MB)"]
    caption = (
        "Means with 95% bootstrap intervals, one input at a time. Memory is the weights and what "
        "one backward pass keeps, without the libraries' own. Paper values marked * are not "
        "comparable: they are for an RTX A6000, with 512 tokens for text."
    )
    return Table(header, rows, caption, pd.DataFrame(data))
