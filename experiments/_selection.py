"""The stored runs that a sweep's arguments mean."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from dcapm.data import dataset_kind
from dcapm.errors import DcapmError, suggestion
from dcapm.metrics import metric_names
from dcapm.options import as_typed, flattened, select
from dcapm.runs import INCIDENTAL

from ._results import Stored
from ._runs import GROUPS, Run

GENERIC = ("timm", "huggingface")  # models that only their checkpoint names
# These select no runs.
IGNORED = re.compile(rf"({'|'.join(INCIDENTAL)}|metric|hydra[./].*)$")


class Swept(NamedTuple):
    settings: dict[str, Any]  # by the keys of the command line
    defaults: dict[str, Any]  # what those would be if only its dataset, model and method were named
    rows: pd.DataFrame

    def is_default(self, key: str) -> bool:
        return bool(self.settings.get(key) == self.defaults.get(key) or key not in self.settings)

    @property
    def run(self) -> Run:
        named = (*GROUPS, "model.checkpoint") if self.settings["model"] in GENERIC else GROUPS
        return Run((*((key, self.settings.get(key)) for key in named), ("samples", len(self.rows))))


def select_runs(stored: Stored, given: Mapping[str, str]) -> list[Swept]:
    every = [_swept(stored, rows) for rows in stored.runs.values()]
    if not every:
        raise DcapmError(f"{stored.folder} holds no current rows. Run a sweep, or set output_dir=.")
    known, chosen = {key for swept in every for key in swept.settings}, every
    for typed, text in given.items():
        if IGNORED.match(key := typed.lstrip("+")):
            continue
        if key not in known:
            raise DcapmError(f"No stored run has the setting {key!r}.{suggestion(key, known)}")
        stored_values = dict.fromkeys(
            as_typed(s.settings[key]) for s in chosen if key in s.settings
        )
        chosen = _selected(chosen, key, text)
        if not any(key in swept.settings for swept in chosen):
            raise DcapmError(f"No such run has {key}={text}. Stored: {', '.join(stored_values)}.")
    if any("," in text for key, text in given.items() if key != "metric"):
        # A sweep's command leaves the rest at its defaults, so other runs in the store stay out.
        for key in sorted(known - {*GROUPS, *(typed.lstrip("+") for typed in given)}):
            chosen = _at_default(chosen, key)
    if samples := given.get("samples"):
        if not samples.isdecimal() or not int(samples):
            raise DcapmError(f"samples must be a whole number above 0, not {samples!r}.")
        chosen = [s._replace(rows=s.rows[s.rows["position"] < int(samples)]) for s in chosen]
    return sorted((swept for swept in chosen if len(swept.rows)), key=_order)


def _selected(runs: list[Swept], key: str, text: str) -> list[Swept]:
    """One method's option says nothing about the runs of other methods, so those stay."""
    group = key.split(".")[0]
    owners = {swept.settings.get(group) for swept in runs if key in swept.settings}
    return [
        swept
        for swept in runs
        if swept.settings.get(group) not in owners
        or (key in swept.settings and _is_among(swept.settings[key], text))
    ]


def _at_default(runs: list[Swept], key: str) -> list[Swept]:
    """Without the runs that change `key`, where the same choices were also run with its default."""
    choices = [tuple(swept.settings[group] for group in GROUPS) for swept in runs]
    plain = {c for c, swept in zip(choices, runs, strict=True) if swept.is_default(key)}
    return [s for c, s in zip(choices, runs, strict=True) if s.is_default(key) or c not in plain]


def _swept(stored: Stored, rows: pd.DataFrame) -> Swept:
    """From the records of its rows. Without any, a run is known by its columns alone."""
    settings = {key: rows[key].iloc[-1] for key in ("precision", "reference", "seed", "scale")}
    run = rows["run"].iloc[0]
    for config in stored.configs(run):
        settings |= flattened(config)
    kept = {k: v for k, v in settings.items() if not IGNORED.match(k) and not k.endswith(".name")}
    names = {key: rows[key].iloc[0] for key in GROUPS}
    plain = Run((*names.items(), ("scale", settings["scale"])), tuple(metric_names()))
    try:
        kind = dataset_kind(plain.config.dataset)
        defaults = flattened(select(vars(plain.config), (settings["scale"], kind)))
    except (DcapmError, OSError):  # a choice that no longer exists
        defaults = {}
    return Swept(names | kept, defaults | {"scale": "quick"}, rows)


def _is_among(value: Any, text: str) -> bool:
    """Whether a stored value is one of those typed, as in 4,8 or 1e-3 or ./photos."""
    if text.startswith(("glob(", "range(")):
        return True
    for typed in (text, *text.split(",")):
        typed = typed.strip("'\"")
        if isinstance(value, str):
            same = os.path.realpath(os.path.expanduser(typed)) == os.path.realpath(value)
        elif is_number(value):
            same = pd.to_numeric(typed, errors="coerce") == value
        else:
            same = as_typed(value).replace(" ", "") == typed.replace(" ", "").lower()
        if same:
            return True
    return False


def is_number(value: Any) -> bool:
    return pd.api.types.is_number(value) and not isinstance(value, bool)


def _order(swept: Swept) -> list[tuple[str, float, str]]:
    return [(k, v, "") if is_number(v) else (k, 0, str(v)) for k, v in swept.settings.items()]
