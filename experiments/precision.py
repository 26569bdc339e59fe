"""Does mixed precision change DCAPM's results?"""

from . import (
    CLOSE,
    Finding,
    Results,
    Run,
    Table,
    all_of,
    claim,
    close_to,
    compare,
    on,
    output,
    title_of,
)

COLUMNS = ("diffid", "entropy")


def sides(scale: str) -> dict[str, Run]:
    base = on("imagenet", "resnet18", scale).scored(*COLUMNS)
    return {name: base.set(precision=name) for name in ("fp32", "mixed")}


@output("precision", "Mixed precision")
def layout(results: Results) -> Table:
    return compare(results, sides(results.scale), (*COLUMNS, "steps"), heading="Precision")


@claim("", "Mixed precision moves DCAPM's mean DiffID and entropy by less than 10%.", CLOSE)
def harmless(results: Results) -> Finding:
    paired = results.paired(sides(results.scale))
    return all_of({title_of(name): close_to(paired, "fp32", name, 0.1) for name in COLUMNS})
