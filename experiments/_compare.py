"""The usual table: runs down the side and scores across, with the paper's values beside ours."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import NamedTuple

import pandas as pd

from dcapm.metrics import metric_names
from dcapm.report.formats import as_data
from dcapm.report.parts import Cell, Shaded, Table
from dcapm.report.statistics import best, estimate, interval

from ._results import Missing, Results, scores
from ._runs import Run


class Quantity(NamedTuple):
    title: str
    higher: bool | None  # whether higher is better; None if neither is

    @property
    def heading(self) -> str:
        return self.title + {True: " ↑", False: " ↓", None: ""}[self.higher]


TITLES = {
    **{"dcapm": "DCAPM", "dcapm_plus": "DCAPM+", "ig": "IG", "eg": "EG", "dga": "DGA"},
    **{"agi": "AGI", "rfa": "RFA", "lpi": "LPI", "fullgrad": "FullGrad", "gradcam": "Grad-CAM"},
    **{"smoothgrad": "SmoothGrad", "guided_ig": "Guided IG", "centre": "Centre prior"},
    **{"input_x_gradient": "Input x Gradient", "diffid": "DiffID", "road": "ROAD"},
    **{"non_sensitivity": "Non-Sensitivity", "dummy_consistency": "Dummy Consistency"},
    **{"dummy_consistency_kept": "Consistency (kept)", "filler_auc": "Filler AUC"},
    **{"resnet18": "ResNet18", "resnet50": "ResNet50", "vgg16": "VGG16", "convnext": "ConvNeXt-T"},
    **{"inception_v3": "InceptionV3", "bert": "BERT-Base", "bert_large": "BERT-Large"},
    **{"distilbert": "DistilBERT", "mlp": "MLP", "imagenet": "ImageNet", "imdb": "IMDB"},
    **{"oxford_pet": "Oxford-Pet", "coco": "COCO", "twomoons": "TwoMoons"},
}


def title_of(name: str) -> str:
    """The name in print of a method, a metric, a network or a dataset."""
    return TITLES.get(name, name.replace("_", " ").capitalize())


QUANTITIES = {
    **{
        name: Quantity(title_of(name), import_module(f"dcapm.metrics.{name}").HIGHER_IS_BETTER)
        for name in metric_names()
    },
    "diffid_logit": Quantity("DiffID on logits", True),
    "diffid_accuracy": Quantity("DiffID on accuracy", True),
    "diffid_blur": Quantity("DiffID, blur fill", True),
    "seconds": Quantity("Seconds", False),
    "steps": Quantity("Steps", None),
}

HOW_TO_READ = (
    "Means with 95% bootstrap intervals, over the n samples that have a score. Bold: significantly "
    "better than every other row, each on the samples where both have a score."
)
NOT_COMPARABLE = (
    "Paper values marked * are on an unknown scale: not comparable with ours in size, only in "
    "their order."
)
Printed = Mapping[str, Sequence[str]]  # a row's label to the paper's values, in column order


def compare(
    results: Results,
    runs: Mapping[str, Run],
    columns: Sequence[str] = (),
    paper: Printed | None = None,
    heading: str = "Method",
) -> Table:
    """A row per run and a column per score: by default, the first run's metrics."""
    columns = columns or next(iter(runs.values())).metrics
    return tabulate(results.paired(runs, partly=True), list(runs), columns, paper, heading)


def tabulate(
    sides: Mapping[str, pd.DataFrame],
    labels: Sequence[str],
    columns: Sequence[str],
    paper: Printed | None = None,
    heading: str = "Method",
) -> Table:
    cells: dict[str, list[Cell | str]] = {label: [label] for label in labels}
    data = []
    for place, column in enumerate(columns):
        try:
            values = scores(sides, column)
        except Missing:
            values = pd.DataFrame()
        winner = best(values, QUANTITIES[column].higher)
        for label in labels:
            printed = "".join((paper or {}).get(label, ())[place : place + 1])
            beside = f"paper {printed}{'*' * (column != 'entropy')}" if printed else ""
            if label not in values:
                cells[label].append(Cell("not run", beside))
                continue
            found = estimate(values[label])
            why = _undefined(sides[label].loc[values.index], column)
            count = f"n={found.n}" + f", {len(why)} undefined" * bool(len(why))
            below = "; ".join(filter(None, (count, beside)))
            cells[label].append(Cell(interval(found), below, bold=label == winner))
            facts = {"row": label, "score": column, **found._asdict(), **lost(sides[label])}
            facts |= {"undefined": len(why), "why_undefined": "; ".join(why.unique())}
            data.append(facts | {"best": label == winner, "paper": printed})
    for label in labels:
        cells[label].append(
            ", ".join(map(str, lost(sides[label]).values())) if label in sides else ""
        )
    header = [heading, *(QUANTITIES[column].heading for column in columns), "Empty, failed"]
    caption = f"{HOW_TO_READ} {NOT_COMPARABLE}" if paper else HOW_TO_READ
    return Table(header, list(cells.values()), caption, pd.DataFrame(data))


def stacked(blocks: Mapping[str, Callable[[], Table]]) -> Table:
    """Tables with the same columns, each under its heading. Only some of them need be stored."""
    tables, rows, reasons = {}, list[Sequence[Cell | Shaded | str]](), []
    for heading, make in blocks.items():
        try:
            tables[heading] = make()
            rows += [[heading], *tables[heading].rows]
        except Missing as missing:
            rows.append([f"{heading}: not run"])
            reasons.append(str(missing))
    if not tables:
        raise Missing(". ".join(dict.fromkeys(reasons)))
    data = pd.concat(
        {heading: as_data(table) for heading, table in tables.items()}, names=["block"]
    )
    caption = max((table.caption for table in tables.values()), key=len)
    return Table(next(iter(tables.values())).header, rows, caption, data.reset_index("block"))


def _undefined(rows: pd.DataFrame, column: str) -> pd.Series:
    """The reason, for each sample that has a map but no such score."""
    reasons = rows["missing"][rows["status"] == "ok"]
    return reasons.str.extract(f"(?:^|; ){column}: ([^;]*)", expand=False).dropna()


def lost(rows: pd.DataFrame) -> dict[str, int]:
    return {status: int((rows["status"] == status).sum()) for status in ("empty", "failed")}
