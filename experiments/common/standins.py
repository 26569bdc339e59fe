"""Below scale=paper, small networks stand in for the paper's."""

from dataclasses import replace

from dcapm.options import read_conf
from dcapm.study.runs import Run, exactly

SMALL = {
    "text": ("distilbert", {"model.max_tokens": 24}),
    "picture": ("resnet18", {"model.size": 64}),
}


def on(dataset: str, model: str, scale: str, keep: bool = False) -> Run:
    """As `exactly` at scale=paper. Below it a smaller network stands in, at quick unless `keep`."""
    if scale == "paper" or (keep and scale == "quick") or model == "mlp":
        return exactly(dataset, model, scale)
    small, smaller = SMALL[read_conf(f"model/{model}")["takes"][0]]
    run = replace(exactly(dataset, small, scale), stands_for="" if small == model else model)
    return run.set(smaller) if scale == "smoke" else run
