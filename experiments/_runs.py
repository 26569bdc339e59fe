"""The runs that artefacts ask for, and what makes a stored run the same as one of them."""

import json
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from omegaconf import OmegaConf

from dcapm.config import Config, read_config
from dcapm.data import dataset_kind
from dcapm.hashing import digest
from dcapm.methods import load_method
from dcapm.metrics import PLANTED, load_metrics
from dcapm.options import read_conf

GROUPS = ("dataset", "model", "method")
PLACES = ("data_dir", "output_dir")


@dataclass(frozen=True)
class Run:
    """One `dcapm ...` command. Each method returns a changed copy."""

    settings: tuple[tuple[str, Any], ...]
    metrics: tuple[str, ...] = ()
    stands_for: str = ""  # the network that the paper has in its place

    def __getitem__(self, key: str) -> Any:
        return dict(self.settings)[key]

    def set(self, dotted: Mapping[str, Any] | None = None, **plain: Any) -> "Run":
        """With overrides: `set({"dataset.filler": "noise"}, reference="zero")`.

        A run that sets `samples` keeps that number, whatever the user asks for.
        """
        settings = dict(self.settings) | dict(dotted or {}) | plain
        return replace(self, settings=tuple(settings.items()))

    def using(self, method: str, **options: Any) -> "Run":
        kept = tuple(pair for pair in self.settings if not pair[0].startswith("method."))
        changes = {f"method.{name}": value for name, value in options.items()}
        return replace(self, settings=kept).set({"method": method, **changes})

    def scored(self, *metrics: str) -> "Run":
        return replace(self, metrics=metrics)

    def over(self, defaults: Mapping[str, Any]) -> "Run":
        """With the user's settings wherever it has none of its own."""
        return self.set({k: v for k, v in defaults.items() if k not in dict(self.settings)})

    def command(self) -> str:
        metric = f"[{','.join(self.metrics)}]" if self.metrics else "none"
        return shlex.join(["dcapm", *map(_word, self.settings), f"metric={metric}"])

    @property
    def label(self) -> str:
        return " ".join(_word(pair) for pair in self.settings if pair[0] not in PLACES)

    @property
    def config(self) -> Config:
        return _config(self.settings, self.metrics)

    @property
    def signature(self) -> str:
        return _signature(self.settings, self.metrics)


def _word(setting: tuple[str, Any]) -> str:
    key, value = setting
    if isinstance(value, tuple):
        return f"{key}=[{','.join(map(str, value))}]"
    return f"{key}={json.dumps(value) if value is None or type(value) is bool else value}"


def exactly(dataset: str, model: str, scale: str) -> Run:
    """DCAPM with this very network at every scale, and no metric yet."""
    return Run((("dataset", dataset), ("model", model), ("method", "dcapm"), ("scale", scale)))


def on(dataset: str, model: str, scale: str, keep: bool = False) -> Run:
    """As `exactly` at scale=paper. Below it a smaller network stands in, at quick unless `keep`."""
    if scale == "paper" or (keep and scale == "quick") or model == "mlp":
        return exactly(dataset, model, scale)
    text = read_conf(f"model/{model}")["takes"] == ["text"]
    small = "distilbert" if text else "resnet18"
    run = replace(exactly(dataset, small, scale), stands_for="" if small == model else model)
    if scale == "smoke":
        return run.set({"model.max_tokens": 24} if text else {"model.size": 64})
    return run


@cache
def _config(settings: tuple[tuple[str, Any], ...], metrics: tuple[str, ...]) -> Config:
    """What the command line composes, in a hundredth of Hydra's time."""
    given = dict(settings)
    values = {k: v for k, v in read_conf("config").items() if k not in ("defaults", "hydra")}
    for group in GROUPS:
        values[group] = {**values.get(group, {}), **read_conf(f"{group}/{given.pop(group)}")}
        values[group].pop("defaults", None)
    values["metric"] = {name: read_conf(f"metric/{name}")[name] for name in metrics}
    literal = {key: given.pop(key) for key in PLACES if key in given}
    tree = OmegaConf.create(values)
    for key, value in given.items():
        OmegaConf.update(tree, key, list(value) if type(value) is tuple else value, merge=False)
    resolved: Any = OmegaConf.to_container(tree, resolve=True)
    return read_config(resolved | literal)


@cache
def _signature(settings: tuple[tuple[str, Any], ...], metrics: tuple[str, ...]) -> str:
    return signature(vars(_config(settings, metrics)))


def signature(config: Mapping[str, Any]) -> str:
    """A hash of the settings that decide a run's numbers, from a `Config` or a run's record.

    It needs neither data nor weights. Like a run's name, it ignores the number of samples and the
    choice of metrics, and it is the same at `quick` and `paper` wherever they do the same thing.
    """
    scale, dataset = config["scale"], dict(config["dataset"])
    kind = dataset_kind(dataset)
    if not config["model"]["fine_tune"]:
        dataset.pop("training", None)
    options = dict(config["method"])
    method = load_method(options.pop("name"), kind, options, scale)
    asked = load_metrics(config["metric"], kind, scale, known=PLANTED)
    usual = load_metrics(list(config["metric"]), kind, scale, known=PLANTED)
    return digest(
        [dataset, config["model"], method.name, method.all_options, scale == "smoke"],
        {m.name: m.options for m, default in zip(asked, usual, strict=True) if m != default},
        [config[key] for key in ("seed", "target", "reference", "precision")],
        config["pool_size"] if method.needs_pool else None,
    )


def merged(runs: Iterable[Run]) -> list[Run]:
    """One run for all that differ only in their metrics."""
    found: dict[tuple[str, int], Run] = {}
    for run in runs:
        first = found.setdefault(key := (run.signature, run.config.samples), run)
        found[key] = first.scored(*dict.fromkeys(first.metrics + run.metrics))
    return list(found.values())
