"""From metrics' names, presets or a user's functions, to their records."""

from collections.abc import Callable, Collection, Iterable, Mapping
from importlib import import_module
from typing import Any

from dcapm.errors import DcapmError, unknown
from dcapm.features import KINDS, Kind
from dcapm.metrics import Metric
from dcapm.options import OWN, checked, choices, read_conf, select
from dcapm.scores import RESERVED
from dcapm.sources import name_of

PRESETS = ("paper", "trusted", "all", "none")
PLANTED = ("filler", "redrawn", "region")  # what a batch may know of its features
WHERE_KNOWN = {
    "filler": "which features are dummies. Use dataset=planted or dataset=planted_table",
    "region": "where the evidence lies. Use dataset=grid, shortcut, mixed or coco",
}
Wanted = str | Callable[..., Any] | Iterable[Any] | Mapping[Any, Any]


def metric_names() -> list[str]:
    return [name for name in choices("metric") if name not in PRESETS]


def members(name: str) -> list[str]:
    """A preset's metrics, or the one that is named."""
    if name != OWN and name not in choices("metric"):
        raise unknown("metric", name, choices("metric"))
    listed = read_conf(f"metric/{name}").get("defaults", []) if name in PRESETS else [name]
    return [each for each in listed if each != "_self_"]


def load_metrics(
    wanted: Wanted,
    kind: Kind,
    scale: str = "",
    skip_inapplicable: bool = False,
    known: Collection[str] = (),
    protocol: bool = False,
) -> list[Metric]:
    """Metrics with any options over their defaults. `known` is the part of `PLANTED` at hand."""

    def applies(name: str) -> bool:
        facts = _facts(name)
        return kind in facts.get("KINDS", KINDS) and set(facts.get("NEEDS", ())) <= set(known)

    metrics: dict[str, Metric] = {}
    where = (scale, *["protocol"] * protocol, kind)
    for key in [wanted] if isinstance(wanted, str) or callable(wanted) else wanted:
        given = (wanted[key] or {}) if isinstance(wanted, Mapping) else {}
        given = {"function": given} if callable(given) else given
        if not isinstance(given, Mapping) or (given and key in PRESETS):
            raise DcapmError("Give a metric's option by both names, as in metric.diffid.fill=blur.")
        if callable(key):
            key, given = OWN, {**given, "function": key}
        if key == OWN or "function" in given:
            name = name_of(given.get("function")) if key == OWN else key
            if name in (*metrics, *choices("metric"), *RESERVED):
                raise DcapmError(f"There is a column {name!r} already. Give yours another name.")
            metrics[name] = _loaded(name, OWN, given, kind, where)
            continue
        for name in members(key):
            if applies(name):
                metric = _loaded(name, name, given, kind, where)
                metrics[name] = metrics.get(name, metric) if key in PRESETS else metric
            elif skip_inapplicable or key in PRESETS:
                continue
            elif kind in _facts(name).get("KINDS", KINDS):
                needs = _facts(name)["NEEDS"]
                arguments = " and ".join(f"{need}=" for need in needs)
                raise DcapmError(
                    f"{name} needs to know {WHERE_KNOWN[needs[0]]}, or in Python pass {arguments} "
                    "to evaluate."
                )
            else:
                others = ", ".join(filter(applies, metric_names()))
                raise DcapmError(f"{name} does not apply to a {kind}. These metrics do: {others}.")
    return list(metrics.values())


def _loaded(
    name: str, choice: str, given: Mapping[str, Any], kind: Kind, where: tuple[str, ...]
) -> Metric:
    facts, defaults = _facts(choice), read_conf(f"metric/{choice}")[choice]
    usual, options = (
        checked(
            facts["score"],
            values if choice == OWN else select(values, where),
            f"metric.{choice}",
        )
        for values in (defaults, {**defaults, **given})
    )
    if "check" in facts:
        facts["check"](KINDS[kind], options)
    varied = options.keys() != usual.keys() if choice == OWN else options != usual
    # An option that came later counts only where it is set, so that earlier names and keys stay.
    for option in facts.get("LATER", ()):
        if options[option] == facts["score"].__kwdefaults__[option]:
            del options[option]
    return Metric(
        name,
        choice,
        facts["REVISION"],
        options,
        varied,
        facts["score"],
        options.get("higher_is_better", facts.get("HIGHER_IS_BETTER")),
        facts.get("NEEDS", ()),
        facts["explanations"](options) if "explanations" in facts else 0,
        facts.get("REMOVES", True),
    )


def metric_fact(name: str, fact: str) -> Any:
    """A built-in metric's `REVISION` or `HIGHER_IS_BETTER`. None if it is gone."""
    return _facts(name)[fact] if name in metric_names() else None


def _facts(name: str) -> dict[str, Any]:
    return vars(import_module(f"dcapm.metrics.{name}"))
