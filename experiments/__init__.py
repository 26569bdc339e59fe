"""The tables, figures and claims. Every file here whose name starts with a letter is an artefact.
`table_12.py` is a short one, and docs/tables.md is the user's guide.

An artefact's file may define:

    runs(scale) -> Iterable[Run]            rows and maps to compute; shared ones are made once
    sides(scale) -> dict[str, Run]          without `runs`, its values are the runs
    measures(scale) -> Iterable[Measure]    numbers that rows do not hold, taken after the runs
    SAMPLES = 50                            at scale=published, if more than 24
    ONLY_SHOWN = ("random",)                methods that are not run under other readings

    @output("table_12", "A title")          a function of `Results` that returns a `Table` or a
    def layout(results): ...                `Plot`; the name is that of its files

    @claim("E.1", "What the paper says", rule="How the verdict is reached")
    def helps(results): ...                 a function of `Results` that returns a `Finding`

A claim on the paper also names what is open about it, as in `readings=open_in("diffid")`. It is
then judged again under each reading, and the runs and measures that this takes are added.

A `Run` is built in steps:
`on("imagenet", "vgg16", scale).using("dcapm", lr=0.05).scored("diffid")`.

Outputs and claims see only what is stored, through `results.paired`, `results.rows` and
`results.measured`, and load neither a network nor a dataset. Those calls raise `Missing` when
nothing is stored: the output is then replaced by a note, and the claim is "not run". Whatever a
function has read is described after its caption or verdict (n, data subset, network, stand-ins,
unverified methods, hardware), so captions leave that out.

Photos, reviews and maps reach a panel through a `Measure(..., private=True)`, which is never
published. Give such a panel its own output, or catch `Missing` and say so in the caption.

Matplotlib's style is set around each output: make a `matplotlib.figure.Figure`, without pyplot.
"""

from dcapm.report.parts import COLOURS, Cell, Plot, Shaded, Table
from dcapm.study.artefacts import THOROUGH, claim, output
from dcapm.study.claims import (
    BEATS,
    CLOSE,
    Finding,
    Verdict,
    all_of,
    attempt,
    beats,
    below,
    close_to,
    judge,
)
from dcapm.study.measures import Measure
from dcapm.study.results import Missing, Results, scores
from dcapm.study.runs import Run, exactly
from dcapm.study.tables import stacked, title_of

from .common.printed import compare
from .common.standins import on
