"""Figure 9 (C.5): does a tennis ball speak for a golden retriever, and does DCAPM show it?

The paper does not name its photo, and ImageNet has no masks. So the claim is tested with a ball
drawn into photos of dogs, against the same ball in grey.
"""

from typing import Any

import pandas as pd
import torch
from matplotlib.figure import SubFigure
from torch import Tensor

from dcapm.batch import Batch
from dcapm.data import Item, in_seeded_order
from dcapm.report.drawing import MAP_CAPTION, draw_picture
from dcapm.run.job import Job

from . import Finding, Measure, Plot, Results, Verdict, claim, judge, on, output
from .common.panels import SPREAD, Panel, Values, draw_heat, figure_of, grid
from .common.readings import open_in
from .common.rivals import ahead, draw_spread, means, summary
from .common.samples import as_maps, batch_of, importance, photos, share, sized

RETRIEVER, BALL = 207, 852  # ImageNet's classes
CENTRE, RADIUS = (0.8, 0.78), 0.13  # in sides of the photo: low on the right
FELT = {"Ball": (0.80, 0.90, 0.20), "Grey ball": (0.79, 0.79, 0.79)}  # equally bright
QUANTITIES = {
    "ball": "Logit of tennis ball",
    "retriever": "Logit of golden retriever",
    "share": "DCAPM's share on the ball",
}


def with_ball(pictures: Tensor, felt: tuple[float, ...]) -> tuple[Tensor, Tensor]:
    """Pictures in [0, 1] with a shaded ball and its seam, and the (H, W) pixels that it covers."""
    sides = zip(pictures.shape[2:], CENTRE, strict=True)
    y, x = torch.meshgrid(
        [(torch.linspace(0, 1, side).to(pictures) - at) / RADIUS for side, at in sides],
        indexing="ij",
    )
    inside = x.hypot(y) < 1
    seam = (((x + 0.4 * y).abs() - 1.25).hypot(y - 0.4 * x) - 0.85).abs() < 0.06
    light = 1 - 0.2 * (x + 0.3).hypot(y + 0.4) ** 2
    ball = torch.where(seam, 0.95, pictures.new_tensor(felt)[:, None, None]) * light
    return torch.where(inside, ball, pictures), inside


def dogs(job: Job) -> list[Item]:
    """Golden retrievers first, then the classes beside them, which are the other gun dogs."""
    ordered = in_seeded_order(job.dataset.items, job.config.seed)
    return sorted(ordered, key=lambda item: abs(job.label(item) - RETRIEVER))[: len(job.items)]


def planted(job: Job, felt: tuple[float, ...]) -> tuple[Batch, Tensor]:
    pictures = job.model.encoder.normalisation.undo(batch_of(job, dogs(job), RETRIEVER).inputs)
    pictures, inside = with_ball(pictures, felt)
    return batch_of(
        job, job.model.encoder.normalisation.apply(pictures), RETRIEVER
    ), inside.flatten()


def effects(job: Job) -> dict[str, Any]:
    tables = {name: pd.DataFrame() for name in QUANTITIES}
    for name, felt in FELT.items():
        batch, inside = planted(job, felt)
        logits = job.net.logits(batch.inputs).cpu().numpy()
        tables["ball"][name], tables["retriever"][name] = logits[:, [BALL, RETRIEVER]].T
        tables["share"][name] = share(importance(job, batch), inside)
    return tables


def examples(job: Job) -> dict[str, Any]:
    """Of the photos filed under tennis ball the one most like a retriever, then the first dog."""
    training = job.dataset.training() if job.dataset.training else []
    balls = [item for item in (*job.dataset.items, *training) if item.label == BALL][:200]
    real = batch_of(job, balls or dogs(job), RETRIEVER)
    best = int(job.net.score(real).argmax())
    batch = Batch.join([real[[best]], *(planted(job, felt)[0] for felt in FELT.values())])
    return {"photos": photos(batch), "maps": as_maps(importance(job, batch), batch)}


def measures(scale: str) -> tuple[Measure, Measure]:
    run = on("imagenet", "vgg16", scale)
    return (
        Measure(examples, [run.set(samples=1)], private=True),
        Measure(effects, [sized(run, 10, 50)]),
    )


def _draw_photos(part: SubFigure, values: Values) -> None:
    titles = ["Real photo", "", "Drawn ball", "", "Grey ball", ""]
    pairs = grid(part, [""], titles).reshape(-1, 2)
    for (left, right), photo, heat in zip(pairs, values["photos"], values["maps"], strict=True):
        draw_picture(left, photo.astype(float))
        draw_heat(right, heat, photo.astype(float))


def _draw_effects(part: SubFigure, values: Values) -> None:
    for axis, (name, title) in zip(part.subplots(1, 3), QUANTITIES.items(), strict=True):
        change = values[name]["Ball"] - values[name]["Grey ball"]
        draw_spread(axis, change.to_frame(""), title)
        axis.axvline(0, color="grey", lw=0.6)
    part.suptitle("The drawn ball less the grey one", size=9)


@output("figure_09", "Tennis balls and golden retrievers")
def layout(results: Results) -> Plot:
    shown, counted = measures(results.scale)
    about_maps = (
        "DCAPM's maps for golden retriever. The real photo is the one filed under tennis ball "
        f"that has the highest logit for that class. {MAP_CAPTION}"
    )
    about_effects = (
        "The paper does not name its photo, so we draw a ball into photos of dogs, and the same "
        "ball in grey as a control. The dogs are golden retrievers as far as the data has them, "
        f"and then related breeds. An empty map has no share. {SPREAD}"
    )
    return figure_of(
        results,
        Panel(shown, _draw_photos, 1.4, about_maps),
        Panel(
            counted,
            _draw_effects,
            1.3,
            about_effects,
            lambda values: summary(**{name: values[name] for name in QUANTITIES}),
        ),
    )


@claim(
    "C.5",
    "DCAPM reveals that a tennis ball counts as evidence for a golden retriever.",
    "A ball drawn into photos of dogs is compared with a grey one. Unless it significantly raises "
    "the retriever's logit, there is nothing to reveal. If it does, the claim holds if DCAPM gives "
    "it a significantly larger share of the map, and does not if a significantly smaller one.",
    open_in(),
)
def reveals(results: Results) -> Finding:
    values = results.measured(measures(results.scale)[1])
    cue, seen = (
        ahead(values[name], "Ball", ["Grey ball"], QUANTITIES[name], higher=True)
        for name in ("retriever", "share")
    )
    evidence = f"{QUANTITIES['ball']}: {means(values['ball'])}. {cue.evidence} {seen.evidence}"
    tests = cue.tests + seen.tests
    if cue.verdict == Verdict.HOLDS:
        return seen._replace(evidence=evidence, tests=tests)
    to_hold, to_fail = (max(cue.to_hold, count) for count in (seen.to_hold, seen.to_fail))
    return judge(False, False, evidence, to_hold=to_hold, to_fail=to_fail, tests=tests)
