"""From a method's name, or a user's function, to its record."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from dcapm.errors import DcapmError, unknown
from dcapm.features import KINDS, Kind
from dcapm.methods import Method
from dcapm.options import OWN, Positive, checked, choices, contexts, convert, read_conf, select
from dcapm.sources import name_of


def load_method(
    name: str | Callable[..., Any],
    kind: Kind,
    options: Mapping[str, Any],
    scale: str = "",
    checkpoint: Any = None,
    protocol: bool = False,
) -> Method:
    """The method for inputs of one kind, with `options` over its defaults.

    `protocol` is for the built-in datasets, where steps are fixed and a gap is only stored.
    """
    if callable(name):
        name, options = OWN, {**options, "function": name}
    if name != OWN and name not in choices("method"):
        raise unknown("method", name, choices("method"))
    if kind not in _facts(name).get("KINDS", KINDS):
        others = [each for each in choices("method") if kind in _facts(each).get("KINDS", KINDS)]
        raise DcapmError(
            f"{name} does not apply to a {kind}. These methods do: {', '.join(others)}."
        )
    facts = _facts(name)
    defaults = {**read_conf("config")["method"], **read_conf(f"method/{name}")}
    del defaults["name"]
    values = defaults | dict(options)
    values = values if name == OWN else select(values, contexts(scale, kind, protocol))
    power = convert(Positive, values.pop("power"), "method.power")
    function = facts.get("stream") or facts["attribute"]
    values = checked(function, values, "method")
    needs = {
        n: bool(n in facts and facts[n](values))
        for n in ("needs_pool", "needs_unit_range", "complete")
    }
    if needs["needs_unit_range"] and not KINDS[kind].coloured:
        raise DcapmError(f"With these options {name} applies to pictures only.")
    return Method(
        name_of(values["function"]) if name == OWN else name,
        function,
        facts.get("UNCHANGED_ON", {}).get(checkpoint, facts["REVISION"]),
        values,
        power,
        facts.get("CAVEAT", ""),
        streams="stream" in facts,
        one_pass=facts.get("ONE_PASS", False),
        with_reference=facts.get("WITH_REFERENCE", {}),
        check=facts.get("check"),
        complete=needs["complete"] and not protocol,
        why_empty=facts.get("WHY_EMPTY", {}),
        centres=facts.get("CENTRES", False),
        heeds_output=facts.get("HEEDS_OUTPUT", False),
        signed=facts.get("SIGNED"),
        needs_pool=needs["needs_pool"],
        needs_unit_range=needs["needs_unit_range"],
    )


def require_fitting(method: Method, kind: Kind, scale: str = "") -> None:
    """Refuse a changed option that would do nothing on this kind of input."""
    for option, kinds in (method_fact(method.name, "ONLY_FOR") or {}).items():
        default = select(read_conf(f"method/{method.name}")[option], (scale, kind))
        if (
            kind not in kinds
            and "function" not in method.options
            and method.options[option] != default
        ):
            raise DcapmError(
                f"{method.name}'s option {option} does not apply to a {kind}: drop it."
            )


def method_fact(name: str, fact: str) -> Any:
    """A constant of a built-in method, such as `REVISION`. None if it has none, or is gone."""
    return _facts(name).get(fact) if name in choices("method") else None


def _facts(name: str) -> dict[str, Any]:
    return vars(import_module(f"dcapm.methods.{name}"))
