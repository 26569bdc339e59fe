"""Our variant, DCAPM+, beside the strongest baselines, and what each of its parts adds."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import pandas as pd

from dcapm.study.tables import tabulate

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

OURS = title_of("dcapm_plus")
COLUMNS = ("diffid", "diffid_blur", "road")
ABLATIONS: dict[str, dict[str, Any]] = {
    "No detail": {"detail": False},
    "No ratchet": {"ratchet": False},
    "No steering": {"steering": 0},
    "No smoothing": {"width": 0},
    "Credit by slope": {"credit": "slope"},
    "Mean reference only": {"references": ("mean",)},
    "No light blur": {"references": ("mean", "blur")},
    "Fading out only": {"directions": ("out",)},
    "Fading in only": {"directions": ("in",)},
    "Two rounds": {"rounds": 2},
}
CONTROLS = ("gradcam", "fullgrad", "centre")  # also scored with the detail of DCAPM+
VIT = {"model.checkpoint": "google/vit-base-patch16-224"}
LAST_BLOCK = "vit.layers.11.layernorm_before"

Runs = dict[str, Run]


def convolutional(scale: str) -> dict[str, Runs]:
    methods = ("dcapm_plus", "fullgrad", "gradcam")
    bases = {name: on("imagenet", name, scale, keep=True) for name in ("resnet18", "resnet50")}
    return {
        title_of(k): by_method(run.scored("diffid", "road"), methods) for k, run in bases.items()
    }


def transformers(scale: str) -> dict[str, Runs]:
    blocks = {}
    if scale != "smoke":  # no small network has its layers
        vit = exactly("imagenet", "huggingface", scale).set(VIT).scored("diffid")
        blocks["ViT-B/16 on ImageNet"] = by_method(vit, ("dcapm_plus", "gradcam"))
        blocks["ViT-B/16 on ImageNet"]["Grad-CAM, last block's norm"] = vit.using(
            "gradcam", layer=LAST_BLOCK
        )
    reviews = on("imdb", "bert", scale).scored("diffid")
    return blocks | {"IMDB": by_method(reviews, ("dcapm_plus", "ig"))}


def variants(scale: str) -> Runs:
    return by_method(on("imagenet", "resnet18", scale).scored("diffid"), ("dcapm_plus", "dcapm"))


def ablations(scale: str, dataset: str = "imagenet", metric: str = "diffid") -> Runs:
    base = on(dataset, "resnet18", scale).scored(metric)
    every = {OURS: {}, **ABLATIONS}
    return {name: base.using("dcapm_plus", **options) for name, options in every.items()}


def on_dummies(scale: str) -> Runs:
    return ablations(scale, "planted", "filler_auc")


def details(scale: str) -> Runs:
    ours = convolutional(scale)["ResNet18"][OURS]
    sides = {OURS: ours, f"{OURS} without detail": ours.using("dcapm_plus", detail=False)}
    for name in CONTROLS:
        sides[f"{title_of(name)} with detail"] = ours.using("detailed", of=name)
        sides[title_of(name)] = ours.using(name)
    return sides


def blurred(run: Run) -> Run:
    return run.scored("diffid").set({"metric.diffid.fill": "blur"})


def runs(scale: str) -> Iterable[Run]:
    both = [*convolutional(scale).values(), ablations(scale), details(scale)]
    others = [*transformers(scale).values(), variants(scale), on_dummies(scale)]
    plain = [run for sides in (*both, *others) for run in sides.values()]
    return plain + [blurred(run) for sides in both for run in sides.values()]


def _with_blur(results: Results, sides: Mapping[str, Run], partly: bool) -> dict[str, pd.DataFrame]:
    """Paired rows, with the blur fill's DiffID, which is another run's, as one more column."""
    wanted = {(name, False): run for name, run in sides.items()}
    wanted |= {(name, True): blurred(run) for name, run in sides.items()}
    paired = results.paired(wanted, partly)
    joined = {name: rows for (name, blur), rows in paired.items() if not blur}
    for name in [name for name in joined if (name, True) in paired]:
        joined[name] = joined[name].assign(diffid_blur=paired[name, True].get("diffid"))
    return joined


def _table(results: Results, sides: Runs, columns: tuple[str, ...]) -> Table:
    return tabulate(_with_blur(results, sides, partly=True), list(sides), columns)


@output("dcapm_plus", "DCAPM+ on convolutional networks")
def layout(results: Results) -> Table:
    blocks = convolutional(results.scale)
    return stacked({k: partial(_table, results, sides, COLUMNS) for k, sides in blocks.items()})


@output("dcapm_plus_transformers", "DCAPM+ on transformers")
def on_transformers(results: Results) -> Table:
    blocks = transformers(results.scale)
    return stacked({name: partial(compare, results, sides) for name, sides in blocks.items()})


@output("dcapm_plus_ablation", "What each part of DCAPM+ adds")
def ablation(results: Results) -> Table:
    table = _table(results, ablations(results.scale), (*COLUMNS[:2], "steps"))
    table.caption += " Each row changes one option. Steps count the gradient passes."
    return table


@output("dcapm_plus_dummies", "What each part of DCAPM+ does for known dummies")
def ablation_on_dummies(results: Results) -> Table:
    table = compare(results, on_dummies(results.scale))
    table.caption += " Each row changes one option."
    return table


@output("dcapm_plus_detail", "What the detail of DCAPM+ earns by itself")
def detail(results: Results) -> Table:
    table = _table(results, details(results.scale), COLUMNS)
    table.caption += (
        " Detail favours the pixels that are far from their reference, and never asks the model. "
        "Removing those changes a picture most, so it can raise the DiffID of any map."
    )
    return table


@claim("", "DCAPM+ has a higher DiffID than DCAPM.", BEATS)
def beats_dcapm(results: Results) -> Finding:
    return beats(results.paired(variants(results.scale)), OURS, "diffid")


@claim("", "On ResNets, it beats FullGrad and Grad-CAM by both DiffIDs and by ROAD.", BEATS)
def beats_baselines(results: Results) -> Finding:
    def among(sides: Runs) -> Finding:
        return beats(_with_blur(results, sides, partly=False), OURS, *COLUMNS)

    return all_of({k: attempt(among, sides) for k, sides in convolutional(results.scale).items()})


@claim("", "On transformers, its DiffID beats Grad-CAM's on photos and IG's on reviews.", BEATS)
def beats_on_transformers(results: Results) -> Finding:
    def among(sides: Runs) -> Finding:
        return beats(results.paired(sides), OURS, "diffid")

    return all_of({k: attempt(among, sides) for k, sides in transformers(results.scale).items()})
