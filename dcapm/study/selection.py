"""A stored run as the command that repeats it, and the runs that a command's arguments mean."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from dcapm.data.registry import dataset_kind
from dcapm.errors import DcapmError, suggestion
from dcapm.options import OWN, as_typed, choices, contexts, flattened, select
from dcapm.run.config import read_config
from dcapm.run.identity import INCIDENTAL, is_protocol
from dcapm.store.rows import as_rows
from dcapm.study.runs import GROUPS, Run
from dcapm.study.stored import Stored

# These select no runs.
IGNORED = re.compile(
    rf"({'|'.join(INCIDENTAL)}|keep_maps|hydra[./].*"
    r"|metric(\.own\.(function|higher_is_better))?)$"
)
Given = Mapping[str, Sequence[Any]]  # a setting's values, of which a sweep has several


def stored_run(stored: Stored, name: str) -> Run:
    """With the settings that differ from the defaults. Without a record, those in its rows."""
    if history := stored.history.get(name):
        metrics = {k: v for record in history[::-1] for k, v in record["config"]["metric"].items()}
        config = vars(read_config(history[0]["config"])) | {"metric": metrics}
    else:
        (row,) = as_rows(stored.table(name)[:1])
        config = {key: row[key] for key in ("scale", "seed", "precision", "reference")}
        config |= {key: {"name": row[key]} for key in GROUPS}
        config["method"] |= row["options"]
        config["metric"] = {name: score["options"] for name, score in row["scores"].items()}
    config["metric"] = {k: v for k, v in config["metric"].items() if k in (OWN, *choices("metric"))}
    named = [(group, config[group]["name"]) for group in GROUPS]
    plain = Run((*named, ("scale", config["scale"])), tuple(config["metric"]))
    usual = settings_of(plain.set(seed=config["seed"])) | {"seed": plain.config.seed}
    given = {k: v for k, v in flattened(config).items() if k not in INCIDENTAL and v != {}}
    return plain.set({k: v for k, v in given.items() if k not in usual or usual[k] != v})


def settings_of(run: Run) -> dict[str, Any]:
    """All of them, by the keys of the command line."""
    dataset = run.config.dataset
    where = contexts(run["scale"], dataset_kind(dataset), is_protocol(dataset))
    return flattened(select(vars(run.config), where)) | {group: run[group] for group in GROUPS}


def candidates(stored: Stored, given: Given) -> list[str]:
    """The runs whose records do not plainly differ. It is far quicker than `select_runs`."""

    def differs(config: Mapping[str, Any], key: str, values: Sequence[Any]) -> bool:
        if key in GROUPS:
            return config[key]["name"] not in values
        own = config["seed"] if key == "seed" else flattened({"method": config["method"]}).get(key)
        numbers = all(isinstance(value, int | float) for value in (own, *values))
        return numbers and own not in values

    return [
        name
        for name in stored.names
        if not (history := stored.history.get(name))
        or not any(differs(history[0]["config"], *each) for each in given.items())
    ]


def select_runs(
    runs: dict[str, Run], given: Given, sweep: bool
) -> tuple[dict[str, Run], list[str]]:
    """Those that the arguments mean, and the arguments that mean none."""
    settings, absent = {name: settings_of(run) for name, run in runs.items()}, []
    known = {key for each in settings.values() for key in each}
    for key, values in given.items():
        if IGNORED.match(key):
            continue
        having = [n for n in settings if any(f"{k}.".startswith(f"{key}.") for k in settings[n])]
        if not having:
            raise DcapmError(f"No stored run has the setting {key!r}.{suggestion(key, known)}")
        # One method's option says nothing about the runs of other methods, so those stay.
        owners = {_owner(settings[name], key) for name in having}
        asked = [name for name in runs if _owner(settings[name], key) in owners]
        meant = [[name for name in asked if _means(runs[name], key, value)] for value in values]
        words = [f"{key}={as_typed(value)}" for value in values]
        if not any(meant):
            stored = dict.fromkeys(as_typed(settings[name].get(key)) for name in asked)
            raise DcapmError(f"No such run has {' or '.join(words)}. Stored: {', '.join(stored)}.")
        absent += [word for word, names in zip(words, meant, strict=True) if not names]
        runs = {n: run for n, run in runs.items() if n not in asked or any(n in m for m in meant)}
    # A sweep's command leaves the rest at its defaults, so other runs in the store stay out.
    for key in sorted(known - set(given)) if sweep else ():
        if not IGNORED.match(key) and not any(
            key.startswith(f"{g}.") for g in given.keys() - GROUPS - {"metric"}
        ):
            plain = {_choices(run) for run in runs.values() if not run.changes(key)}
            runs = {n: r for n, r in runs.items() if not r.changes(key) or _choices(r) not in plain}
    return runs, absent


def _owner(settings: Mapping[str, Any], key: str) -> Any:
    group, dotted, option = key.partition(".")
    function = group == "method" and option not in ("function", "power")
    return dotted and (settings.get(group), function and settings.get("method.function"))


def _choices(run: Run) -> tuple[Any, ...]:
    return *(run[group] for group in GROUPS), dict(run.settings).get("method.function")


def _means(run: Run, key: str, value: Any) -> bool:
    """Whether it is the same run with this argument as without."""
    if key in GROUPS:
        return bool(run[key] == value)
    if key.startswith("metric."):
        run = run.scored(*dict.fromkeys([*run.metrics, key.split(".")[1]]))
    try:
        return run.set({key: value}).spec.settings == run.spec.settings
    except DcapmError:
        return False
