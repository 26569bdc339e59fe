"""Tables 3 and 4: one review with its tokens highlighted by IG and by DCAPM."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from dcapm.errors import DcapmError
from dcapm.run.job import Job

from .. import Cell, Measure, Missing, Results, Run, Shaded, Table, title_of
from .samples import batch_of, class_names, scores_of


def both_methods(base: Run) -> list[Run]:
    return [base.using("ig"), base.using("dcapm")]


def tokens_of(job: Job, item: Any) -> list[str]:
    return job.model.encoder.tokens(job.model.encoder(item.read()))


def _review(job: Job, row: int) -> Any:
    if row >= len(job.dataset.items):
        raise DcapmError(f"The paper's review is number {row + 1}, and this IMDB has fewer.")
    return job.dataset.items[row]


def weigh(row: int, *jobs: Job) -> dict[str, Any]:
    """Each method's numbers for one review. They do not hold its words."""
    found = {}
    for job in jobs:
        batch = batch_of(job, [_review(job, row)])
        maps = job.method.explain(job.net, batch)
        (entropy,) = scores_of(job, batch, maps)["entropy"]
        found[title_of(job.method.name)] = {
            "prediction": class_names(job, batch)[0].lower(),
            "entropy": None if pd.isna(entropy) else entropy,
            "weights": batch.features.magnitude(maps.attribution)[batch.present].tolist(),
        }
    return found


def read(row: int, job: Job) -> dict[str, Any]:
    return {"tokens": tokens_of(job, _review(job, row))}


def measures_of(
    base: Run, weights: Callable[..., Any], words: Callable[..., Any]
) -> tuple[Measure, Measure]:
    runs = both_methods(base.set(samples=1).scored("entropy"))
    return Measure(weights, runs), Measure(words, [runs[0].scored()], private=True)


def highlighted(
    results: Results, measures: tuple[Measure, Measure], paper: Mapping[str, str]
) -> Table:
    found = results.measured(measures[0])
    caption = (
        "A token's shade is the L2 norm of its attribution, relative to the review's largest. "
        "Entropy is in bits over tokens. The paper chose this review because the two entropies "
        "were close, and predicts negative."
    )
    try:
        tokens = results.measured(measures[1])["tokens"]
    except Missing as missing:
        tokens = ["·"] * len(found["IG"]["weights"])
        caption += f" Dots stand for the review's words. {missing}."
    rows = []
    for name, each in found.items():
        entropy = "no map" if each["entropy"] is None else f"{each['entropy']:.2f}"
        cells = (Cell(entropy, f"paper {paper[name]}"), Shaded(tokens, each["weights"]))
        rows.append([name, each["prediction"], *cells])
    data = pd.DataFrame(
        {
            "method": name,
            "prediction": each["prediction"],
            "entropy": each["entropy"],
            "paper": paper[name],
        }
        for name, each in found.items()
    )
    return Table(["Method", "Prediction", "Entropy", "Review"], rows, caption, data)
