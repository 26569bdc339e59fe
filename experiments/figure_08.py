"""Figure 8 (C.5): DCAPM on Waterbirds, by the fit of bird and place and by the answer."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import SubFigure
from matplotlib.ticker import PercentFormatter

from dcapm.data import Item
from dcapm.models.training import predict
from dcapm.report.drawing import MAP_CAPTION, draw_picture
from dcapm.report.statistics import ALPHA, enough
from dcapm.run.job import Job
from dcapm.study.claims import FEWEST

from . import Finding, Measure, Plot, Results, claim, judge, on, output
from .common.panels import SPREAD, Panel, Values, draw_heat, figure_of, grid
from .common.readings import open_in
from .common.rivals import draw_spread, means, summary
from .common.samples import as_maps, batch_of, importance, photos, share

ALIGNED = ("landbird on land", "waterbird on water")
CASES = {  # by whether the place fits the bird, and whether the answer is right
    (True, True): "Aligned, right",
    (False, True): "Conflicting, right",
    (False, False): "Conflicting, wrong",
}
PER_CASE = {"smoke": 1, "quick": FEWEST, "published": 50, "paper": 50}
SHOWN = 2
INSET = 0.2
PROXY = (
    f"The data has no masks of the birds, so the outer {INSET:.0%} on each side stands for the "
    "background."
)


def sort(job: Job) -> dict[tuple[bool, bool], list[Item]]:
    """The samples by whether the place fits the bird, and whether the network is right."""
    items = list(job.items.values())
    found: dict[tuple[bool, bool], list[Item]] = {key: [] for key in (*CASES, (True, False))}
    for item, answer in zip(items, predict(job.model, items, job.device, "sorting"), strict=True):
        found[item.group in ALIGNED, answer == job.label(item)].append(item)
    return found


def margins(job: Job) -> dict[str, Any]:
    cases, shares = sort(job), {}
    for key, name in CASES.items():
        shares[name] = pd.Series(dtype=float)
        if items := cases[key][: PER_CASE[job.config.scale]]:
            batch = batch_of(job, items)
            outer = torch.ones(batch.inputs.shape[2:], dtype=torch.bool)
            down, across = (round(INSET * side) for side in outer.shape)
            outer[down:-down, across:-across] = False
            shares[name] = pd.Series(share(importance(job, batch), outer.flatten()))
    counts = [[len(cases[fits, right]) for right in (True, False)] for fits in (True, False)]
    empty = sum(int(values.isna().sum()) for values in shares.values())
    return {"shares": pd.DataFrame(shares), "counts": counts, "empty": empty}


def examples(job: Job) -> dict[str, Any]:
    cases = sort(job)
    chosen = [(place, item) for place, key in enumerate(CASES) for item in cases[key][:SHOWN]]
    if not chosen:
        return {"places": [], "groups": [], "photos": [], "maps": []}
    batch = batch_of(job, [item for _, item in chosen])
    return {
        "places": [place for place, _ in chosen],
        "groups": [item.group for _, item in chosen],
        "photos": photos(batch),
        "maps": as_maps(importance(job, batch), batch),
    }


def measures(scale: str) -> tuple[Measure, Measure]:
    runs = [on("waterbirds", "resnet50", scale).set(samples=8 if scale == "smoke" else 5794)]
    return Measure(examples, runs, private=True), Measure(margins, runs)


def _draw_photos(part: SubFigure, values: Values) -> None:
    axes = grid(part, [""] * SHOWN, [title for name in CASES.values() for title in (name, "")])
    free = [iter(pairs) for pairs in axes.reshape(SHOWN, len(CASES), 2).swapaxes(0, 1)]
    columns = (values[name] for name in ("places", "groups", "photos", "maps"))
    for place, group, photo, heat in zip(*columns, strict=True):
        left, right = next(free[place])
        draw_picture(left, photo.astype(float))
        draw_heat(right, heat, photo.astype(float))
        left.text(0.5, -0.03, group, size=7, ha="center", va="top", transform=left.transAxes)
    for left, _ in itertools.chain(*free):
        left.text(0.5, 0.5, "no such photo", size=7, ha="center", color="grey")


def _draw_shares(part: SubFigure, values: Values) -> None:
    draw_spread(axis := part.subplots(), values["shares"], "Share of the map near the edges")
    axis.set_xlim(0, 1)
    axis.xaxis.set_major_formatter(PercentFormatter(1))


@output("figure_08", "Waterbirds by group and answer")
def layout(results: Results) -> Plot:
    shown, counted = measures(results.scale)
    about = f"DCAPM's maps for the predicted class, on each case's first photos. {MAP_CAPTION}"
    return figure_of(
        results,
        Panel(shown, _draw_photos, 2.85, about),
        Panel(
            counted,
            _draw_shares,
            1.3,
            f"Aligned: the place is the usual one for the bird. {PROXY} {SPREAD}",
            lambda values: summary(share_near_edges=values["shares"]),
        ),
    )


@claim(
    "C.5",
    "On Waterbirds, DCAPM shows the background unless the network is right in spite of it.",
    f"{PROXY} It takes a network that errs more on conflicting photos (Fisher's exact test) and "
    f"{FEWEST} maps in each case. Then it holds if right answers on conflicting photos have a "
    "significantly lower share there than both other cases (Mann-Whitney tests, adjusted), and "
    "does not if it is significantly higher than in either. No share is the worst, so empty maps "
    "are only left out; if most are empty, that decides nothing.",
    open_in(),
)
def reveals(results: Results) -> Finding:
    from scipy.stats import false_discovery_control, fisher_exact, mannwhitneyu

    values = results.measured(measures(results.scale)[1])
    shares, counts = values["shares"], values["counts"]
    biased = fisher_exact(counts, alternative="greater").pvalue < ALPHA
    aligned, conflicting = (f"{wrong} of {right + wrong}" for right, wrong in counts)
    evidence = (
        f"The network errs on {aligned} aligned and {conflicting} conflicting photos, which shows "
        f"{'a' if biased else 'no'} bias. Share near the edges: {means(shares)}. Empty maps: "
        f"{values['empty']}."
    )
    if not biased or shares.count().min() < FEWEST or values["empty"] > shares.count().sum():
        return judge(False, False, evidence)
    ours = shares[CASES[False, True]].dropna()
    others = [column.dropna() for name, column in shares.items() if name != ours.name]
    tests = [mannwhitneyu(ours, other) for other in others]
    clear = false_discovery_control([test.pvalue for test in tests]) < ALPHA
    lower = np.array(
        [t.statistic < len(ours) * len(o) / 2 for t, o in zip(tests, others, strict=True)]
    )
    # As for a difference of two means, which is near enough.
    needed = [
        enough(len(ours), ours.mean() - other.mean(), np.hypot(ours.sem(), other.sem()))
        for other in others
    ]
    to_hold = max(needed) if lower.all() else np.inf
    to_fail = min(np.array(needed)[~lower], default=np.inf)
    holds, fails = (clear & lower).all(), (clear & ~lower).any()
    return judge(holds, fails, evidence, to_hold=to_hold, to_fail=to_fail)
