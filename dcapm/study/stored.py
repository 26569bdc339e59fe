"""A store's runs, and their current rows: those of the data, network and code as last run."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dcapm.errors import DcapmError
from dcapm.hashing import digest, seeded
from dcapm.methods.registry import method_fact
from dcapm.metrics.registry import metric_fact
from dcapm.options import OWN
from dcapm.run.config import Config, read_config
from dcapm.run.identity import source_of, specify
from dcapm.scores import spread
from dcapm.sources import module_of, name_of
from dcapm.store import Store
from dcapm.store.rows import COLUMNS, as_frame, read_table, row_files
from dcapm.store.samples import pool_of, read_samples

Record = dict[str, Any]
REPLACED = "a later run with these settings has other references, code or weights"
REFERENCES = "the samples that its references are drawn from have changed"
GONE = "the sample is no longer in the data"


class Stored:
    """Rows are read run by run, when asked for.

    `fresh` names the runs that have just been checked against the present data and weights.
    """

    def __init__(self, folder: Path, fresh: Collection[str] = (), repairs: bool = False) -> None:
        self.store, self.folder, self.fresh = Store(folder, repairs), folder, set(fresh)
        self.files = row_files(self.store)
        self.records: dict[str, Record] = {}
        self.tables: dict[str, pa.Table] = {}  # of the runs that have no files of their own
        self.shared = self.files.pop("", [])
        self._unread = set(pc.unique(read_table(self.store, self.shared, ["run"])["run"]).tolist())
        self.add(self.store.records())
        self.measured: dict[str, list[Path]] = defaultdict(list)  # by name and key, newest first
        paths = (path for kind in ("measured", "panels") for path in folder.glob(f"{kind}/*.json"))
        for path in sorted(paths, key=lambda path: (-path.stat().st_mtime_ns, path)):
            *module, name, key, _ = path.stem.split("-")  # format 1 began with a module's name
            for stem in {"-".join([*module, name, key]), f"{name}-{key}"}:
                self.measured[stem].append(path)

    def add(self, records: dict[str, Record], rows: pa.Table | None = None) -> None:
        """Runs that have no files of their own."""
        if rows is not None:
            self._hold(rows)
        self.records = dict(sorted((self.records | records).items(), key=lambda r: -r[1]["time"]))
        self.history: dict[str, list[Record]] = defaultdict(list)  # by run, the newest first
        self.latest: dict[str, Any] = {}  # by topic, what the last run found
        self._unsigned: dict[str, list[Record]] = defaultdict(list)  # by `_family`
        self._newest: dict[tuple[str, str], str] = {}  # by source and signature, the last run
        self._current: dict[str, pd.DataFrame] = {}
        self._samples: dict[str, Any] = {}
        self._trainings: dict[str, Record | None] = {}
        for record in self.records.values():
            self.history[record["run"]].append(record)
            if "topics" not in record:
                record |= _described(record)
            self._unsigned[_family(record)].append(record)
            for topic, fact in (record["topics"] | record["news"]).items():
                self.latest.setdefault(topic, fact)

    def _hold(self, rows: pa.Table) -> None:
        for name in pc.unique(rows["run"]).to_pylist():
            self.tables[name] = rows.filter(pc.field("run") == name)
            self._unread.discard(name)

    def fetch(self, names: Iterable[str]) -> None:
        """Read these of the runs that share files, in one pass."""
        if wanted := self._unread.intersection(names):
            self._hold(read_table(self.store, self.shared, COLUMNS, sorted(wanted)))

    @property
    def names(self) -> list[str]:
        """Of the runs that have rows, the newest first."""
        known = self.files.keys() | self.tables.keys() | self._unread
        return [n for n in dict.fromkeys([*self.history, *sorted(known)]) if n in known]

    def last(self, name: str) -> Record:
        """The record of a run's last command. Empty if it is lost."""
        if not (history := self.history.get(name)):
            return {}
        for record in self._unsigned.pop(_family(history[0]), ()):
            if "signature" not in record:
                record |= _signed(record)
            self._newest.setdefault((record["source"], record["signature"]), record["run"])
        return history[0]

    def table(self, name: str) -> pa.Table:
        if name in self._unread:
            self.fetch(self._unread)
        if name in self.tables:
            return self.tables[name]
        return read_table(self.store, self.files.get(name, []), COLUMNS)

    def superseded(self, name: str) -> str:
        """Why none of a run's rows are current, if so."""
        record = self.last(name)
        for topic, fact in record.get("topics", {}).items():
            if self.latest[topic] != fact:
                return str(fact[0])
        signature = record.get("signature")
        return REPLACED if signature and self._newest[record["source"], signature] != name else ""

    def marked(self, name: str) -> pd.DataFrame:
        """A run's rows, with why each is `outdated_because`, and their present positions."""
        rows, record = as_frame(self.table(name)), self.last(name)
        source = record.get("source")
        rows["data_source"] = source or rows["dataset_fingerprint"]
        method = "".join(rows["method"][:1])
        revision = record.get("revision") or method_fact(method, "REVISION") or 0
        reasons = {"the method has changed": (rows["revision"] != revision) & (method != OWN)}
        if why := self.superseded(name):
            reasons[why] = True
        if source and source not in self._samples:
            self._samples[source] = read_samples(self.store, source).get("present")
        if source and (present := self._samples[source]):
            reasons |= self._against(present, rows, record)
        elif source and source != record["dataset"]["fingerprint"]:
            reasons |= self._by_other_runs(name, rows)
        masks = [np.broadcast_to(np.asarray(mask, bool), len(rows)) for mask in reasons.values()]
        return rows.assign(outdated_because=np.select(masks, list(reasons), "")).sort_values(
            "position"
        )

    def _against(self, present: Mapping[str, Any], rows: pd.DataFrame, record: Record) -> Record:
        source, pool = (
            record["source"],
            next(filter(None, (r.get("pool") for r in self.history[record["run"]])), None),
        )
        now = pd.DataFrame(
            [present.get(n, [None] * 2)[:2] for n in rows["sample_id"]], columns=[0, 1]
        )
        numbers = self.latest.get(digest("labels", source, *rows["weights"][:1]), {})
        label = rows["label"].astype(float).fillna(-1)
        renumbered = rows["label_name"].map(numbers).astype(float).fillna(label) != label
        data = self.latest[source]
        if (rows["dataset_fingerprint"] != data["fingerprint"]).any():
            order = seeded(present, int(rows["seed"][0])) if data.get("shuffled") else present
            places = {name: place for place, name in enumerate(order)}
            rows["position"] = (
                rows["sample_id"].map(places).fillna(rows["position"]).astype("Int64")
            )
        known = rows["content"].notna() & now[1].notna()
        return {
            REFERENCES: bool(pool) and pool != pool_of(present, record["config"]),
            GONE: [name not in present for name in rows["sample_id"]],
            "the sample has changed": known & (rows["content"] != now[1]),
            "its label has changed": (rows["label_name"].fillna("") != now[0].fillna(""))
            | renumbered,
        }

    def _by_other_runs(self, name: str, rows: pd.DataFrame) -> Record:
        """Format 1 kept no content of a user's data, but a changed sample gives another logit."""
        record, differs = self.last(name), pd.Series(False, rows.index)
        for other in self.names[: self.names.index(name)]:
            if self.last(other)["source"] == record["source"]:
                on = ["sample_id", "weights", "precision", "device"]
                both = rows.merge(as_frame(self.table(other)), "left", on, suffixes=("", "_"))
                plain = (both[["method", "method_"]] == "dcapm_plus").sum(axis=1) != 1
                apart = (both["score_start"] - both["score_start_"]).abs()
                moved = plain & (apart > 1e-3 * both["score_start"].abs().clip(1))
                differs |= (both["predicted"] != both["predicted_"]).fillna(False)
                differs |= (moved & (both["target"] == both["target_"])).fillna(False)
        earlier = rows["dataset_fingerprint"] != record["dataset"]["fingerprint"]
        return {"the data has changed": earlier | differs}

    def valid(self, rows: pd.DataFrame) -> list[dict[str, Any]]:
        """Each row's scores, less those of a metric that has changed since."""
        verdicts: dict[tuple[str, int, str], bool] = {}

        def holds(name: str, score: Record, weights: str) -> bool:
            if (key := (name, score["revision"], weights)) not in verdicts:
                current = metric_fact(name, "REVISION")
                if path := score["options"].get("function"):
                    code, current = self.latest.get(digest(score["options"], weights), (None, None))
                    current = (
                        current
                        if code == self.latest.get(digest("code", module_of(path)))
                        else None
                    )
                verdicts[key] = score["revision"] == current
            return verdicts[key]

        pairs = zip(rows["scores"], rows["weights"], strict=True)
        return [{n: s for n, s in each.items() if holds(n, s, weights)} for each, weights in pairs]

    def current(self, name: str, marked: pd.DataFrame | None = None) -> pd.DataFrame:
        """A run's current rows and scores, by sample id. `marked` spares reading them again."""
        if name not in self._current:
            rows = (self.marked(name) if marked is None else marked).query("outdated_because == ''")
            rows = spread(rows.assign(scores=self.valid(rows)))
            self._current[name] = rows.set_index("sample_id", drop=False).rename_axis(None)
        return self._current[name]

    def training(self, config: Config) -> Record | None:
        """Of the networks trained by these settings, the one that a report keeps to: that just
        checked, or else that with most rows. None if there are no rows of a trained one."""
        if (setup := _setup(config)) not in self._trainings:
            found: dict[str, tuple[bool, int, Record]] = {}
            for name in self.names:
                record = self.last(name)
                if record.get("setup") == setup and (training := record["model"]["training"]):
                    fresh, rows, _ = found.get(key := record["model"]["weights"], (False, 0, {}))
                    count = len(self.current(name))
                    found[key] = fresh or name in self.fresh, rows + count, training
            *_, rows, best = max(found.values(), key=lambda each: each[:2], default=(0, {}))
            self._trainings[setup] = best if rows else None
        return self._trainings[setup]

    def keeps_to(self, config: Config, training: Record) -> bool:
        chosen = self.training(config) if training else None
        return not chosen or all(chosen.get(k) == training.get(k) for k in ("examples", "loss"))

    def matching(self, signature: str) -> list[pd.DataFrame]:
        """The runs with these settings, the newest first. Each is on other data."""
        names = [name for name in self.names if self.last(name).get("signature") == signature]
        found = map(self.current, [name for name in names if name in self.fresh] or names)
        return [rows for rows in found if len(rows)]


def _described(record: Record) -> Record:
    """`topics` are what its rows rest on. `news` is what else it is the last word on."""
    config, dataset, weights = record["config"], record["dataset"], record["model"]["weights"]
    source = dataset.get("source") or source_of(config["dataset"], dataset["fingerprint"])
    if "source" not in dataset and not os.path.isabs(config["dataset"].get("path", os.sep)):
        source = digest(config["dataset"])  # format 1 does not say from where the path leads
    codes = {
        path: ("its function has changed", code) for path, code in record.get("code", {}).items()
    }
    topics, setup = {}, None
    news = {source: dataset} | {
        digest("code", module_of(path)): code for path, code in codes.items()
    }
    with suppress(DcapmError):  # made with a setting that this version lacks
        read = read_config(config)
        training = read.model["fine_tune"] and read.dataset.get("training")
        network = digest(source, read.model, training, read.target_function)
        topics[network], setup = ("the network has changed", weights), _setup(read)
    if (path := config["method"].get("function")) in codes:
        topics[digest("code", module_of(path))] = codes[path]
    if own := config["metric"].get(OWN):
        used = record["revisions"][name_of(own["function"])]
        news[digest(own, weights)] = codes[own["function"]], used
    if labels := record.get("labels"):
        numbers = {name: -1 if number is None else number for name, number in labels.items()}
        news[digest("labels", source, weights)] = numbers
    return {"source": source, "topics": topics, "news": news, "setup": setup}


def _setup(config: Config) -> str:
    return digest(config.dataset, config.model)


def _family(record: Record) -> str:
    """What all records share that can have one signature."""
    return " ".join(record["config"][group]["name"] for group in ("dataset", "model", "method"))


def _signed(record: Record) -> Record:
    """The rest of `_described`, which loads the method and so waits until it is asked for."""
    try:
        spec = specify(read_config(record["config"]), any_metric=True)
    except (DcapmError, ImportError):
        return {"signature": None, "revision": None}
    return {"signature": spec.signature, "revision": spec.method.revision}


def every_row(stored: Stored, names: Iterable[str]) -> pd.DataFrame:
    """Current or not, as `load_results` gives them."""
    parts = [stored.marked(name) for name in names]
    if not parts:
        parts = [as_frame(read_table(stored.store, [])).assign(data_source="", outdated_because="")]
    rows = pd.concat(parts, ignore_index=True)
    stale = [len(a) > len(b) for a, b in zip(rows["scores"], stored.valid(rows), strict=True)]
    why = rows.pop("outdated_because")
    why = why.mask((why == "") & np.array(stale, bool), "one of its metrics has changed")
    rows = rows.assign(outdated=why != "", outdated_because=why)
    return spread(rows).drop(columns=["reasons", "data_source"])


def load_results(output_dir: str | Path = "outputs") -> pd.DataFrame:
    """Every stored row: one per run and sample, with a column per option and per score."""
    if not (folder := Path(output_dir).expanduser()).is_dir():
        raise DcapmError(f"There is no folder {folder.absolute()}.")
    stored = Stored(folder)
    return every_row(stored, sorted(stored.names))
