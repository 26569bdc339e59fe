"""Our tables with the paper's values beside ours."""

from collections.abc import Mapping, Sequence

from dcapm.report.parts import Table
from dcapm.study.results import Results
from dcapm.study.runs import Run
from dcapm.study.tables import Printed, tabulate

NOT_COMPARABLE = (
    "Paper values marked * are on an unknown scale: not comparable with ours in size, only in "
    "their order."
)


def compare(
    results: Results,
    runs: Mapping[str, Run],
    columns: Sequence[str] = (),
    paper: Printed | None = None,
    heading: str = "Method",
) -> Table:
    """A row per run and a column per score: by default, the first run's metrics."""
    columns = columns or next(iter(runs.values())).metrics
    sides, marks = results.paired(runs, partly=True), {c: "*" for c in columns if c != "entropy"}
    table = tabulate(sides, list(runs), columns, paper, heading, marks=marks)
    table.caption += f" {NOT_COMPARABLE}" * bool(paper)
    return table
