"""Where dcapm keeps things, and how files come to appear whole or not at all."""

import math
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dcapm.errors import DcapmError

PATIENCE = 1.0  # seconds that finished work may wait, to be written together with more


def cache_dir() -> Path:
    """Downloads and fine-tuned checkpoints: `$DCAPM_CACHE`, else the user's cache folder."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("DCAPM_CACHE") or user_cache_path("dcapm")).expanduser()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden file to write, which takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def created(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """`durable` waits for the disk, so that a power cut cannot damage what the file replaces."""
    with writing(path), replacing(path) as partial, partial.open("wb") as file:
        yield file
        if durable:
            file.flush()
            os.fsync(file.fileno())


def write(path: Path, data: bytes, durable: bool = False) -> None:
    with created(path, durable) as file:
        file.write(data)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the place, which the error of a full disk does not."""
    try:
        yield
    except OSError as error:
        raise DcapmError(
            f"Could not write {path}: {error.strerror or error}. What was stored is intact. Make "
            "room or allow writing there, or choose another output_dir or $DCAPM_CACHE, and repeat "
            "the command."
        ) from error


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """One process at a time. The lock ends with its process, so a kill leaves none behind."""
    from filelock import FileLock

    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        held = FileLock(path).acquire()
    with held:
        yield


class Pace:
    """When to rewrite a file next. Entered around each write, it keeps them to 5% of the time."""

    def __init__(self) -> None:
        self._next = time.monotonic() + PATIENCE

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    def __enter__(self) -> None:
        self._start, self._next = time.monotonic(), math.inf

    def __exit__(self, *_: object) -> None:
        now = time.monotonic()
        self._next = now + max(PATIENCE, 19 * (now - self._start))
