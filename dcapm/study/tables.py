"""The usual table: runs down the side and scores across, with any printed values beside ours."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from dcapm.batch import INCOMPLETE, LOST
from dcapm.metrics.registry import metric_fact, metric_names
from dcapm.report.document import Entry
from dcapm.report.formats import as_data
from dcapm.report.parts import Cell, Shaded, Table
from dcapm.report.statistics import estimate, interval, standing
from dcapm.study.results import Missing, failures, scores, why_undefined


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
    **{"oxford_pet": "Oxford-Pet", "coco": "COCO", "twomoons": "TwoMoons", "csv": "CSV"},
    **{"unsigned_ig": "Unsigned IG", "libra_fullgrad": "Libra FullGrad+", "minilm": "MiniLM"},
    **{"patch_diffid": "Patch DiffID", "contrast": "Centre x contrast", "signs": "Right signs"},
    **{"bert_base": "our fine-tuned BERT-Base"},
}


def title_of(name: str) -> str:
    """The name in print of a method, a metric, a network or a dataset."""
    return TITLES.get(name, name.replace("_", " ").capitalize())


QUANTITIES = {
    **{
        name: Quantity(title_of(name), metric_fact(name, "HIGHER_IS_BETTER"))
        for name in metric_names()
    },
    "diffid_logit": Quantity("DiffID on logits", True),
    "diffid_accuracy": Quantity("DiffID on accuracy", True),
    "diffid_blur": Quantity("DiffID, blur fill", True),
    "localisation_rank": Quantity("Localisation by rank", True),
    "seconds": Quantity("Seconds", False),
    "steps": Quantity("Steps", None),
}

HOW_TO_READ = (
    "Means with 95% bootstrap intervals, over the n samples that have a score. Bold: significantly "
    "better than every other row, whether empty maps are left out or given the worst score."
)
EMPTY_MAPS = ("left out", "worst score")  # the two ways in which each comparison is made
BRIEFLY = "Means with 95% bootstrap intervals; bold is significantly better than all others."
Printed = Mapping[str, Sequence[str]]  # a row's label to printed values, in column order


def tabulate(
    sides: Mapping[str, pd.DataFrame],
    labels: Sequence[str],
    columns: Sequence[str],
    paper: Printed | None = None,
    heading: str = "Method",
    own: Mapping[str, Quantity] | None = None,
    marks: Mapping[str, str] | None = None,
) -> Table:
    """`own` describes a user's metrics. `marks` follow a column's printed values."""
    quantities = QUANTITIES | dict(own or {})
    cells: dict[str, list[Cell | str]] = {label: [label] for label in labels}
    data, differences = [], []
    for place, column in enumerate(columns):
        try:
            values = scores(sides, column)
        except Missing:
            values = pd.DataFrame()
        top, *ways, winner = standing(values, quantities[column].higher, failures(sides, values))
        differences += [
            {"score": column, "row": top, "less": other, "empty_maps": way, **lead.facts()}
            for way, tested in zip(EMPTY_MAPS, ways, strict=True)
            for other, lead in tested.items()
        ]
        for label in labels:
            printed = "".join((paper or {}).get(label, ())[place : place + 1])
            beside = f"paper {printed}{(marks or {}).get(column, '')}" if printed else ""
            if label not in values:
                cells[label].append(Cell("not run", beside))
                continue
            found = estimate(values[label])
            rows = sides[label].loc[values.index]
            why = why_undefined(rows[~rows["status"].isin(LOST)], column).dropna()
            count = f"n={found.n}" + f", {len(why)} undefined" * bool(len(why))
            short = int((rows["status"] == INCOMPLETE).sum())
            count += f", {short} incomplete" * bool(short)
            below = "; ".join(filter(None, (count, beside)))
            cells[label].append(Cell(interval(found), below, bold=label == winner))
            facts = {"row": label, "score": column, **found._asdict(), **lost(sides[label])}
            facts |= {"undefined": len(why), "why_undefined": "; ".join(why.unique())}
            data.append(facts | {"best": label == winner, "paper": printed})
    for label in labels:
        cells[label].append(
            ", ".join(map(str, lost(sides[label]).values())) if label in sides else ""
        )
    header = [heading, *(quantities[column].heading for column in columns), "Empty, failed"]
    rows_of_cells, paired = list(cells.values()), pd.DataFrame(differences)
    return Table(header, rows_of_cells, HOW_TO_READ, pd.DataFrame(data), columns, paired)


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
    data, differences = (
        pd.concat({k: part(table) for k, table in tables.items()}, names=["block"]).reset_index(0)
        for part in (as_data, lambda table: pd.DataFrame(table.differences))
    )
    caption = max((table.caption for table in tables.values()), key=len)
    first = next(iter(tables.values()))
    return Table(first.header, rows, caption, data, first.scores, differences)


def entry_of(
    name: str, table: Table, caption: str | None, setting: str, caveats: str, compact: bool
) -> Entry:
    """A user's table. A paper has its own words for the `setting`, but needs the `caveats`."""
    title, small_print = caption or "Attribution methods compared", f"{table.caption} {setting}"
    short = " ".join(filter(None, (title + "." * (title[-1] not in ".!?"), BRIEFLY, caveats)))
    return Entry(name, title, table, small_print.strip(), compact=short * compact)


def lost(rows: pd.DataFrame) -> dict[str, int]:
    return {status: int((rows["status"] == status).sum()) for status in LOST}
