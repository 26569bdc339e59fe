"""Storing a run's results in a thread, in order, while the next ones are computed."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from dcapm.batch import Maps
from dcapm.store import Row, Store

PATIENCE = 1.0  # seconds for which scores and rows may wait for others, to be written together


class Writer:
    """At most one write is under way. Leaving the context, for any reason, stores all it has."""

    def __init__(self, store: Store, run: str) -> None:
        self.store, self.run = store, run
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._scores: dict[str, dict[str, Any]] = {}
        self._rows: list[Row] = []
        self._scores_due = self._rows_due = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._thread:
            self._send_scores()
            self._send_rows()
            self.wait()

    def wait(self) -> None:
        """Until the write under way has ended. Its error, if any, is raised here."""
        if self._writing:
            self._writing.result()

    def maps(self, keys: Sequence[str], found: Maps, seconds: Sequence[float]) -> None:
        failed, found = found.failed.tolist(), found.to("cpu")

        def save() -> None:
            for key, one, own, lost in zip(keys, found.split(1), seconds, failed, strict=True):
                if not lost:
                    self.store.save_attribution(key, one, own)

        self._start(save)

    def scores(self, scores: Iterable[tuple[str, str, Any]]) -> None:
        """Each is a map's key, the score's own key, and the score. Quick ones share a write."""
        for key, name, score in scores:
            self._scores.setdefault(key, {})[name] = score
        if time.monotonic() >= self._scores_due:
            self._send_scores()

    def rows(self, rows: list[Row]) -> None:
        """Rows can wait, since a repeat rebuilds them from the stored maps and scores."""
        self._send_scores()
        self._rows += rows
        if time.monotonic() >= self._rows_due:
            self._send_rows()

    def _send_scores(self) -> None:
        if scores := self._scores:
            self._start(lambda: self.store.add_scores(scores))
            self._scores, self._scores_due = {}, time.monotonic() + PATIENCE

    def _send_rows(self) -> None:
        def save() -> None:
            start = time.monotonic()
            self.store.save_rows(self.run, rows)
            # Their files are rewritten whole. Doing so more rarely as they grow keeps time linear.
            self._rows_due = start + max(PATIENCE, 20 * (time.monotonic() - start))

        if rows := self._rows:
            self._rows_due = math.inf  # until this write ends
            self._start(save)
            self._rows = []

    def _start(self, write: Callable[[], None]) -> None:
        self.wait()
        self._writing = self._thread.submit(write)
