"""The point that a path fades towards: the paper's black, or the mean colour."""

from . import BEATS, Finding, Results, Run, Table, beats, claim, compare, output
from .common.protocol import by_method, imagenet


def sides(scale: str) -> dict[str, Run]:
    methods = by_method(imagenet(scale, "diffid", "entropy"), ("dcapm", "ig"))
    return {
        f"{name}, {colour}": run.set(reference=reference)
        for name, run in methods.items()
        for colour, reference in (("black", "paper"), ("mean colour", "zero"))
    }


@output("reference", "The reference")
def layout(results: Results) -> Table:
    return compare(results, sides(results.scale), ("diffid", "entropy", "steps"))


@claim("", "DCAPM's DiffID is higher from the mean colour than from the paper's black.", BEATS)
def grey_is_better(results: Results) -> Finding:
    ours = {name: run for name, run in sides(results.scale).items() if run["method"] == "dcapm"}
    return beats(results.paired(ours), "DCAPM, mean colour", "diffid")
