"""What makes two runs the same run, defined once.

A `Spec` holds the settings that decide the numbers, and needs neither data nor weights. An
`Identity` holds the same settings with content in place of what merely points to it.
"""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from dcapm.data.registry import dataset_kind, known_of
from dcapm.errors import DcapmError
from dcapm.features import KINDS, Features, Kind
from dcapm.hashing import digest
from dcapm.methods import Method
from dcapm.methods.registry import load_method
from dcapm.metrics import Metric
from dcapm.metrics.registry import PLANTED, load_metrics
from dcapm.objective import Output
from dcapm.run.config import Config

# These change no number. Nor does the choice of metrics, which only adds columns.
INCIDENTAL = ("samples", "data_dir", "output_dir", "device", "batch_size", "shards", "shard")


@dataclass(frozen=True)
class Spec:
    config: Config
    kind: Kind
    method: Method
    metrics: list[Metric]

    @cached_property
    def settings(self) -> list[Any]:
        """The same at `quick` and `paper` wherever they do the same thing."""
        config, method = self.config, self.method
        dataset = dict(config.dataset)
        if not config.model["fine_tune"]:
            dataset.pop("training", None)
        if dataset.get("path"):
            dataset["path"] = os.path.realpath(dataset["path"])
        return [
            [dataset, config.model, config.method["name"], method.all_options, self.smoke],
            self.varied,
            [config.seed, config.target, config.reference, config.precision, *_any(config.output)],
            config.pool_size if method.needs_pool else None,
            *_any(config.against is not None and str(config.against)),
            *_any(config.target_function),
        ]

    @cached_property
    def signature(self) -> str:
        return digest(*self.settings)

    @property
    def smoke(self) -> bool:
        """Its metrics have other defaults."""
        return self.config.scale == "smoke"

    @property
    def varied(self) -> dict[str, Any]:
        return {metric.name: metric.options for metric in self.metrics if metric.varied}

    def resolved(self) -> dict[str, Any]:
        """The config with every option settled."""
        method = {"name": self.config.method["name"], **self.method.all_options}
        metrics = {metric.choice: metric.options for metric in self.metrics}
        return asdict(self.config) | {"method": method, "metric": metrics}


def specify(config: Config, any_metric: bool = False) -> Spec:
    """Check a config's method and metrics. `any_metric` takes the dataset to have dummies."""
    kind, options, wanted = dataset_kind(config.dataset), dict(config.method), config.metric or {}
    where = (config.model.get("checkpoint"), is_protocol(config.dataset))
    method = load_method(options.pop("name"), kind, options, config.scale, *where)
    if config.reference == "neutral" and not KINDS[kind].padded:
        raise DcapmError("reference=neutral is a token, so it is for texts. Use paper or zero.")
    if config.reference == "mean" and KINDS[kind] is not Features:
        raise DcapmError("reference=mean is each column's, so it is for tables. Use paper or zero.")
    skip = (wanted := dict(wanted)).pop("only_those_that_apply", False)
    known = PLANTED if any_metric else known_of(config.dataset)
    metrics = load_metrics(wanted, kind, config.scale, skip, known, is_protocol(config.dataset))
    return Spec(config, kind, method, metrics)


def _any(value: Any) -> list[Any]:
    """A later setting counts only where it is set, so that earlier names and keys stay."""
    return [value] if value else []


def is_protocol(dataset: Mapping[str, Any]) -> bool:
    """Whether it is built in, and so is run as the paper does it."""
    return "path" not in dataset


def source_of(dataset: Mapping[str, Any], fingerprint: str) -> str:
    """Which data it is. A user's own stays the same data as its files come and go."""
    if not dataset.get("path"):
        return fingerprint
    if "task" in dataset:  # another label or other columns make a table other data
        view = [dataset[key] for key in ("label_column", "task", "columns", "drop", "categorical")]
        return f"{os.path.realpath(dataset['path'])}:{digest(str(view).casefold())[:8]}"
    column = dataset.get("text_column")
    return os.path.realpath(dataset["path"]) + f":{str(column).strip().casefold()}" * bool(column)


@dataclass(frozen=True)
class Identity:
    spec: Spec
    source: str
    shuffled: bool
    weights: str
    reference: Tensor | None
    pool: Tensor | None
    target: int | str  # a class, or the rule that gives each sample one
    output: Output
    against: int | None

    @property
    def reading(self) -> list[str]:
        """What metrics read, unless it is a softmax."""
        return _any(self.output != "softmax" and self.output)

    @cached_property
    def procedure(self) -> str:
        """A hash of all that decides a map, apart from the sample and its target."""
        config, method = self.spec.config, self.spec.method
        # A user's function counts by its revision, which comes from its content.
        options = {name: value for name, value in method.options.items() if name != "function"}
        settings = [method.name, method.revision, options, config.precision, config.seed]
        settings += ["not centred"] * (method.centres and self.output != "softmax")
        settings += self.reading * method.heeds_output
        settings += _any(self.against is not None and f"against {self.against}")
        return digest(self.weights, settings, self.reference, self.pool)

    @cached_property
    def run(self) -> str:
        """The name of the run's rows."""
        spec, config = self.spec, self.spec.config
        names = [group["name"] for group in (config.dataset, config.model, config.method)]
        rest = (spec.method.power, self.target, spec.varied, spec.smoke, *self.reading)
        return "-".join([*names, digest(self.procedure, [self.source, self.shuffled], *rest)[:10]])

    def map_key(self, content: Any, target: int | None) -> str:
        return digest(self.procedure, content, target)

    def score_key(self, metric: Metric, label: int | None) -> str:
        settings = [metric.revision, metric.options, self.spec.method.power, label, *self.reading]
        return f"{metric.name}-{digest(settings)[:16]}"
