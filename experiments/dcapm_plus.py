"""Our variant, DCAPM+, before the judges: beside the strongest peers, and with parts taken away."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from . import (
    BEATS,
    Finding,
    Results,
    Run,
    Table,
    all_of,
    attempt,
    beats,
    claim,
    compare,
    exactly,
    on,
    output,
    stacked,
    title_of,
)
from .common.protocol import by_method

SAMPLES = 50
OURS = title_of("dcapm_plus")
REMOVAL = ("patch_diffid", "road")
GRADIENTS = ("ig", "eg", "guided_ig", "smoothgrad", "saliency", "input_x_gradient", "dcapm")
ON_TEXTS = ("dcapm_plus", "ig", "input_x_gradient", "libra_fullgrad")
OUTSIDE = {"layercam": "LayerCAM", "lrp": "LRP", "legrad": "LeGrad"}
QUICK = {"references": ("blur",), "rounds": 1, "steps": 6}
ABLATIONS: dict[str, dict[str, Any]] = {
    "Mean reference only": {"references": ("mean",)},
    "One round": {"rounds": 1},
    "Two steps": {"steps": 2},
    "Last layer only": {"layers": 1},
    "No hidden layer": {"layers": 0},
}
VIT = {"model.checkpoint": "google/vit-base-patch16-224"}

Runs = dict[str, Run]


def _outside(base: Run, *names: str) -> Runs:
    return {OUTSIDE[name]: base.using("own", function=f"dcapm.peers:{name}") for name in names}


def _convolutional(base: Run, lrp: bool = True) -> Runs:
    ours = by_method(base, ("dcapm_plus", "gradcam", "fullgrad", "dga"))
    return ours | _outside(base, "layercam", *["lrp"] * lrp)


def _resnet(scale: str, *metrics: str) -> Run:
    return on("imagenet", "resnet18", scale).scored(*metrics)


def on_resnet(scale: str) -> Runs:
    base = _resnet(scale, *REMOVAL, "single_deletion")
    return _convolutional(base) | by_method(base, ["contrast"])


def on_others(scale: str) -> dict[str, Runs]:
    if scale == "smoke":  # no small network stands for them
        return {"ResNet18": _convolutional(_resnet(scale, *REMOVAL))}
    vgg, convnext, vit = (
        exactly("imagenet", name, scale).scored(*REMOVAL)
        for name in ("vgg16", "convnext", "huggingface")
    )
    vit = vit.set(VIT)
    return {
        "VGG16": _convolutional(vgg),
        "ConvNeXt-T": _convolutional(convnext, lrp=False),  # zennit has no rule for LayerNorm
        "ViT-B/16": by_method(vit, ("dcapm_plus", "libra_fullgrad")) | _outside(vit, "legrad"),
    }


def on_grids(scale: str) -> Runs:
    base = on("grid", "resnet18", scale).scored("localisation")
    return _convolutional(base) | by_method(base, ("contrast", "edges"))


def beside_gradients(scale: str) -> Runs:
    return by_method(_resnet(scale, "patch_diffid", "single_deletion"), ("dcapm_plus", *GRADIENTS))


def on_texts(scale: str) -> dict[str, Runs]:
    """By the judge's column."""
    mixed = on("mixed", "distilbert", scale, keep=True)
    return {
        "signs": by_method(mixed.scored("signs"), ON_TEXTS),
        "localisation_rank": by_method(
            on("shortcut", "minilm", scale, keep=True).scored("localisation"), ON_TEXTS
        ),
        "patch_diffid": by_method(
            on("imdb", "distilbert", scale, keep=True).scored("patch_diffid"), ON_TEXTS
        ),
    }


def ablations(scale: str) -> Runs:
    base = _resnet(scale, *REMOVAL)
    every = {OURS: {}, **ABLATIONS, "In 12 passes": QUICK}
    ours = {name: base.using("dcapm_plus", **options) for name, options in every.items()}
    return ours | by_method(base, ["gradcam"])


def runs(scale: str) -> Iterable[Run]:
    tables = [on_resnet(scale), on_grids(scale), beside_gradients(scale), ablations(scale)]
    tables += [*on_others(scale).values(), *on_texts(scale).values()]
    return [run for sides in tables for run in sides.values()]


@output("dcapm_plus", "DCAPM+ on ResNet18")
def layout(results: Results) -> Table:
    return compare(results, on_resnet(results.scale))


@output("dcapm_plus_networks", "DCAPM+ on other networks")
def networks(results: Results) -> Table:
    blocks = on_others(results.scale)
    return stacked({name: partial(compare, results, sides) for name, sides in blocks.items()})


@output("dcapm_plus_grids", "DCAPM+ on grids of four classes")
def grids(results: Results) -> Table:
    table = compare(results, on_grids(results.scale), ("localisation", "localisation_rank"))
    table.caption += " A map that ignores the class scores 0.25."
    return table


@output("dcapm_plus_gradients", "DCAPM+ beside the methods of input gradients")
def gradients(results: Results) -> Table:
    return compare(results, beside_gradients(results.scale))


def _on_text(results: Results, *columns: str) -> Table:
    return compare(results, on_texts(results.scale)[columns[0]], columns)


@output("dcapm_plus_signs", "DCAPM+ on sentences that praise and blame")
def signs(results: Results) -> Table:
    return _on_text(results, "signs")


@output("dcapm_plus_shortcut", "DCAPM+ on planted words")
def shortcut(results: Results) -> Table:
    return _on_text(results, "localisation_rank", "localisation")


@output("dcapm_plus_reviews", "DCAPM+ on reviews")
def reviews(results: Results) -> Table:
    return _on_text(results, "patch_diffid")


@output("dcapm_plus_ablation", "What each option of DCAPM+ adds")
def ablation(results: Results) -> Table:
    table = compare(results, ablations(results.scale), (*REMOVAL, "steps"))
    table.caption += " Steps count the gradient passes."
    return table


def _wins(results: Results, sides: Runs, *columns: str) -> Finding:
    return beats(results.paired(sides), OURS, *columns)


def _each(parts: Mapping[str, Callable[[], Finding]]) -> Finding:
    return all_of({name: attempt(part) for name, part in parts.items()})


@claim("", "On ResNet18, DCAPM+ beats every peer by patch DiffID and by ROAD.", BEATS)
def beats_on_resnet(results: Results) -> Finding:
    return _wins(results, on_resnet(results.scale), *REMOVAL)


@claim("", "It does so on VGG16, ConvNeXt-T and ViT-B/16 too.", BEATS)
def beats_on_others(results: Results) -> Finding:
    blocks = on_others(results.scale)
    return _each({k: partial(_wins, results, sides, *REMOVAL) for k, sides in blocks.items()})


@claim("", "In grids it finds the right photo better than every peer, by mass and rank.", BEATS)
def beats_on_grids(results: Results) -> Finding:
    return _wins(results, on_grids(results.scale), "localisation", "localisation_rank")


@claim("", "By single deletion it beats DCAPM and every method of input gradients.", BEATS)
def beats_gradients(results: Results) -> Finding:
    return _wins(results, beside_gradients(results.scale), "single_deletion")


@claim("", "On texts it beats every peer by signs, planted words and patch DiffID.", BEATS)
def beats_on_texts(results: Results) -> Finding:
    judges = on_texts(results.scale).items()
    return _each({s[OURS]["dataset"]: partial(_wins, results, s, column) for column, s in judges})
