"""Table 4 (C.3): the paper's review #18, explained on BERT-Large."""

from typing import Any

from dcapm.run.job import Job

from . import Measure, Results, Table, on, output
from .common import reviews

ROW = 17
OWN = "A quiet film about two sisters, beautifully acted, and far funnier than its poster suggests."
PAPER = {"IG": "5.5144", "DCAPM": "5.1440"}


def review_18_weights(*jobs: Job) -> dict[str, Any]:
    return reviews.weigh(ROW, *jobs)


def review_18_words(job: Job) -> dict[str, Any]:
    return reviews.read(ROW, job)


def measures(scale: str) -> tuple[Measure, ...]:
    return reviews.measures_of(
        on("imdb", "bert_large", scale), review_18_weights, review_18_words, OWN
    )


@output("table_04", "Review 18, highlighted")
def layout(results: Results) -> Table:
    return reviews.highlighted(results, measures(results.scale), PAPER)
