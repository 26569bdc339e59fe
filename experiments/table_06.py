"""Table 6 (C.7): Flowers and Oxford-Pet."""

from collections.abc import Iterable
from functools import partial

from . import (
    BEATS,
    Finding,
    Results,
    Run,
    Table,
    all_of,
    attempt,
    claim,
    compare,
    on,
    output,
    stacked,
    title_of,
)
from .common.protocol import (
    HALF,
    METHODS,
    METRICS,
    Test,
    at_least_half,
    by_method,
    dcapm_wins,
    read_every_way,
)

PAPER = {
    "flowers": {
        "IG": ("0.014", "0.00168", "0.20642"),
        "EG": ("0.022", "0.00167", "0.13257"),
        "Saliency": ("0.011", "0.00167", "0.08691"),
        "Input x Gradient": ("0.018", "0.00170", "0.07141"),
        "FullGrad": ("0.061", "0.00131", "0.00913"),
        "DGA": ("0.061", "0.00138", "0.07214"),
        "AGI": ("0.023", "0.00171", "0.17358"),
        "RFA": ("0.044", "0.00101", "0.00232"),
        "DCAPM": ("0.067", "0.00018", "0.00027"),
    },
    "oxford_pet": {
        "IG": ("0.004", "0.00158", "0.19507"),
        "EG": ("0.005", "0.00160", "0.08331"),
        "Saliency": ("0.003", "0.00160", "0.04385"),
        "Input x Gradient": ("0.004", "0.00163", "0.02281"),
        "FullGrad": ("0.027", "0.00094", "0.00430"),
        "DGA": ("0.028", "0.00101", "0.03326"),
        "AGI": ("0.006", "0.00154", "0.16858"),
        "RFA": ("0.023", "0.00071", "0.00196"),
        "DCAPM": ("0.015", "0.00017", "0.00031"),
    },
}


def sides(dataset: str, scale: str) -> dict[str, Run]:
    base = on(dataset, "vgg16", scale).scored(*METRICS)
    return by_method(base, [method for method in METHODS if method != "lpi"])


def runs(scale: str) -> Iterable[Run]:
    return [run for dataset in PAPER for run in sides(dataset, scale).values()]


@output("table_06", "Flowers and Oxford-Pet")
def layout(results: Results) -> Table:
    return stacked(
        {
            title_of(dataset): partial(compare, results, sides(dataset, results.scale), paper=paper)
            for dataset, paper in PAPER.items()
        }
    )


def _on_both(results: Results, column: str, test: Test = dcapm_wins) -> Finding:
    each = {title_of(dataset): sides(dataset, results.scale) for dataset in PAPER}
    return all_of({k: attempt(read_every_way, results, r, column, test) for k, r in each.items()})


@claim("C.7", "On Flowers and Oxford-Pet, DCAPM has the best Non-Sensitivity.", BEATS)
def non_sensitivity(results: Results) -> Finding:
    return _on_both(results, "non_sensitivity")


@claim("C.7", "On Flowers and Oxford-Pet, DCAPM has the best Dummy Consistency.", BEATS)
def consistency(results: Results) -> Finding:
    return _on_both(results, "dummy_consistency")


@claim("C.7", "On Flowers, DCAPM has the highest DiffID.", BEATS)
def faithful(results: Results) -> Finding:
    return read_every_way(results, sides("flowers", results.scale), "diffid")


@claim("C.7", "On Flowers and Oxford-Pet, its DiffID is competitive with FullGrad and DGA.", HALF)
def competitive(results: Results) -> Finding:
    return _on_both(results, "diffid", at_least_half)
