"""Artefacts are found by file, and their outputs and claims by decorator."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

from dcapm.errors import unknown
from dcapm.report.parts import Plot, Table
from dcapm.study.claims import Finding
from dcapm.study.measures import Measure
from dcapm.study.results import Results
from dcapm.study.runs import Run

Layout = Callable[[Results], Table | Plot]
Judge = Callable[[Results], Finding]


@dataclass(frozen=True)
class Output:
    name: str
    title: str
    function: Layout


@dataclass(frozen=True)
class Claim:
    section: str  # of the paper; empty for a claim of our own
    text: str
    rule: str
    function: Judge


def output(name: str, title: str) -> Callable[[Layout], Output]:
    return lambda function: Output(name, title, function)


def claim(section: str, text: str, rule: str) -> Callable[[Judge], Claim]:
    return lambda function: Claim(section, text, rule, function)


@dataclass(frozen=True)
class Artefact:
    name: str
    module: ModuleType

    def runs(self, scale: str) -> list[Run]:
        if hasattr(self.module, "runs"):
            return list(self.module.runs(scale))
        return list(self.module.sides(scale).values()) if hasattr(self.module, "sides") else []

    def measures(self, scale: str) -> list[Measure]:
        return list(self.module.measures(scale)) if hasattr(self.module, "measures") else []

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
