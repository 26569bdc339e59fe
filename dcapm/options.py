"""Options: defaults from the YAML files in `conf/`, types and ranges from function signatures.

A method, metric, dataset or model is a function whose keyword-only parameters are its options.
Nothing here needs Hydra, so the Python API and the command line share one set of defaults.
"""

import dataclasses
import inspect
import json
import math
import numbers
import os
import types
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import yaml

from dcapm.errors import DcapmError, unknown

PACKAGE = Path(__file__).resolve().parent
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"
GROUPS = ("dataset", "model", "method", "metric")
OWN = "own"  # as a method or a metric: a function of the user's


@dataclasses.dataclass(frozen=True)
class Range:
    """Allowed numbers, both ends included unless `strict`."""

    low: float
    high: float = math.inf
    strict: bool = False

    def __contains__(self, value: float) -> bool:
        return self.low < value < self.high if self.strict else self.low <= value <= self.high

    def __str__(self) -> str:
        if self.high == math.inf:
            return f"{'above' if self.strict else 'at least'} {self.low}"
        return f"{'strictly ' if self.strict else ''}between {self.low} and {self.high}"


Count = Annotated[int, Range(1, 100_000)]
Seed = Annotated[int, Range(0, 2**32 - 1)]
Positive = Annotated[float, Range(0, strict=True)]
NonNegative = Annotated[float, Range(0)]
Share = Annotated[float, Range(0, 1)]
Fraction = Annotated[float, Range(0, 1, strict=True)]


def choices(group: str) -> list[str]:
    """The built-in names in a config group."""
    files = (name for name in os.listdir(CONF / group) if name.endswith(".yaml"))
    return sorted({name.removesuffix(".yaml") for name in files} - {OWN})


@cache
def read_conf(name: str) -> Mapping[str, Any]:
    """A file of `conf/`, such as `method/ig`."""
    return types.MappingProxyType(yaml.safe_load((CONF / f"{name}.yaml").read_text("utf-8")) or {})


def select(value: Any, contexts: Iterable[str]) -> Any:
    """Settle values such as `{default: 600, smoke: 8}`, which depend on the scale or input kind."""
    if not isinstance(value, Mapping):
        return value
    if "default" in value:
        return next((value[name] for name in contexts if name in value), value["default"])
    return {key: select(item, contexts) for key, item in value.items()}


def contexts(scale: str, kind: str, protocol: bool) -> tuple[str, ...]:
    """What a default may depend on, the strongest first."""
    return (scale, kind, "protocol") if protocol else (scale, kind)


def flattened(values: Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings by their dotted keys. One that `select` would settle stays whole."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if value and isinstance(value, Mapping) and "default" not in value:
            flat |= {f"{key}.{inner}": item for inner, item in flattened(value).items()}
        else:
            flat[key] = value
    return flat


def as_typed(value: Any) -> str:
    """A value as it is written on the command line."""
    return (
        value
        if isinstance(value, str)
        else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    )


def checked(function: Callable[..., Any], values: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Validate `values` as the keyword-only arguments of a function or dataclass."""
    hints = _option_types(function)
    if inspect.isfunction(function) and function.__code__.co_flags & inspect.CO_VARKEYWORDS:
        hints = hints | {name: Any for name in values if name not in hints}
    for name in values:
        if not hints:
            raise DcapmError(f"Unknown option {name!r}: this {where} takes none.")
        if name not in hints:
            raise unknown(f"{where} option" if where else "setting", name, hints)
    paths = {name: f"{where}.{name}".lstrip(".") for name in hints}
    return {name: convert(hint, values.get(name), paths[name]) for name, hint in hints.items()}


@cache
def _option_types(function: Callable[..., Any]) -> dict[str, Any]:
    hints = get_type_hints(function, include_extras=True)
    parameters = inspect.signature(function).parameters.values()
    return {p.name: hints.get(p.name, Any) for p in parameters if p.kind is p.KEYWORD_ONLY}


def convert(hint: Any, value: Any, where: str) -> Any:
    """`value` in the canonical form of type `hint`, so that `1` and `1.0` are one setting."""
    origin, args = get_origin(hint), get_args(hint)
    if hint is Any:
        return value
    if origin in (Union, types.UnionType):
        errors = []
        for member in args:
            try:
                return convert(member, value, where)
            except DcapmError as error:
                errors.append(error)
        raise errors[0]
    if value is None:
        if hint is not type(None):
            raise DcapmError(f"{where} needs a value: add {where}=...")
        return None
    if origin is Annotated:
        value = convert(args[0], value, where)
        if value not in args[1]:
            raise DcapmError(f"{where} must be {args[1]}, not {value}.")
        return value
    if origin is Literal:
        if value not in args:
            raise unknown(where, value, args)
        return value
    if origin is list and isinstance(value, list | tuple) and value:
        return [convert(args[0], item, where) for item in value]
    if isinstance(hint, type) and dataclasses.is_dataclass(hint) and isinstance(value, Mapping):
        return hint(**checked(hint, value, where))
    if origin is dict and isinstance(value, Mapping):
        return dict(value)
    return _scalar(origin or hint, value, where)


def _scalar(kind: type, value: Any, where: str) -> Any:
    if isinstance(value, bool):
        fits = kind is bool
    elif kind is float:
        fits = isinstance(value, numbers.Real) and math.isfinite(value)
    elif kind is str:  # a folder may be called 2024
        fits = isinstance(value, str | int)
    else:
        fits = kind is int and isinstance(value, numbers.Integral)
    if not fits:
        names = {bool: "true or false", int: "a whole number", float: "a finite number"}
        names |= {str: "text", list: "a list that is not empty"}
        raise DcapmError(f"{where} must be {names.get(kind, 'a set of options')}, not {value!r}.")
    return kind(value)
