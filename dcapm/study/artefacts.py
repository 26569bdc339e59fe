"""Artefacts are found by file, and their outputs and claims by decorator."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import Any

from dcapm.errors import unknown
from dcapm.options import read_conf
from dcapm.report.parts import Plot, Table
from dcapm.study.claims import Finding
from dcapm.study.measures import Measure
from dcapm.study.results import Results
from dcapm.study.runs import Run

Layout = Callable[[Results], Table | Plot]
Judge = Callable[[Results], Finding]
Settings = Mapping[str, Any]
THOROUGH = ("published", "paper")  # the scales at which every reading is run
READING_SAMPLES = read_conf("config")["samples"]["published"]


@dataclass(frozen=True)
class Output:
    name: str
    title: str
    function: Layout


@dataclass(frozen=True)
class Readings:
    """What the paper leaves open about a claim. The claim is judged again under each."""

    choices: Mapping[str, Settings] = field(default_factory=dict)  # by name: see `Run.varied`
    metrics: tuple[str, ...] = ()
    # A metric's columns that must be tried in place of its own, the likeliest first.
    fitting: Callable[[Results, str], list[str]] = lambda results, metric: []


@dataclass(frozen=True)
class Claim:
    section: str  # of the paper; empty for a claim of our own
    text: str
    rule: str
    function: Judge
    readings: Readings
    others: Mapping[str, Judge]  # other ways to judge it, by name
    headline: int  # its place among the findings with which the report opens; 0 for none


def output(name: str, title: str) -> Callable[[Layout], Output]:
    return lambda function: Output(name, title, function)


def claim(
    section: str,
    text: str,
    rule: str,
    readings: Readings | None = None,
    others: Mapping[str, Judge] | None = None,
    headline: int = 0,
) -> Callable[[Judge], Claim]:
    return lambda f: Claim(section, text, rule, f, readings or Readings(), others or {}, headline)


@dataclass(frozen=True)
class Artefact:
    """`settings` are the user's, such as `samples`. They hold where a run has none of its own."""

    name: str
    module: ModuleType

    def runs(self, scale: str, settings: Settings | None = None) -> list[Run]:
        if hasattr(self.module, "runs"):
            runs = list(self.module.runs(scale))
        else:
            runs = list(self.module.sides(scale).values()) if hasattr(self.module, "sides") else []
        usual, fewer = self._defaults(scale, settings)
        opened = {name for each in self._readings(scale) for name in each.metrics}
        found, varied = [], []
        for run in runs:
            judged = run["method"] not in getattr(self.module, "ONLY_SHOWN", ())
            if judged and not run.options:  # one choice at a time
                varied += [v for c in self._choices(scale) if (v := run.varied(c)) != run]
            more = (f"{name}_readings" for name in run.metrics if judged and name in opened)
            found.append(run.scored(*run.metrics, *more))
        return [run.over(usual) for run in found] + [run.over(fewer) for run in varied]

    def measures(self, scale: str, settings: Settings | None = None) -> list[Measure]:
        found = list(self.module.measures(scale)) if hasattr(self.module, "measures") else []
        usual, fewer = self._defaults(scale, settings)
        varied = [
            measure.varied(choice)
            for measure in found
            for choice in self._choices(scale)
            if not (measure.private or measure.panel)
            and not (measure.timed and "method.weighting" in choice)  # it walks the same path
        ]
        return [m.over(usual) for m in found] + [m.over(fewer) for m in varied]

    def _defaults(self, scale: str, settings: Settings | None) -> tuple[Settings, Settings]:
        """For its own runs, and for those under DCAPM's other choices."""
        usual, fewer = dict(settings or {}), {"samples": READING_SAMPLES, **(settings or {})}
        if scale == "published" and hasattr(self.module, "SAMPLES"):
            usual.setdefault("samples", self.module.SAMPLES)
        return usual, fewer

    def _readings(self, scale: str) -> list[Readings]:
        return [claim.readings for claim in self.claims if scale in THOROUGH]

    def _choices(self, scale: str) -> list[Settings]:
        return list({k: v for r in self._readings(scale) for k, v in r.choices.items()}.values())

    @property
    def outputs(self) -> list[Output]:
        return [part for part in vars(self.module).values() if isinstance(part, Output)]

    @property
    def claims(self) -> list[Claim]:
        return [part for part in vars(self.module).values() if isinstance(part, Claim)]


def artefacts(package: str, only: list[str] | None = None) -> list[Artefact]:
    """A package's modules, or those with one of these names or with an output of such a name."""
    modules = pkgutil.iter_modules(import_module(package).__path__)
    files = [module.name for module in modules if module.name[0] != "_" and not module.ispkg]
    if only and set(only) <= set(files):
        files = [name for name in files if name in only]
    found = [Artefact(name, import_module(f"{package}.{name}")) for name in files]
    owners = {name: a.name for a in found for name in (a.name, *(o.name for o in a.outputs))}
    for name in only or ():
        if name not in owners:
            raise unknown("artefact", name, owners)
    return [a for a in found if not only or a.name in {owners[name] for name in only}]
