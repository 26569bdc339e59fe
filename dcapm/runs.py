"""`dcapm runs`: one line for each stored run."""

import argparse
import json
import shlex
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dcapm.cli import compose
from dcapm.config import Config
from dcapm.options import as_typed, flattened, read_conf, select

if TYPE_CHECKING:
    import pandas as pd

# These change no number, so one run may have been made with several values of each.
INCIDENTAL = ("samples", "data_dir", "output_dir", "device", "batch_size", "shards", "shard")


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "dcapm runs",
        description="List the stored runs: their samples, and the arguments that differ from the "
        "defaults. With samples=, those repeat or extend a run.",
    )
    default = f"output_dir={read_conf('config')['output_dir']}"
    parser.add_argument("folder", nargs="?", default=default, metavar="output_dir=FOLDER")
    folder = Path(parser.parse_args(argv[1:]).folder.removeprefix("output_dir=")).expanduser()
    if not (folder / "rows").is_dir():
        print(f"No runs are stored in {folder.absolute()}. Name another folder as output_dir=...")
        return
    print(listing(folder))


def listing(folder: Path) -> str:
    from dcapm.metrics import metric_names
    from dcapm.store import load_results

    lines = [("Run", "Samples", "Arguments")]
    for run, rows in load_results(folder).groupby("run"):
        states = rows["status"][rows["status"] != "ok"].value_counts().to_dict()
        states["outdated"] = rows["outdated"].sum()
        remarks = ", ".join(f"{count} {state}" for state, count in states.items() if count)
        samples = f"{len(rows)} ({remarks})" if remarks else str(len(rows))
        # A metric that is undefined for a whole run is still named among the reasons.
        tried = " ".join(rows["missing"]).split()
        scored = [n for n in metric_names() if f"{n}:" in tried or (n in rows and rows[n].count())]
        lines.append((str(run), samples, _arguments(folder, rows.iloc[-1], scored)))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _arguments(folder: Path, row: "pd.Series", metrics: list[str]) -> str:
    words = [f"{key}={row[key]}" for key in ("dataset", "model", "method")]
    words += [] if row["scale"] == read_conf("config")["scale"] else [f"scale={row['scale']}"]
    metric = f"metric=[{','.join(metrics)}]" if metrics else "metric=none"
    try:
        config = json.loads((folder / "runs" / f"{row['record']}.json").read_bytes())["config"]
        defaults = _defaults(config)
    except (OSError, ValueError):  # the rows are worth listing all the same
        return f"{shlex.join([*words, metric])}  # perhaps more: its record or a choice is gone"
    changed = [
        f"{'' if key in defaults else '+'}{key}={as_typed(value)}"
        for key, value in flattened(config).items()
        if key not in INCIDENTAL and value != defaults.get(key, {})
    ]
    return shlex.join([*words, *changed, metric])


def _defaults(config: dict[str, Any]) -> dict[str, Any]:
    """What a record's config would be with its choices alone."""
    from dcapm.data import dataset_kind

    dataset, model, method = (config[group]["name"] for group in ("dataset", "model", "method"))
    values = asdict(_composed(dataset, model, config["scale"]))
    values["method"] = {**read_conf("config")["method"], **read_conf(f"method/{method}")}
    values["metric"] = {name: read_conf(f"metric/{name}")[name] for name in config["metric"]}
    return flattened(select(values, (config["scale"], dataset_kind(values["dataset"]))))


@cache
def _composed(dataset: str, model: str, scale: str) -> Config:
    return compose([f"dataset={dataset}", f"model={model}", f"scale={scale}"])
