"""Batches to rows, written once. The Python calls, the runner and the experiments enter here."""

import math
from collections.abc import Iterator, Sequence

from dcapm.batch import Batch, Explained, Maps, regroup
from dcapm.classifier import Classifier
from dcapm.methods import Method
from dcapm.metrics import Case, Metric
from dcapm.scores import Row, Score


class Memory:
    """Scores that need no computing. This one keeps none; the runner's is the store."""

    def recall(self, metric: Metric, case: Case) -> list[Score | None]:
        return [None] * len(case)

    def keep(self, metric: Metric, case: Case, scores: list[Score]) -> None:
        pass


def scored(
    net: Classifier,
    method: Method,
    metrics: Sequence[Metric],
    explained: Explained,
    size: int,
    memory: Memory | None = None,
) -> Iterator[dict[int, Row]]:
    """Rows by `Batch.index`, for at least `size` samples at a time."""
    memory = memory or Memory()
    for batch, found in regroup(explained, size):
        case, rows = Case(batch, found, net, method), _outcomes(method, batch, found)
        for metric in metrics:
            known = dict(enumerate(memory.recall(metric, case)))
            if lacking := [place for place, score in known.items() if score is None]:
                part = case if len(lacking) == len(case) else case[lacking]
                memory.keep(metric, part, new := metric.score(part))
                known |= zip(lacking, new, strict=True)
            for row, score in zip(rows, known.values(), strict=True):
                row["scores"][metric.name] = dict(score or {}) | settings_of(metric)
        yield dict(zip(batch.index, rows, strict=True))


def assess(
    net: Classifier, method: Method, metrics: Sequence[Metric], batch: Batch, found: Maps | None
) -> list[Row]:
    """One batch's rows, in its order. Without `found`, the method explains it first."""
    found = method.explain(net, batch) if found is None else found
    # Many passes' worth at a time: enough to refill paths, with bounded working memory.
    size = 8 * net.rows_per_pass(batch.features.shape)
    parts = zip(
        batch.replace(index=list(range(len(batch)))).split(size), found.split(size), strict=True
    )
    return [row for rows in scored(net, method, metrics, parts, size) for row in rows.values()]


def settings_of(metric: Metric) -> Row:
    return {"options": metric.options, "revision": metric.revision}


def _outcomes(method: Method, batch: Batch, found: Maps) -> list[Row]:
    columns = {
        "target": batch.target.tolist(),
        "status": found.status,
        "steps": found.steps.tolist(),
        "stop_reason": found.stop_reason,
        "score_start": found.score_start.tolist(),
        "score_end": [None if math.isnan(end) else end for end in found.score_end.tolist()],
        "gap": [math.nan] * len(found) if found.gap is None else found.gap.tolist(),
        "note": found.note,
    }
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return [row | {"options": method.all_options, "scores": {}} for row in rows]
