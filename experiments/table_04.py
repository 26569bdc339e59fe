"""Table 4 (C.3): the paper's review #18, explained on BERT-Large."""

from typing import Any

from dcapm.job import Job

from . import Measure, Results, Table, _reviews, on, output

ROW = 17
PAPER = {"IG": "5.5144", "DCAPM": "5.1440"}


def weights(*jobs: Job) -> dict[str, Any]:
    return _reviews.weigh(ROW, *jobs)


def words(job: Job) -> dict[str, Any]:
    return _reviews.read(ROW, job)


def measures(scale: str) -> tuple[Measure, Measure]:
    return _reviews.measures_of(on("imdb", "bert_large", scale), weights, words)


@output("table_04", "Review 18, highlighted")
def layout(results: Results) -> Table:
    return _reviews.highlighted(results, measures(results.scale), PAPER)
