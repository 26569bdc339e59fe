"""The network that each scale uses for one of the paper's."""

from dataclasses import replace

from dcapm.options import read_conf
from dcapm.study.runs import Run, exactly

SMALL = {
    "text": ("distilbert", {"model.max_tokens": 24}),
    "picture": ("resnet18", {"model.size": 64}),
}
RETRAINED = {"bert": "bert_base", "bert_large": "bert_base"}  # at scale=published


def on(dataset: str, model: str, scale: str, keep: bool = False) -> Run:
    """As `exactly`, but a smaller network stands in at smoke, and at quick unless `keep`."""
    if scale == "published" and model in RETRAINED:
        return replace(exactly(dataset, RETRAINED[model], scale), stands_for=model)
    if scale in ("published", "paper") or (keep and scale == "quick") or model == "mlp":
        return exactly(dataset, model, scale)
    small, smaller = SMALL[read_conf(f"model/{model}")["takes"][0]]
    run = replace(exactly(dataset, small, scale), stands_for="" if small == model else model)
    return run.set(smaller) if scale == "smoke" else run
