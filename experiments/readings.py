"""The paper's protocol, as far as its baselines give it away. DCAPM's values are predictions."""

import math
from collections.abc import Iterable
from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dcapm.report.statistics import Estimate, enough, estimate, interval, number
from dcapm.study import fit
from dcapm.study.claims import FEWEST
from dcapm.study.tables import QUANTITIES

from . import (
    COLOURS,
    Cell,
    Finding,
    Plot,
    Results,
    Run,
    Table,
    all_of,
    attempt,
    claim,
    judge,
    output,
    stacked,
    title_of,
)
from .common.comparisons import COMPARISONS, Comparison
from .common.protocol import METRICS
from .common.readings import FITS, blocks, ranked

SAMPLES = 50
SHOWN = 5
MARKERS = dict(zip(COMPARISONS, "so^", strict=True))
MISFIT = (
    "A reading's misfit is its root mean square error on the baselines' printed values, after one "
    "factor for each table, over those values' own standard deviation: 0 is exact, and a constant "
    f"scores 1. It fits at {FITS} or less."
)


def runs(scale: str) -> Iterable[Run]:
    return [
        run.scored(*each.metrics, *(f"{metric}_readings" for metric in each.metrics))
        for each in COMPARISONS
        for run in each.sides(scale).values()
    ]


def _described(column: str, metric: str) -> str:
    return ", ".join(f"{key} {value}" for key, value in fit.readings(metric)[column].items())


def _means(block: fit.Block, metric: str) -> pd.DataFrame:
    """Readings by methods."""
    return pd.DataFrame(block.means(), list(fit.readings(metric)), block.printed.index)


def _misfit(row: pd.Series) -> str:
    return interval(Estimate(row["misfit"], row["low"], row["high"], int(row["misfit"] >= 0)))


def _ranking(results: Results, metric: str) -> Table:
    order, own = ranked(results, metric, intervals=True), blocks(results, metric, dcapm=True)
    for each, block in own.items():
        order[each.name] = order[each.table] * _means(block, metric)["DCAPM"]
    ours, rows = next(iter(fit.readings(metric))), []
    for place, (column, row) in enumerate(order.iterrows(), 1):
        if place <= SHOWN or column == ours:
            tables = dict.fromkeys(each.table for each in own)
            predicted = [
                Cell(number(row[each.name]), f"paper {each.values(metric)['DCAPM']}")
                if each in own
                else ""
                for each in COMPARISONS
            ]
            rows.append(
                [
                    f"{place} of {len(order)}",
                    _described(str(column), metric) + " (ours)" * (column == ours),
                    Cell(_misfit(row), bold=row["misfit"] <= FITS),
                    ", ".join(f"{row[table]:.2g}" for table in tables),
                    *predicted,
                ]
            )
    header = ["Rank", "Reading", "Misfit ↓", "Factors", *(f"DCAPM, {c.name}" for c in COMPARISONS)]
    caption = (
        f"The {SHOWN} closest readings of each metric, and ours; the CSV file has them all. "
        f"{MISFIT} Those are bold. The 95% bootstrap intervals are over photos. Factors turn our "
        "means into the printed ones, in Table 5 (DiffID alone) and in Table 6. DCAPM takes no "
        "part in the fit, so its values, times that factor, are predictions."
    )
    return Table(header, rows, caption, order.rename_axis("reading").reset_index())


@output("readings", "Which readings of the metrics give the printed baselines")
def layout(results: Results) -> Table:
    return stacked({title_of(metric): partial(_ranking, results, metric) for metric in METRICS})


def _legend(figure: Figure, *more: Line2D) -> None:
    marks = [Line2D([], [], c="grey", marker=m, ls="", label=c.name) for c, m in MARKERS.items()]
    figure.legend(handles=[*marks, *more], loc="outside lower center", ncols=6)


def _draw_closest(axis: Axes, results: Results, metric: str) -> list[dict[str, object]]:
    order, data = ranked(results, metric), []
    column, closest = str(order.index[0]), order.iloc[0]
    place = list(fit.readings(metric)).index(column)
    for each, block in blocks(results, metric, dcapm=True).items():
        # Table 5's values are ten times Table 6's, so each is shown as a share of its largest.
        unit = max(v for c in COMPARISONS if c.table == each.table for v in _printed(c, metric))
        for (name, printed), values in zip(block.printed.items(), block.values[place], strict=True):
            found = estimate(values * closest[each.table])
            style = {"color": COLOURS[name == "DCAPM"], "zorder": 2 + (name == "DCAPM")}
            axis.plot([printed / unit] * 2, [found.low / unit, found.high / unit], lw=0.7, **style)
            axis.plot(printed / unit, found.mean / unit, MARKERS[each], ms=4.5, **style)
            facts = {"reading": column, "data": each.name, "method": name, "paper": printed}
            data.append(facts | found._asdict())
    axis.axline((0, 0), slope=1, color="black", lw=0.6, ls="--", zorder=1)
    fits = "fits" if closest["misfit"] <= FITS else "no reading fits"
    axis.set_title(f"{QUANTITIES[metric].heading}\nmisfit {closest['misfit']:.2f}: {fits}")
    axis.set_xlabel("The paper's value")
    return data


def _printed(each: Comparison, metric: str) -> Iterable[float]:
    return each.values(metric).values()


@output("findings", "Our values against the paper's")
def against_the_paper(results: Results) -> Plot:
    figure, data = Figure((8.5, 3.5)), []
    for axis, metric in zip(axes := figure.subplots(1, len(METRICS)), METRICS, strict=True):
        data += _draw_closest(axis, results, metric)
    axes[0].set_ylabel("Ours, under the closest reading")
    names = ("Baselines, fitted", "DCAPM, predicted")
    _legend(figure, *(Line2D([], [], c=c, label=n) for c, n in zip(COLOURS, names, strict=False)))
    caption = (
        "Tables 5 and 6 under the reading of each metric that comes closest to their baselines, "
        "with one factor for each table. On the dashed line we would agree with the paper. Both "
        "axes are shares of the table's largest printed value; bars are 95% intervals. " + MISFIT
    )
    return Plot(figure, caption, pd.DataFrame(data))


def _standing(results: Results, metric: str) -> pd.DataFrame:
    misfit, sign = ranked(results, metric)["misfit"], 1 if QUANTITIES[metric].higher else -1
    parts = []
    for each, block in blocks(results, metric, dcapm=True).items():
        means = _means(block, metric)
        ranks = (sign * means).rank(axis=1, ascending=False)["DCAPM"]
        paper = (sign * block.printed).rank(ascending=False)["DCAPM"]
        facts = {"metric": metric, "data": each.name, "misfit": misfit, "rank": ranks}
        parts.append(
            pd.DataFrame(facts | {"paper_rank": paper, "of": len(block.printed)}).join(means)
        )
    return pd.concat(parts).rename_axis("reading").reset_index()


@output("readings_standing", "DCAPM's standing under every reading")
def standing(results: Results) -> Plot:
    data = pd.concat(_standing(results, metric) for metric in METRICS)
    figure = Figure((8.5, 3.5))
    for axis, metric in zip(axes := figure.subplots(1, 3, sharey=True), METRICS, strict=True):
        axis.axvspan(0, FITS, color="0.92", lw=0)
        for place, (each, marker) in enumerate(MARKERS.items()):
            rows = data[(data["metric"] == metric) & (data["data"] == each.name)]
            ours, height = rows["reading"] == next(iter(fit.readings(metric))), 0.22 * (place - 1)
            for part, colour in ((rows[~ours], COLOURS[0]), (rows[ours], COLOURS[1])):
                axis.plot(part["misfit"], part["rank"] + height, marker, c=colour, ms=4, mfc="none")
        axis.set(title=title_of(metric), xlabel="Misfit of the reading", xlim=(0, None))
    most = int(data["of"].max())
    axes[0].set(ylabel="DCAPM's rank", yticks=range(1, most + 1), ylim=(most + 0.6, 0.4))
    _legend(figure, Line2D([], [], c=COLOURS[1], label="Our reading"))
    caption = (
        "A mark is DCAPM's rank by its mean under one reading, among 3 methods on ConvNeXt-T and "
        "9 on the others; methods that tie share their ranks. Readings in the grey band fit. The "
        "paper ranks it first everywhere but in DiffID on Oxford-Pet, where it is fourth."
    )
    return Plot(figure, caption, data)


@claim(
    "",
    "The paper's metrics can be identified: for each, some reading gives the printed baselines.",
    f"{MISFIT} Holds if one reading of each metric fits, and does not if for one metric every "
    "reading's 95% interval lies above that.",
    headline=1,
)
def identified(results: Results) -> Finding:
    def fits(metric: str) -> Finding:
        order = ranked(results, metric, intervals=True)
        count, closest = (order["misfit"] <= FITS).sum(), order.iloc[0]
        gist = f"{count} of {len(order)} fit, lowest misfit {closest['misfit']:.2f}"
        described = _described(str(order.index[0]), metric)
        evidence = f"{count} of {len(order)} fit. Closest: {described}, {_misfit(closest)}."
        # Two things of ours could spoil the fit: our DGA, and our own fine-tuned networks.
        each = blocks(results.under(), metric)
        looser = {
            "without DGA": [block.without("DGA") for block in each.values()],
            "with a factor for each dataset": [b._replace(table=c.name) for c, b in each.items()],
        }
        for how, changed in looser.items():
            evidence += f" Lowest {how}: {fit.ranked(changed, metric)['misfit'].min():.2f}."
        photos, known = min(source.n for source in results.sources), order.dropna()
        errors = (known["high"] - known["low"]) / 3.92
        needed = map(partial(enough, photos), known["misfit"] - FITS, errors)
        fails = not count and photos >= FEWEST and order["low"].min() > FITS
        return judge(count > 0, fails, evidence, gist=gist, to_fail=max(needed, default=math.inf))

    return all_of({title_of(metric): attempt(fits, metric) for metric in METRICS})
