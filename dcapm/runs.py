"""`dcapm runs`: one line for each stored run."""

import argparse
import json
import shlex
from dataclasses import asdict
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dcapm.cli import compose
from dcapm.errors import DcapmError
from dcapm.options import as_typed, flattened, read_conf, select

if TYPE_CHECKING:
    import pandas as pd

# These change no number, so one run may have been made with several values of each.
INCIDENTAL = ("samples", "data_dir", "output_dir", "device", "batch_size", "shards", "shard")


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "dcapm runs",
        description="List the stored runs: their samples, their metrics, and the settings that "
        "differ from the defaults. With samples= and metric=, those repeat or extend a run.",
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

    lines = [("Run", "Samples", "Metrics", "Settings")]
    for run, rows in load_results(folder).groupby("run"):
        states = rows["status"][rows["status"] != "ok"].value_counts().to_dict()
        states["outdated"] = rows["outdated"].sum()
        remarks = ", ".join(f"{count} {state}" for state, count in states.items() if count)
        samples = f"{len(rows)} ({remarks})" if remarks else str(len(rows))
        scored = [name for name in metric_names() if name in rows and rows[name].notna().any()]
        lines.append((str(run), samples, ",".join(scored) or "none", _settings(folder, rows)))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _settings(folder: Path, rows: "pd.DataFrame") -> str:
    last = rows.iloc[-1]
    names = [f"{key}={last[key]}" for key in ("dataset", "model", "method")]
    names += [] if last["scale"] == "quick" else [f"scale={last['scale']}"]
    try:
        config = json.loads((folder / "runs" / f"{last['record']}.json").read_bytes())["config"]
        defaults = _defaults(*names, metrics=tuple(config["metric"]))
    except (OSError, ValueError) as error:  # the rows are worth listing all the same
        why = "a choice that no longer exists" if isinstance(error, DcapmError) else "no record"
        return f"{' '.join(names)} (and perhaps more: it has {why})"
    changed = [
        f"{'' if key in defaults else '+'}{key}={as_typed(value)}"
        for key, value in flattened(config).items()
        if key not in INCIDENTAL and value != defaults.get(key, {})
    ]
    return shlex.join(names + changed)


@cache
def _defaults(*overrides: str, metrics: tuple[str, ...]) -> dict[str, Any]:
    """The config of these choices alone, settled as a run's record is."""
    config = compose([*overrides, f"metric=[{','.join(metrics) or 'none'}]"])
    kind = import_module(f"dcapm.data.{config.dataset.get('source', config.dataset['name'])}").KIND
    return flattened(select(asdict(config), (config.scale, kind)))
