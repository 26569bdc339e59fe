"""Figure 11 (C.8): the mask, the picture and the score along DCAPM's path."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import SubFigure

from dcapm.features import Pixels
from dcapm.report.drawing import draw_picture
from dcapm.run.job import Job

from . import COLOURS, Finding, Measure, Plot, Results, below, claim, on, output
from .common.panels import DEMO, Panel, Values, figure_of, grid
from .common.readings import PATHS, open_in
from .common.samples import batch_of, class_names, items_of, of_class, photos, pictured, sized

FRENCH_HORN = "n03394916"
FRAMES = 7
NEAR = 0.1


def example(job: Job) -> dict[str, Any]:
    """Its masks are too coarse to show the photo."""
    item = of_class(job, FRENCH_HORN)[0]
    batch = batch_of(job, [item], trace=True)
    trace: Any = job.method.explain(job.net, batch).trace[0]
    steps = np.linspace(0, len(trace["score"]) - 1, FRAMES).round().astype(int)
    return {
        "steps": steps,
        "masks": trace["mask"][steps].numpy(),
        "scores": trace["score"].numpy(),
        "floor": float(job.net.score(batch, batch.reference)),
        "target": class_names(job, batch)[0],
    }


def photo(job: Job) -> dict[str, Any]:
    return {"photo": photos(batch_of(job, of_class(job, FRENCH_HORN)[:1]))[0]}


def ends(job: Job) -> dict[str, Any]:
    """Where the paths of the first samples end."""
    batch = batch_of(job, items_of(job), trace=True)
    found = job.method.explain(job.net, batch)
    floor = job.net.score(batch, batch.reference)
    last = torch.stack([trace["mask"][-1].flatten() for trace in found.trace if trace])
    columns = {
        "left": ((found.score_end - floor) / (found.score_start - floor)).abs().cpu(),
        "between": ((last > NEAR) & (last < 1 - NEAR)).double().mean(1),
    }
    table = pd.DataFrame({name: values.tolist() for name, values in columns.items()})
    return {"ends": table[np.array(found.status) == "ok"], "samples": len(batch)}


def measures(scale: str) -> tuple[Measure, Measure, Measure]:
    source, private = pictured(scale)
    one = [source.set(samples=1)]
    return (
        Measure(example, one, panel=True),
        Measure(photo, one, private=private, panel=True),
        Measure(ends, [sized(on("imagenet", "vgg16", scale), 10, 100)]),
    )


def _draw_masks(part: SubFigure, values: Values) -> None:
    (axes,) = grid(part, ["Mask"], [f"step {step}" for step in values["steps"]])
    for axis, mask in zip(axes, values["masks"], strict=True):
        axis.imshow(mask[0], cmap="cividis", vmin=0, vmax=1)


def _draw_pictures(part: SubFigure, picture: np.ndarray, masks: np.ndarray) -> None:
    cells = torch.from_numpy(masks)
    fades = Pixels(picture.shape).mask(cells, cells.shape[-1]).up(cells)
    for axis, fade in zip(grid(part, ["Picture"], [""] * len(masks))[0], fades, strict=True):
        draw_picture(axis, picture * fade.numpy())  # the reference is black


def _draw_scores(part: SubFigure, values: Values) -> None:
    axis, scores, steps = part.subplots(), values["scores"], values["steps"]
    axis.plot(scores, color=COLOURS[1], label="On the path")
    axis.plot(steps, scores[steps], "o", color=COLOURS[1], ms=4)
    axis.axhline(values["floor"], color="black", ls="--", lw=0.8, label="At the reference")
    axis.set(xlabel="Step")
    axis.set_ylabel(f"Logit of\n{values['target']}", parse_math=False)
    axis.legend()


@output("figure_11", "Along the path")
def layout(results: Results) -> Plot:
    path, private, _ = measures(results.scale)
    values = results.measured(path)
    horn = "The photo shows a French horn, or is the first sample if the data has none."
    about = (
        "DCAPM's path for the predicted class. A mask cell runs from 1 (yellow, kept) to 0 (dark, "
        f"faded out). {horn if private.private else DEMO}"
    )
    scores = pd.DataFrame({"step": range(len(values["scores"])), "logit": values["scores"]})
    return figure_of(
        results,
        Panel(path, _draw_masks, 1.2, about),
        Panel(private, lambda part, v: _draw_pictures(part, v["photo"], values["masks"]), 1.1, ""),
        Panel(path, _draw_scores, 1.7, "Dots mark the steps shown.", lambda _: scores),
    )


def _ends(results: Results, column: str, limit: float, what: str) -> Finding:
    values = results.measured(measures(results.scale)[2])
    every = values["ends"][column].reindex(range(values["samples"]))  # empty maps come last
    return below(every, limit, what)


@claim(
    "C.8",
    "Along the path the logit converges to its value at the reference.",
    f"Holds if the share of the gap that is left at the end is significantly below {NEAR:.0%}, and "
    "does not if above.",
    open_in(choices=PATHS),
)
def converges(results: Results) -> Finding:
    return _ends(results, "left", NEAR, "Share of the gap left")


@claim(
    "C.8",
    "The mask's cells end near 0 or near 1.",
    f"Holds if the share of cells that end between {NEAR} and {1 - NEAR} is significantly below a "
    "half, and does not if above.",
    open_in(choices=PATHS),
)
def separates(results: Results) -> Finding:
    return _ends(results, "between", 0.5, "Share of cells in between")
