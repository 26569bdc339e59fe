"""Storing a run's results in a thread, in order, while the next ones are computed."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from dcapm.batch import Maps
from dcapm.files import Pace
from dcapm.scores import Row
from dcapm.store import Store
from dcapm.store.maps import add_scores, save_map
from dcapm.store.rows import save_rows


class Writer:
    """At most one write is under way. Leaving the context, for any reason, stores all it has."""

    def __init__(self, store: Store, run: str) -> None:
        self.store, self.run = store, run
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._scores: dict[str, dict[str, Any]] = {}
        self._rows: list[Row] = []
        self._scores_pace, self._rows_pace = Pace(), Pace()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._thread:
            self._send_scores()
            self._send_rows()
            self._wait()

    def maps(self, keys: Sequence[str], found: Maps, seconds: Sequence[float]) -> None:
        failed, found = found.failed.tolist(), found.to("cpu")

        def save() -> None:
            for key, one, own, lost in zip(keys, found.split(1), seconds, failed, strict=True):
                if not lost:
                    save_map(self.store, key, one, own)

        self._start(save)

    def scores(self, scores: Iterable[tuple[str, str, Any]]) -> None:
        """Each is a map's key, the score's own key, and the score. Quick metrics share a write."""
        for key, name, score in scores:
            self._scores.setdefault(key, {})[name] = score
        if self._scores_pace.due:
            self._send_scores()

    def rows(self, rows: list[Row]) -> None:
        """Rows can wait, since a repeat rebuilds them from the stored maps and scores.

        Their files are rewritten whole, so doing it for every batch would take quadratic time.
        """
        self._send_scores()
        self._rows += rows
        if self._rows_pace.due:
            self._send_rows()

    def _send_scores(self) -> None:
        def save() -> None:
            with self._scores_pace:
                add_scores(self.store, scores)

        if scores := self._scores:
            self._start(save)
            self._scores = {}

    def _send_rows(self) -> None:
        def save() -> None:
            with self._rows_pace:
                save_rows(self.store, self.run, rows)

        if rows := self._rows:
            self._start(save)
            self._rows = []

    def _start(self, write: Callable[[], None]) -> None:
        self._wait()
        self._writing = self._thread.submit(write)

    def _wait(self) -> None:
        """A write that failed raises here, and so stops all later ones: no row lacks its map."""
        if self._writing:
            self._writing.result()
