"""Does mixed precision change DCAPM's results?"""

from functools import partial

from . import (
    CLOSE,
    THOROUGH,
    Finding,
    Results,
    Run,
    Table,
    all_of,
    attempt,
    claim,
    close_to,
    compare,
    on,
    output,
    stacked,
    title_of,
)

COLUMNS = ("diffid", "entropy")


def blocks(scale: str) -> dict[str, dict[str, Run]]:
    bases = [on("imagenet", "resnet18", scale)]
    bases += [on("imagenet", "vgg16", scale).set(samples=8)] * (scale in THOROUGH)
    return {
        title_of(base["model"]): {
            k: base.scored(*COLUMNS).set(precision=k) for k in ("fp32", "mixed")
        }
        for base in bases
    }


def runs(scale: str) -> list[Run]:
    return [run for sides in blocks(scale).values() for run in sides.values()]


@output("precision", "Mixed precision")
def layout(results: Results) -> Table:
    table = partial(compare, results, columns=(*COLUMNS, "steps"), heading="Precision")
    return stacked({name: partial(table, sides) for name, sides in blocks(results.scale).items()})


@claim("", "Mixed precision moves DCAPM's mean DiffID and entropy by less than 10%.", CLOSE)
def harmless(results: Results) -> Finding:
    def close(sides: dict[str, Run]) -> Finding:
        paired = results.paired(sides)
        return all_of({title_of(name): close_to(paired, "fp32", name, 0.1) for name in COLUMNS})

    return all_of({name: attempt(close, sides) for name, sides in blocks(results.scale).items()})
