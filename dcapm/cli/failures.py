"""The end of a sweep. `conf/config.yaml` names this callback."""

import os
import sys
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

FAILURE = "failure.txt"


class ListFailures(Callback):
    """Ends a sweep by listing every job that failed, wherever its launcher ran it."""

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        files = Path(config.hydra.sweep.dir).glob(f"*/{FAILURE}")
        failures = [file.read_text("utf-8") for file in sorted(files, key=os.path.getmtime)]
        if failures:
            sys.exit("\n  ".join([f"Failed jobs ({len(failures)}):", *failures]))
