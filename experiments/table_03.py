"""Table 3 (C.3): the paper's review #8, and how much weight goes to tokens without meaning."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
import torch

from dcapm.run.job import Job

from . import BEATS, Finding, Measure, Results, Run, Table, claim, on, output, title_of
from .common import reviews
from .common.readings import ON_TEXTS
from .common.rivals import ahead
from .common.samples import batch_of, items_of, share, stored_importance

SAMPLES = 50
ROW = 7
OWN = (
    "I had hoped for more, but the plot is a mess, the jokes fall flat, and it drags on for hours."
)
PAPER = {"IG": "5.9269", "DCAPM": "5.3265"}


def review_8_weights(*jobs: Job) -> dict[str, Any]:
    return reviews.weigh(ROW, *jobs)


def review_8_words(job: Job) -> dict[str, Any]:
    return reviews.read(ROW, job)


def meaningless(*jobs: Job) -> dict[str, Any]:
    """Each map's share on the special tokens and the commas."""
    batch = batch_of(jobs[0], items := items_of(jobs[0]))
    chosen = batch.present & ~batch.removable
    for row, item in zip(chosen, items, strict=True):
        commas = [token == "," for token in reviews.tokens_of(jobs[0], item)]
        row[: len(commas)] |= torch.tensor(commas, device=row.device)
    shares = {title_of(j.method.name): share(stored_importance(j, batch), chosen) for j in jobs}
    return {"shares": pd.DataFrame(shares | {"Equal weights": share(batch.present, chosen)})}


def runs(scale: str) -> list[Run]:
    return reviews.both_methods(on("imdb", "bert", scale))  # Figure 4's


def review(scale: str) -> tuple[Measure, ...]:
    return reviews.measures_of(on("imdb", "bert", scale), review_8_weights, review_8_words, OWN)


def counted(scale: str) -> Measure:
    return Measure(meaningless, runs(scale))


def measures(scale: str) -> Iterable[Measure]:
    return [*review(scale), counted(scale)]


@output("table_03", "Review 8, highlighted")
def layout(results: Results) -> Table:
    return reviews.highlighted(results, review(results.scale), PAPER)


@claim("C.3", "DCAPM puts less weight than IG on [CLS], [SEP] and commas.", BEATS, ON_TEXTS)
def cleaner(results: Results) -> Finding:
    shares = results.measured(counted(results.scale))["shares"]
    return ahead(shares, "DCAPM", ["IG"], "Share of a review's weight on those tokens")
