"""Table 1: every method and control on ImageNet. The layout is ours: we lack the main text."""

from collections.abc import Iterable
from functools import partial

from . import (
    BEATS,
    THOROUGH,
    Finding,
    Results,
    Run,
    Table,
    claim,
    compare,
    on,
    output,
    stacked,
    title_of,
)
from .common.protocol import ADDED, CONTROLS, METHODS, METRICS, by_method
from .common.readings import HALF, Test, at_least_half, dcapm_wins, on_each, open_in

SAMPLES = 50
ONLY_SHOWN = (*ADDED, *CONTROLS)


def networks(scale: str) -> dict[str, Run]:
    names = ("vgg16", "resnet18", "inception_v3") if scale in THOROUGH else ("resnet18",)
    return {title_of(n): on("imagenet", n, scale).scored(*METRICS, "entropy") for n in names}


def sides(base: Run) -> dict[str, Run]:
    return by_method(base, (*METHODS, *ADDED, *CONTROLS))


def runs(scale: str) -> Iterable[Run]:
    return [run for base in networks(scale).values() for run in sides(base).values()]


@output("table_01", "All methods and controls on ImageNet")
def layout(results: Results) -> Table:
    bases = networks(results.scale)
    table = stacked({name: partial(compare, results, sides(base)) for name, base in bases.items()})
    table.caption += (
        " The paper's own Table 1 is not available. The rows after DCAPM are our additions; the "
        "last two are controls that ignore the input, and so change nothing for Dummy Consistency."
    )
    if results.scale not in THOROUGH:
        table.caption += " VGG16 and InceptionV3 are run only at the scales published and paper."
    return table


def _wins(
    results: Results, column: str, methods: Iterable[str] = METHODS, test: Test = dcapm_wins
) -> Finding:
    each = {name: by_method(base, methods) for name, base in networks(results.scale).items()}
    return on_each(results, each, column, test)


@claim(
    "C.7",
    "DCAPM's lead spans data domains: on ImageNet it has the best Non-Sensitivity.",
    BEATS,
    open_in("non_sensitivity"),
)
def non_sensitivity(results: Results) -> Finding:
    return _wins(results, "non_sensitivity")


@claim(
    "C.7",
    "On ImageNet too, DCAPM has the best Dummy Consistency.",
    BEATS,
    open_in("dummy_consistency"),
)
def consistency(results: Results) -> Finding:
    return _wins(results, "dummy_consistency")


@claim(
    "C.7",
    "On ImageNet too, DCAPM's DiffID is competitive with FullGrad and DGA.",
    HALF,
    open_in("diffid"),
    headline=3,
)
def competitive(results: Results) -> Finding:
    return _wins(results, "diffid", ("dcapm", "fullgrad", "dga"), at_least_half)


@claim("", "DCAPM's DiffID beats that of both controls, which ignore the model.", BEATS)
def controls(results: Results) -> Finding:
    return _wins(results, "diffid", ("dcapm", *CONTROLS))
