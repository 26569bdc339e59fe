"""Experiments: each file names the runs that it needs and prints a table from their rows."""

import subprocess
import sys

import pandas as pd

import dcapm
from dcapm.report.statistics import estimate

DCAPM = (sys.executable, "-c", "from dcapm.cli import main; main()")


def rows_of(name: str, *overrides: str) -> pd.DataFrame:
    """Run what is missing of a sweep, in its own folder. The command line may add overrides."""
    folder = f"outputs/{name}"
    command = [*DCAPM, "-m", *overrides, *sys.argv[1:], f"output_dir={folder}"]
    if code := subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
        sys.exit(code)
    return dcapm.load_results(folder)


def by_sample(rows: pd.DataFrame, side: str, value: str) -> pd.DataFrame:
    """One column per side and one row per sample, so that differences are paired."""
    if rows.duplicated([side, "sample_id"]).any():
        sys.exit("The experiment's folder holds runs with other settings too. Move it aside.")
    return rows.pivot(index="sample_id", columns=side, values=value).astype(float)


def cell(values: pd.Series) -> str:
    found = estimate(values)
    return f"{found}, n={found.n}"
