"""Which metrics are fooled by maps that never ask the model."""

from . import Results, Run, Table, compare, on, output
from .common.protocol import by_method

METRICS = ("diffid", "deletion", "patch_diffid", "single_deletion", "road")


def sides(scale: str) -> dict[str, Run]:
    base = on("imagenet", "resnet18", scale).scored(*METRICS)
    return by_method(base, ("gradcam", "contrast", "centre", "edges", "random"))


@output("controls", "Maps that never ask the model")
def layout(results: Results) -> Table:
    table = compare(results, sides(results.scale))
    table.caption += " Only Grad-CAM asks the model, so a sound metric sets it in bold."
    return table
