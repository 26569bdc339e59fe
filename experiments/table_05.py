"""Table 5 (C.4): DiffID and runtime on ConvNeXt."""

import pandas as pd

from dcapm.report.statistics import estimate, interval, standing

from . import (
    BEATS,
    Cell,
    Finding,
    Measure,
    Missing,
    Results,
    Table,
    claim,
    compare,
    output,
    title_of,
)
from .common.comparisons import CONVNEXT
from .common.readings import PATHS, dcapm_wins, open_in
from .common.rivals import ahead
from .common.timing import timed

SAMPLES = 200
PAPER_SECONDS = {"IG": 0.97, "DGA": 253.33, "DCAPM": 134.27}


sides = CONVNEXT.sides


def measures(scale: str) -> list[Measure]:
    samples = {"smoke": 2, "quick": 8, "published": 24, "paper": 50}[scale]
    jobs = [run.scored().set(samples=samples) for run in sides(scale).values()]
    return [Measure(timed, jobs, timed=True)]


def _seconds(results: Results) -> pd.DataFrame:
    times = results.measured(measures(results.scale)[0])["times"]
    return times.pivot(index="sample", columns="method", values="seconds").rename(columns=title_of)


@output("table_05", "DiffID and runtime on ConvNeXt")
def layout(results: Results) -> Table:
    table = compare(results, sides(results.scale), paper=CONVNEXT.printed)
    try:
        seconds = _seconds(results)
    except Missing:
        seconds = pd.DataFrame()
    rows, data, fastest = [], [], standing(seconds, higher=False).best
    for (name, paper), row in zip(PAPER_SECONDS.items(), table.rows, strict=True):
        found = estimate(seconds.get(name, []))
        cell = Cell(interval(found), f"n={found.n}; paper {paper}*", name == fastest)
        rows.append([*row[:-1], cell if found.n else Cell("not run", f"paper {paper}*"), row[-1]])
        facts = {"row": name, "score": "seconds", **found._asdict()}
        data.append(facts | {"best": name == fastest, "paper": str(paper)})
    header = [*table.header[:-1], "Seconds ↓", table.header[-1]]
    caption = f"{table.caption} Times are for one photo at a time; the paper's are from a GPU."
    return Table(header, rows, caption, pd.concat([table.data, pd.DataFrame(data)]))


@claim(
    "C.4",
    "On ConvNeXt, DCAPM has a higher DiffID than IG and DGA.",
    BEATS,
    open_in("diffid"),
    headline=2,
)
def faithful(results: Results) -> Finding:
    return dcapm_wins(results.paired(sides(results.scale)), "diffid")


@claim("C.4", "On ConvNeXt, DCAPM takes less time than DGA.", BEATS, open_in(choices=PATHS))
def faster(results: Results) -> Finding:
    return ahead(_seconds(results), "DCAPM", ["DGA"], "Seconds")
