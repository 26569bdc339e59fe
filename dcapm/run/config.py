"""The settings of one run. Checking them loads neither a model nor torch."""

import os
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from dcapm.errors import DcapmError
from dcapm.options import Count, Range, Seed, as_typed, checked, select

Scale = Literal["smoke", "quick", "published", "paper"]
PATHS = (("dataset", "path"), ("model", "weights"), ("model", "checkpoint"))
NAME = r"""\s*("[^"]*"|'[^']*'|[^\s,:{}"'][^,:{}]*?)\s*"""
PAIR = f"{NAME}:{NAME}(?:,|(?=}}))"


@dataclass(frozen=True, kw_only=True)
class Config:
    """`conf/config.yaml`. Each group is checked by the code that it configures."""

    scale: Scale
    dataset: dict[str, Any]
    model: dict[str, Any]
    method: dict[str, Any]
    metric: dict[str, Any] | None
    samples: Annotated[int, Range(1)]
    seed: Seed
    target: Annotated[int, Range(0)] | str
    against: Annotated[int, Range(0)] | str | None
    target_function: str | None
    labels: str | None  # as typed: a class's name need not be a key that a config can have
    reference: Literal["paper", "zero", "neutral", "mean"]
    output: Literal["softmax", "sigmoid", "value"] | None
    pool_size: Count
    data_dir: str | None
    output_dir: str
    keep_maps: bool
    device: str
    precision: Literal["fp32", "mixed"]
    batch_size: Count | Literal["auto"]
    shards: Count
    shard: Annotated[int, Range(0)]

    def __post_init__(self) -> None:
        if self.shard >= self.shards:
            raise DcapmError(f"shard counts from 0 and must be below shards={self.shards}.")
        if self.against is not None and self.target == "predicted":
            raise DcapmError("against= needs a target= to set against it: a class, or label.")
        if self.target_function and self.target != "predicted":
            raise DcapmError("target_function= takes the place of target= and against=.")
        given_labels(self.labels)


def given_labels(typed: str | None) -> dict[str, str | None] | str | None:
    """The pairs of `labels={neg:NEGATIVE,1:"1 star"}`, or the name of a rule."""
    if typed is None or typed in ("numbers", "order"):
        return typed
    if not re.fullmatch(rf"{{(?>{PAIR})*\s*}}", typed.strip()):
        raise DcapmError(
            f"labels={typed} cannot be read. Pair the data's classes with the model's, all in "
            """single quotes for the shell: 'labels={neg:NEGATIVE,1:"1 star"}'. A name with a """
            "comma or colon needs the double quotes. Or use labels=numbers or labels=order."
        )
    pairs: dict[str, str | None] = {}
    for key, value in re.findall(PAIR, typed):
        if _unquoted(key) in pairs:
            raise DcapmError(f"labels names the class {key} twice.")
        pairs[_unquoted(key)] = None if value == "null" else _unquoted(value)
    return pairs


def _unquoted(name: str) -> str:
    return name[1:-1] if name[0] in "\"'" else name


def read_config(values: dict[str, Any]) -> Config:
    """A composed config, checked. What depends on the kind of input is settled later."""
    scale = (str(values.get("scale")),)
    later = ("method", "metric")
    settled = {key: v if key in later else select(v, scale) for key, v in values.items()}
    settled.setdefault("keep_maps", True)  # the records of formats 1 and 2 lack it
    if (labels := values.get("labels")) is not None:  # a YAML file gives a mapping
        settled["labels"] = as_typed(labels)
    if (recipe := (settled.get("dataset") or {}).get("training")) and "precision" in recipe:
        # It counts only where it is set, so that earlier runs keep their signatures.
        recipe = {key: v for key, v in recipe.items() if key != "precision" or v is not None}
        settled["dataset"] = settled["dataset"] | {"training": recipe}
    if settled.get("target") is None:  # a grid's prediction is any of its four classes
        settled["target"] = "label" if settled["dataset"].get("name") == "grid" else "predicted"
    if settled.get("reference") == "auto":
        own = {"csv": "neutral", "mixed": "neutral", "shortcut": "neutral", "table": "mean"}
        settled["reference"] = own.get(settled["dataset"].get("name"), "paper")
    for group, key in PATHS:  # so that a record means the same in every working folder
        given = (settled.get(group) or {}).get(key)
        path = os.path.expanduser(str(given))
        if given is not None and (key != "checkpoint" or os.path.isdir(path)):
            settled[group] = {**settled[group], key: os.path.abspath(path)}
    return Config(**checked(Config, settled, ""))
