"""Stores of made-up rows, with a known answer."""

import numpy as np

from dcapm.cli.tables import paper
from dcapm.hashing import digest
from dcapm.store import Store
from dcapm.store.rows import save_rows
from dcapm.study.report import build
from dcapm.study.stored import Stored

N = 30
SPREAD = np.random.default_rng(0).uniform(1, 2, N)


def store(
    folder,
    run,
    values,
    data="photos",
    weights="weights",
    size=1000,
    stale=False,
    training=None,
    columns=None,
):
    """Rows for `run` in which every metric has these values. NaN is an empty map.

    `columns` are further scores of its metrics of readings, each with its values.
    """
    method, metrics = run.spec.method, run.spec.metrics
    name = f"{run['method']}-{digest(run.signature, data, weights)[:10]}"
    record = {
        "run": name,
        "config": run.spec.resolved() | {"output_dir": str(folder)},
        "dataset": {"fingerprint": data, "size": size},
        "notes": [],
        "model": {"weights": weights, "training": training or {}},
        "environment": {"hardware": "an abacus CPU of old"},
    }
    shared = {key: run[key] for key in ("dataset", "model", "method", "scale")}
    shared |= {"run": name, "record": Store(folder).save_record(record), "part": "0"}
    shared |= {"seconds": 2.0}
    shared |= {"options": method.all_options, "revision": method.revision - stale}
    shared |= {"dataset_fingerprint": data, "weights": weights, "dataset_size": size, "label": 0}
    rows = []
    for position, value in enumerate(map(float, values)):
        empty = np.isnan(value)
        found = {
            metric.name: {
                "values": {metric.name: None if empty else value},
                "missing": {metric.name: "the map is empty"} if empty else {},
                "options": metric.options,
                "revision": metric.revision,
            }
            for metric in metrics
        }
        for column, each in (columns or {}).items():
            found[column.split(":")[0] + "_readings"]["values"][column] = float(each[position])
        row = {"sample_id": str(position), "position": position, "attribution": str(position)}
        rows.append(shared | row | {"status": "empty" if empty else "ok", "scores": found})
    save_rows(Store(folder), name, rows)
    return name


def verdicts(folder, name):
    report = build(Stored(folder), paper([name]), "quick")
    assert not report.errors
    claims = zip(paper([name])[0].claims, report.claims, strict=True)
    return {claim.function.__name__: judged for claim, judged in claims}
