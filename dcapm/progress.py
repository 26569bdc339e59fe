"""Progress bars that stay out of the way of short work and of log files."""

import sys
from typing import Any

from tqdm.auto import tqdm


def progress(title: str, total: float | None = None, **style: Any) -> "tqdm[Any]":
    interval = 0.1 if sys.stderr.isatty() else 15  # a log file keeps every line
    return tqdm(desc=title, total=total, delay=1, leave=False, mininterval=interval, **style)
