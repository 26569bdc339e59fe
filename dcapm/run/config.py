"""The settings of one run. Checking them loads neither a model nor torch."""

import os
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from dcapm.errors import DcapmError
from dcapm.options import Count, Range, Seed, checked, select

Scale = Literal["smoke", "quick", "paper"]
PATHS = (("dataset", "path"), ("model", "weights"), ("model", "checkpoint"))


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
    reference: Literal["paper", "zero"]
    pool_size: Count
    data_dir: str | None
    output_dir: str
    device: str
    precision: Literal["fp32", "mixed"]
    batch_size: Count | Literal["auto"]
    shards: Count
    shard: Annotated[int, Range(0)]

    def __post_init__(self) -> None:
        if self.shard >= self.shards:
            raise DcapmError(f"shard counts from 0 and must be below shards={self.shards}.")


def read_config(values: dict[str, Any]) -> Config:
    """A composed config, checked. What depends on the kind of input is settled later."""
    scale = (str(values.get("scale")),)
    later = ("method", "metric")
    settled = {key: v if key in later else select(v, scale) for key, v in values.items()}
    for group, key in PATHS:  # so that a record means the same in every working folder
        given = (settled.get(group) or {}).get(key)
        path = os.path.expanduser(str(given))
        if given is not None and (key != "checkpoint" or os.path.isdir(path)):
            settled[group] = {**settled[group], key: os.path.abspath(path)}
    return Config(**checked(Config, settled, ""))
