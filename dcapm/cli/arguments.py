"""What a user types, as Hydra needs it, and Hydra's errors as a user needs them."""

import os
import re
from collections.abc import Iterable
from typing import Any

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from dcapm.errors import DcapmError, suggestion, unknown
from dcapm.options import CONF, GROUPS, OWN, choices, flattened, read_conf
from dcapm.run.config import Config, read_config

# What `metric=` of a table may name besides metrics.
COLUMNS = ("diffid_logit", "diffid_accuracy", "localisation_rank", "seconds", "steps")
VERBATIM = (
    *("data_dir", "output_dir", "dataset.path", "dataset.text_column", "dataset.label_column"),
    *("model.checkpoint", "model.weights", "labels"),
)


def compose(words: Iterable[str]) -> Config:
    """The checked config of the run that these command-line arguments describe."""
    return read_config(composed(words))


def composed(words: Iterable[str]) -> Any:
    arguments = overrides(words, sweep=False)
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            return OmegaConf.to_container(hydra.compose("config", arguments), resolve=True)
    except (HydraException, OmegaConfBaseException) as error:
        raise DcapmError(reworded(error)) from None


def parsed(words: Iterable[str]) -> tuple[dict[str, list[Any]], bool]:
    """Each setting's values, as a sweep would read them, and whether any has several."""
    parser, given, sweep = OverridesParser.create(), {}, False
    for each in parser.parse_overrides(overrides(words, sweep=True)):
        values = [None if each.is_delete() else each.value()]
        if each.is_sweep_override():
            texts = each.sweep_string_iterator()
            values = [parser.parse_override(f"key={text}").value() for text in texts]
            sweep = sweep or each.key_or_group != "metric"
        given[each.key_or_group] = values
    return given, sweep


def overrides(words: Iterable[str], sweep: bool) -> list[str]:
    found = []
    for word in words:
        key, _, value = word.partition("=")
        if key in GROUPS:
            found.append(f"{key}={_chosen(key, value)}")
        elif value.startswith("[") and key in _settings(only=dict):
            # Hydra would merge a list into a default such as {default: [...]}, and fail.
            found += [f"~{key}", f"+{word}"]
        else:
            found.append(_quoted(word, sweep))
    # The options of a user's function are in no file, so Hydra would want a + for each.
    methods = [name for word in found if word[:7] == "method=" for name in re.split(r"\W", word)]
    own = (f"metric.{OWN}.", *["method."] * (OWN in methods))
    return [f"++{word}" if word.startswith(own) else word for word in found]


def _chosen(group: str, value: str) -> str:
    """Catch a misspelt choice before the first job of a sweep. A glob means the built-in ones."""
    if value.startswith("glob("):
        glob = OverridesParser.create().parse_override(f"key={value}").value()
        return ",".join(glob.filter(choices(group))) if isinstance(glob, Glob) else value
    for name in (part.strip("[]'\" ") for part in value.split(",") if "(" not in value):
        if name and name not in (*choices(group), OWN, *COLUMNS * (group == "metric")):
            raise unknown(group, name, choices(group))
    return value


def _settings(only: type = object) -> list[str]:
    """The keys of all choices in all groups, or only those whose default has one type."""
    files = [read_conf("config")]
    files += [{group: read_conf(f"{group}/{name}")} for group in GROUPS for name in choices(group)]
    files += [{group: read_conf(f"{group}/{OWN}")} for group in ("method", "metric")]
    return [k for file in files for k, value in flattened(file).items() if isinstance(value, only)]


def _quoted(argument: str, sweep: bool) -> str:
    """Let paths and names be typed as in any command. Hydra's grammar stops at é or a bracket."""
    key, _, value = argument.partition("=")
    if key.lstrip("+") not in VERBATIM or value[:1] in ("", "'", '"') or value == "null":
        return argument
    parts = [os.path.expanduser(part) for part in value.split(",")]
    whole = os.path.exists(value := os.path.expanduser(value))
    several = sweep and key.lstrip("+") not in ("output_dir", "labels")
    several = several and not re.search(r"\s,|,\s", value)
    if several and whole and len(parts) > 1 and all(map(os.path.exists, parts)):
        raise DcapmError(f"{argument} names one path, and also several. Quote the ones you mean.")
    parts = parts if several and not whole else [value]
    return f"{key}={','.join(QuotedString(part, Quote.single).with_quotes() for part in parts)}"


def reworded(error: Exception) -> str:
    """Hydra's advice is for those who write configs: `+key=` would only hide a typo, for one."""
    message = str(error).strip().splitlines()[0]
    quoted = "".join(message.split("'")[1:2])
    if message.startswith("Ambiguous value"):
        lists = (
            " For one run with several, use 'metric=[a,b]'." if quoted.startswith("metric=") else ""
        )
        return f"{quoted} gives several values. Add -m to run each of them.{lists}"
    if message.startswith("Multiple values for"):
        return f"{message.partition('.')[0]}. Choose it without the +."
    if message.startswith("Could not append"):
        return "A setting that exists takes no +: write key=value."
    if not message.startswith(("Could not override '", "Could not delete")):
        advice = "Settings are typed as key=value; quote a value with symbols: key='\"a, b\"'."
        return f"{message.rstrip('.')}. {advice}"
    keys = [*GROUPS, *_settings()]
    if quoted.startswith(("method.arguments.", "model.arguments.")):
        return f"Unknown setting {quoted!r}. To add an argument, write +{quoted}=..."
    hint = " It belongs to another choice." if quoted in keys else suggestion(quoted, keys)
    return f"Unknown setting {quoted!r}.{hint} Add --help to your choices to list their settings."
