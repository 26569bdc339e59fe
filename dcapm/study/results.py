"""A store as the artefacts see it: rows found by their content, and a trail of what was read."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pandas as pd

from dcapm.batch import LOST
from dcapm.store.measured import read_measured
from dcapm.study.measures import Measure
from dcapm.study.runs import PRECISIONS, Run
from dcapm.study.stored import Stored

Side = TypeVar("Side", bound=Hashable)


class Missing(Exception):
    """Nothing is stored for what an output or a claim needs."""


class Source(NamedTuple):
    """What a caption must say about one run."""

    run: Run
    n: int
    dataset_size: int
    notes: list[str]
    hardware: str
    training: dict[str, Any]
    unscored: int = 0  # of the n: their map is empty or failed, or one of its scores is undefined


@dataclass
class Results:
    stored: Stored
    scale: str
    sources: list[Source] = field(default_factory=list)  # of all that has been read
    files: dict[Path, Measure] = field(default_factory=dict)  # the measures among it
    choice: Mapping[str, Any] = field(default_factory=dict)  # see `Run.varied`
    columns: Mapping[str, str] = field(default_factory=dict)  # a score, and what is read for it

    def under(self, **reading: Any) -> "Results":
        """With another `choice` or other `columns`. Captions do not describe what it reads."""
        return replace(self, sources=[], **reading)

    def rescored(self, rows: pd.DataFrame) -> pd.DataFrame:
        """With the scores of `columns` in their places."""
        for name, other in self.columns.items():
            rows = rows.assign(**{name: rows.get(other, float("nan"))})
            if "reasons" in rows:
                rows["reasons"] = [each | {name: each.get(other)} for each in rows["reasons"]]
        return rows

    def rows(self, run: Run) -> pd.DataFrame:
        """One run's rows, with the columns of `load_results`, indexed by sample id."""
        return self.paired({0: run})[0]

    def paired(self, runs: Mapping[Side, Run], partly: bool = False) -> dict[Side, pd.DataFrame]:
        """Each run's rows for the samples that all of them have, from one dataset and one set of
        weights. With `partly`, runs that are not stored are left out instead of raising `Missing`.

        Runs that name no precision share one: that in which the comparison is most complete.
        """
        runs = {side: run.varied(self.choice) for side, run in runs.items()}
        choices = [{side: run.over(each) for side, run in runs.items()} for each in PRECISIONS]
        tried = [(choice, *self._fullest(choice, partly)) for choice in choices]
        chosen, found, _ = max(tried, key=lambda each: self._completeness(each[1], runs))
        if not any(len(rows) for rows in found.values()):
            raise Missing(_no_rows(min((lacking for *_, lacking in tried), key=len)))
        for side, rows in found.items():
            self.sources += self.sources_of(chosen[side], rows)
        return {side: self.rescored(rows) for side, rows in found.items()}

    def _fullest(
        self, runs: Mapping[Side, Run], partly: bool
    ) -> tuple[dict[Side, pd.DataFrame], list[Run]]:
        """The rows on the data and weights that have most scores, and the runs that have none."""
        setups: dict[tuple[str, str], dict[Side, pd.DataFrame]] = defaultdict(dict)
        for side, run in runs.items():
            for rows in self.stored.matching(run.signature):
                training = self.stored.last(rows["run"].iloc[0])["model"]["training"]
                if not self.stored.keeps_to(run.config, training):
                    continue
                if not run.metrics or any(is_scored(rows, name).any() for name in run.metrics):
                    setup = (rows["data_source"].iloc[0], rows["weights"].iloc[0])
                    setups[setup][side] = rows
        fitting = [same_samples(s) for s in setups.values() if partly or len(s) == len(runs)]
        lacking = [r for side, r in runs.items() if not any(side in s for s in setups.values())]
        return max(fitting, key=lambda sides: sum(_evidence(sides, runs)), default={}), lacking

    def _completeness(
        self, sides: Mapping[Side, pd.DataFrame], runs: Mapping[Side, Run]
    ) -> tuple[int, int, int]:
        """First the cells that have scores, then the runs just checked, then the scores."""
        counts = _evidence(sides, runs)
        fresh = sum(rows["run"].isin(self.stored.fresh).any() for rows in sides.values())
        return sum(map(bool, counts)), int(fresh), sum(counts)

    def sources_of(self, run: Run, rows: pd.DataFrame) -> list[Source]:
        last = self.stored.last(rows["run"].iloc[0])
        records = (self.stored.records.get(name, last) for name in rows["record"].unique())
        machines = dict.fromkeys(record["environment"]["hardware"] for record in records if record)
        unscored = rows["status"].isin(LOST)
        for name in run.metrics:
            unscored |= why_undefined(rows, name).notna()
        sizes = len(rows), int(rows["dataset_size"].iloc[0])
        return [
            Source(run, *sizes, last["notes"], each, last["model"]["training"], int(unscored.sum()))
            for each in machines
        ]

    def measured(self, measure: Measure) -> dict[str, Any]:
        """What a measure's function returned: of several, the newest with the most samples."""
        return self.all_measured(measure, 1)[0]

    def all_measured(self, measure: Measure, most: int | None = None) -> list[dict[str, Any]]:
        stored = self.stored
        choices = [measure.varied(self.choice).over(each) for each in PRECISIONS]
        taken = {path: each for each in choices for path in stored.measured[each.stem]}
        found = {path: read_measured(stored.store, path) for path in taken}
        records = {
            p: r
            for p, r in found.items()
            if r
            and not any(map(stored.superseded, r.get("runs", ())))
            and stored.keeps_to(measure.runs[0].config, r["sources"][0]["training"])
        }
        # One that names no runs cannot be told to be fresh.
        fresh = {p: r for p, r in records.items() if set(r.get("runs", [""])) <= self.stored.fresh}
        records = fresh or records
        if not records and measure.private:
            raise Missing("It shows the dataset's content, so it needs the data and your own runs")
        if not records:
            raise Missing(f"{measure.name} has not been measured")
        sizes = {p: [(s["n"], s["dataset_size"]) for s in r["sources"]] for p, r in records.items()}
        chosen = sorted(records, key=sizes.__getitem__, reverse=True)
        measure = taken[chosen[0]]
        chosen = [path for path in chosen if taken[path] is measure][:most]
        for path in chosen:
            self.files[path] = measure
            pairs = zip(measure.runs, records[path]["sources"], strict=False)
            self.sources += [Source(run, **source) for run, source in pairs]
        return [records[path]["values"] for path in chosen]


def _no_rows(lacking: list[Run]) -> str:
    names = dict.fromkeys(f"{run['dataset']} with {run['model']}" for run in lacking)
    methods = dict.fromkeys(run["method"] for run in lacking)
    if not lacking:
        return "Its runs are stored, but share no samples, data or weights"
    return f"No rows of {', '.join(methods)} on {', '.join(names)} with these settings"


def _evidence(sides: Mapping[Side, pd.DataFrame], runs: Mapping[Side, Run]) -> list[int]:
    """How many scores each side has of each of its metrics."""
    counts = []
    for side, rows in sides.items():
        counts += [int(is_scored(rows, name).sum()) for name in runs[side].metrics] or [len(rows)]
    return counts


def same_samples(sides: Mapping[Side, pd.DataFrame]) -> dict[Side, pd.DataFrame]:
    """Those that every side has, with the same content wherever that is known."""
    common = next(iter(sides.values())).index
    for rows in sides.values():
        common = common.intersection(rows.index, sort=False)
    contents = pd.DataFrame(dict(enumerate(rows.get("content") for rows in sides.values())), common)
    codes = pd.factorize(contents.to_numpy(object).ravel())[0].reshape(contents.shape)
    common = common[((codes == codes.max(1, keepdims=True)) | (codes < 0)).all(1)]
    return {side: rows.loc[common] for side, rows in sides.items()}


def why_undefined(rows: pd.DataFrame, column: str) -> pd.Series:
    return rows["reasons"].map(lambda reasons: reasons.get(column))


def is_scored(rows: pd.DataFrame, column: str) -> pd.Series:
    """Where a score was attempted: it has a value, or a reason for having none."""
    tried = why_undefined(rows, column).notna()
    if column in rows:
        tried |= rows[column].notna()
    lost = rows["status"].isin(LOST)
    return (tried | lost) & (tried.any() or lost.all())


def scores(sides: Mapping[Side, pd.DataFrame], column: str) -> pd.DataFrame:
    """One column per side of `Results.paired` and one row per sample; NaN where undefined.

    Sides that never had this score are left out, and so are samples that a side has yet to score.
    """
    tried = {side: rows[is_scored(rows, column)] for side, rows in sides.items()}
    tried = {side: rows for side, rows in tried.items() if len(rows)}
    if not tried:
        raise Missing(f"No run has been scored by {column}")
    values = {s: rows.reindex(columns=[column])[column] for s, rows in same_samples(tried).items()}
    return pd.DataFrame(values).astype(float)


def failures(sides: Mapping[Side, pd.DataFrame], table: pd.DataFrame) -> pd.DataFrame:
    """Like a table of `scores`: true where the map is empty or failed."""
    lost = {side: rows["status"].isin(LOST) for side, rows in sides.items() if side in table}
    return pd.DataFrame(lost, table.index, table.columns)
