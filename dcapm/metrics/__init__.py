"""Metrics: one module here and one file in `conf/metric/` each (docs/extending.md)."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, TypedDict

from torch import Tensor

from dcapm.batch import Batch, Maps, Rows
from dcapm.classifier import Classifier
from dcapm.errors import DcapmError, unknown
from dcapm.features import KINDS, Kind
from dcapm.methods import Method
from dcapm.options import checked, choices, read_conf, select

PRESETS = ("paper", "all", "none")
PLANTED = ("filler", "redrawn")  # what a case may know of its dummies


@dataclass
class Case(Rows):
    """Maps to score, with all that it takes to make them again."""

    batch: Batch
    maps: Maps
    net: Classifier
    method: Method
    filler: Tensor | None = None  # (N, F): true for features that are known to be dummies
    redrawn: Tensor | None = None  # the inputs, with other values in those


class Column(NamedTuple):
    """One value (N,) or curve (N, K) per sample. Build it with `column`."""

    values: Tensor
    reasons: list[str]  # why a sample has no value; empty if it has one


def column(values: Tensor, *undefined: tuple[str, Tensor], gaps: bool = False) -> Column:
    """`values`, missing for the first (reason, samples) in `undefined` that holds for a sample.

    With `gaps`, a curve may hold NaN at some of its points.
    """
    broken = ~values.reshape(len(values), -1).isfinite().all(1) & (not gaps)
    reasons = [""] * len(values)
    for reason, samples in (*undefined, ("the model's output was NaN or infinite", broken)):
        for row in samples.nonzero()[:, 0].tolist():
            reasons[row] = reasons[row] or reason
    return Column(values, reasons)


class Score(TypedDict):
    """What one metric found for one sample. This is also its stored form."""

    values: dict[str, Any]
    missing: dict[str, str]


@dataclass(frozen=True)
class Metric:
    """A metric's module, with checked options."""

    name: str
    module: ModuleType
    options: dict[str, Any]

    @property
    def revision(self) -> int:
        return int(self.module.REVISION)

    @property
    def higher_is_better(self) -> bool:
        return bool(self.module.HIGHER_IS_BETTER)

    @property
    def needs(self) -> tuple[str, ...]:
        return _needs(self.name)

    @property
    def explanations(self) -> int:
        """How many more times the metric explains each sample."""
        count = getattr(self.module, "explanations", None)
        return count(self.options) if count else 0

    def score(self, case: Case) -> list[Score]:
        """One score per sample. Empty and failed maps get none: they would look perfect."""
        reasons = [f"the map is {status}" if status != "ok" else "" for status in case.maps.status]
        if getattr(self.module, "REMOVES", True):
            for row in (~case.batch.removable.any(1)).nonzero()[:, 0].tolist():
                reasons[row] = reasons[row] or "the text has no token to remove"
        scores = [Score(values={self.name: None}, missing={self.name: why}) for why in reasons]
        rows = [row for row, reason in enumerate(reasons) if not reason]
        if not rows:
            return scores
        columns = self.module.score(case if len(rows) == len(case) else case[rows], **self.options)
        lists = {name: (values.tolist(), whys) for name, (values, whys) in columns.items()}
        for place, row in enumerate(rows):
            scores[row] = Score(values={}, missing={})
            for name, (values, whys) in lists.items():
                scores[row]["values"][name] = None if whys[place] else values[place]
                if whys[place]:
                    scores[row]["missing"][name] = whys[place]
        return scores


def score_columns(scores: Mapping[str, Score]) -> dict[str, Any]:
    """One sample's scores as the columns of a table."""
    values = {name: value for each in scores.values() for name, value in each["values"].items()}
    missing = {name: why for each in scores.values() for name, why in each["missing"].items()}
    reasons = "; ".join(f"{name}: {why}" for name, why in missing.items())
    return {n: math.nan if v is None else v for n, v in values.items()} | {"missing": reasons}


def metric_names() -> list[str]:
    return [name for name in choices("metric") if name not in PRESETS]


def load_metrics(
    wanted: str | Iterable[str] | Mapping[str, Mapping[str, Any]],
    kind: Kind,
    scale: str = "",
    skip_inapplicable: bool = False,
    known: Collection[str] = (),
) -> list[Metric]:
    """Metrics by name or preset, with any options over their defaults.

    `known` is the part of `PLANTED` that the cases will have.
    """

    def applies(name: str) -> bool:
        return kind in _kinds(name) and set(_needs(name)) <= set(known)

    names = [wanted] if isinstance(wanted, str) else list(wanted)
    metrics: dict[str, Metric] = {}
    for name in names:
        if name not in choices("metric"):
            raise unknown("metric", name, choices("metric"))
        conf = read_conf(f"metric/{name}")
        given = (wanted[name] or {}) if isinstance(wanted, Mapping) else {}
        if not isinstance(given, Mapping) or (given and name in PRESETS):
            raise DcapmError("Give a metric's option by both names, as in metric.diffid.fill=blur.")
        if name in PRESETS:
            members = load_metrics(
                [m for m in conf.get("defaults", []) if m != "_self_"],
                kind,
                scale,
                skip_inapplicable=True,
                known=known,
            )
            metrics = {metric.name: metric for metric in members} | metrics
        elif applies(name):
            module = import_module(f"{__name__}.{name}")
            options = checked(
                module.score, select({**conf[name], **given}, (scale, kind)), f"metric.{name}"
            )
            if hasattr(module, "check"):
                module.check(kind, options)
            metrics[name] = Metric(name, module, options)
        elif not skip_inapplicable:
            if kind in _kinds(name):
                arguments = " and ".join(f"{need}=" for need in _needs(name))
                raise DcapmError(
                    f"{name} needs to know which features are dummies. Use dataset=planted or "
                    f"dataset=planted_table, or in Python pass {arguments} to evaluate."
                )
            others = ", ".join(filter(applies, metric_names()))
            raise DcapmError(f"{name} does not apply to a {kind}. These metrics do: {others}.")
    return list(metrics.values())


def _kinds(name: str) -> tuple[Kind, ...]:
    return getattr(import_module(f"{__name__}.{name}"), "KINDS", KINDS)


def _needs(name: str) -> tuple[str, ...]:
    return getattr(import_module(f"{__name__}.{name}"), "NEEDS", ())
