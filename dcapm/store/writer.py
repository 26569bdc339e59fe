"""Storing a run's results in a thread, in order, while the next ones are computed."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, Self

from dcapm.batch import Maps
from dcapm.files import Pace
from dcapm.scores import Row
from dcapm.store.maps import Shelf
from dcapm.store.rows import save_rows


class Writer:
    """At most one write is under way. Leaving the context, for any reason, stores all it has."""

    def __init__(self, shelf: Shelf, run: str, keep_maps: bool = True) -> None:
        self.shelf, self.run, self.keep_maps = shelf, run, keep_maps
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
        if self.keep_maps:
            each = zip(keys, found.to("cpu").split(1), seconds, found.failed.tolist(), strict=True)
            good = {key: (one, own) for key, one, own, failed in each if not failed}
            self._start(partial(self.shelf.save_maps, good))

    def scores(self, scores: Iterable[tuple[str, str, Any]]) -> None:
        """Each is a map's key, the score's own key, and the score. Quick metrics share a write."""
        for key, name, score in scores if self.keep_maps else ():
            self._scores.setdefault(key, {})[name] = score
        if self._scores_pace.due:
            self._send_scores()

    def rows(self, rows: list[Row]) -> None:
        """Rows can wait, since a repeat rebuilds them from any stored maps and scores.

        Their files are rewritten whole, so doing it for every batch would take quadratic time.
        """
        self._send_scores()
        self._rows += rows
        if self._rows_pace.due:
            self._send_rows()

    def _send_scores(self) -> None:
        def save() -> None:
            with self._scores_pace:
                self.shelf.add_scores(scores)

        if scores := self._scores:
            self._start(save)
            self._scores = {}

    def _send_rows(self) -> None:
        def save() -> None:
            with self._rows_pace:
                save_rows(self.shelf.store, self.run, rows)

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
