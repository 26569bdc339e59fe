"""A run as a command's arguments, which artefacts ask for and stored runs are turned back into."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from omegaconf import OmegaConf

from dcapm.options import as_typed, flattened, read_conf
from dcapm.run.config import Config, read_config
from dcapm.run.identity import Spec, specify

GROUPS = ("dataset", "model", "method")
PLACES = ("data_dir", "output_dir")
# What a run that names no precision may have been made with. The first is the default.
PRECISIONS: tuple[dict[str, str], ...] = ({}, {"precision": "mixed"})


@dataclass(frozen=True)
class Run:
    """One `dcapm ...` command. Each method returns a changed copy."""

    settings: tuple[tuple[str, Any], ...]
    metrics: tuple[str, ...] = ()
    stands_for: str = ""  # the network that it stands in for

    def __getitem__(self, key: str) -> Any:
        return dict(self.settings)[key]

    def set(self, dotted: Mapping[str, Any] | None = None, **plain: Any) -> "Run":
        """With overrides: `set({"dataset.filler": "noise"}, reference="zero")`.

        A run that sets `samples` keeps that number, whatever the user asks for.
        """
        settings = dict(self.settings) | dict(dotted or {}) | plain
        return replace(self, settings=tuple(settings.items()))

    def using(self, method: str, **options: Any) -> "Run":
        kept = tuple(pair for pair in self.settings if pair[0] not in self.options)
        changes = {f"method.{name}": value for name, value in options.items()}
        return replace(self, settings=kept).set({"method": method, **changes})

    @property
    def options(self) -> dict[str, Any]:
        """Those that it gives its method."""
        return {key: value for key, value in self.settings if key.startswith("method.")}

    def scored(self, *metrics: str) -> "Run":
        return replace(self, metrics=metrics)

    def over(self, defaults: Mapping[str, Any]) -> "Run":
        """With the user's settings wherever it has none of its own."""
        return self.set({k: v for k, v in defaults.items() if k not in dict(self.settings)})

    def varied(self, choice: Mapping[str, Any]) -> "Run":
        """Under a choice that the paper leaves open. Only DCAPM takes one of a method's options.

        The metrics use the reference too, so that changes for every method alike.
        """
        ours = self["method"] == "dcapm"
        return self.over({k: v for k, v in choice.items() if ours or not k.startswith("method.")})

    def changes(self, key: str) -> bool:
        """Whether it sets `key` to other than its default."""
        default = read_conf("config")["scale"] if key == "scale" else None
        return key not in GROUPS and dict(self.settings).get(key, default) != default

    def arguments(self) -> str:
        """As they are typed after `dcapm`."""
        chosen = tuple((key, self[key]) for key in GROUPS)
        plain = flattened(vars(replace(self, settings=chosen).config))
        words = ["+" * (pair[0] not in {*plain, *GROUPS}) + _word(pair) for pair in self.settings]
        metric = f"[{','.join(self.metrics)}]" if self.metrics else "none"
        return shlex.join([*words, f"metric={metric}"])

    @property
    def label(self) -> str:
        return " ".join(_word(pair) for pair in self.settings if pair[0] not in PLACES)

    @property
    def config(self) -> Config:
        return _config(json.dumps([dict(self.settings), self.metrics]))

    @cached_property
    def spec(self) -> Spec:
        return specify(self.config, any_metric=True)

    @property
    def signature(self) -> str:
        return self.spec.signature


def _word(setting: tuple[str, Any]) -> str:
    key, value = setting
    if isinstance(value, str) and not re.fullmatch(r"(?![-\d.]+$)[\w./:-]+", value, re.ASCII):
        value = (
            '"' + value.replace('"', '\\"') + '"'
        )  # or Hydra would read its commas, brackets or number
    return f"{key}={as_typed(value)}"


def exactly(dataset: str, model: str, scale: str) -> Run:
    """DCAPM with this very network at every scale, and no metric yet."""
    return Run((("dataset", dataset), ("model", model), ("method", "dcapm"), ("scale", scale)))


@cache
def _config(run: str) -> Config:
    """What the command line composes, in a hundredth of Hydra's time."""
    given, metrics = json.loads(run)
    values = {k: v for k, v in read_conf("config").items() if k not in ("defaults", "hydra")}
    for group in GROUPS:
        values[group] = {**values.get(group, {}), **read_conf(f"{group}/{given.pop(group)}")}
        values[group].pop("defaults", None)
    values["metric"] = {name: read_conf(f"metric/{name}")[name] for name in metrics}
    literal = {key: given.pop(key) for key in PLACES if key in given}
    tree = OmegaConf.create(values)
    for key, value in given.items():
        OmegaConf.update(tree, key, value, merge=False)
    resolved: Any = OmegaConf.to_container(tree, resolve=True)
    return read_config(resolved | literal)


def merged(runs: Iterable[Run]) -> list[Run]:
    """One run for all that differ only in their metrics."""
    found: dict[tuple[str, int], Run] = {}
    for run in runs:
        first = found.setdefault(key := (run.signature, run.config.samples), run)
        found[key] = first.scored(*dict.fromkeys(first.metrics + run.metrics))
    return list(found.values())
