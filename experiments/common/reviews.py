"""Tables 3 and 4: one review with its tokens highlighted by IG and by DCAPM."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from dcapm.data import Item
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


def _weighed(item: Item, *jobs: Job) -> dict[str, Any]:
    found = {}
    for job in jobs:
        batch = batch_of(job, [item])
        maps = job.method.explain(job.net, batch)
        (entropy,) = scores_of(job, batch, maps)["entropy"]
        found[title_of(job.method.name)] = {
            "prediction": class_names(job, batch)[0].lower(),
            "entropy": None if pd.isna(entropy) else entropy,
            "weights": batch.features.magnitude(maps.attribution)[batch.present].tolist(),
        }
    return found


def weigh(row: int, *jobs: Job) -> dict[str, Any]:
    """Each method's numbers for one review. They do not hold its words."""
    return _weighed(_review(jobs[0], row), *jobs)


def own_review(*jobs: Job, text: str) -> dict[str, Any]:
    item = Item("ours", lambda: text)
    return {"methods": _weighed(item, *jobs), "tokens": tokens_of(jobs[0], item)}


def read(row: int, job: Job) -> dict[str, Any]:
    return {"tokens": tokens_of(job, _review(job, row))}


def measures_of(
    base: Run, weights: Callable[..., Any], words: Callable[..., Any], own: str
) -> tuple[Measure, Measure, Measure]:
    """The numbers and the words of the paper's review, and both of our `own`."""
    runs = both_methods(base.set(samples=1).scored("entropy"))
    return (
        Measure(weights, runs, panel=True),
        Measure(words, [runs[0].scored()], private=True),
        Measure(own_review, runs, panel=True, options={"text": own}),
    )


def _rows(
    found: Mapping[str, Any], tokens: list[str] | None, paper: Mapping[str, str]
) -> list[list[Cell | Shaded | str]]:
    rows: list[list[Cell | Shaded | str]] = []
    for name, each in found.items():
        entropy = "no map" if each["entropy"] is None else f"{each['entropy']:.2f}"
        words = Shaded(tokens, each["weights"]) if tokens else "(not ours to publish)"
        beside = f"paper {paper[name]}" if paper else ""
        rows.append([name, each["prediction"], Cell(entropy, beside), words])
    return rows


def highlighted(results: Results, measures: Sequence[Measure], paper: Mapping[str, str]) -> Table:
    found = results.measured(measures[0])
    caption = (
        "A token's shade is the L2 norm of its attribution, relative to the review's largest. "
        "Entropy is in bits over tokens. The paper chose its review because the two entropies "
        "were close, and predicts negative."
    )
    try:
        tokens = results.measured(measures[1])["tokens"]
    except Missing as missing:
        tokens = None
        caption += f" Its words are left out. {missing}."
    rows = _rows(found, tokens, paper)
    with suppress(Missing):
        ours = results.measured(measures[2])
        rows += [["A review that we wrote"], *_rows(ours["methods"], ours["tokens"], {})]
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
