"""`dcapm export`: a run, and then its maps as files."""

from typing import Any

from dcapm.cli.launch import run_jobs
from dcapm.errors import DcapmError

HELP = """\
usage: dcapm export [-m] [KEY=VALUE ...]

Take a run's arguments, run what is missing, and write each sample's map to
OUTPUT_DIR/exports/RUN: as an array (.npy), and as an overlay at the photo's own size, a chart
or a page of highlighted text. index.csv names each sample's files. For the arguments: dcapm --help

  dcapm export dataset=folder dataset.path=my_photos method=gradcam samples=100"""


def export(arguments: list[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        print(HELP)
    elif arguments and arguments[0].isidentifier():
        raise DcapmError(f"Expected a run's arguments, as key=value, not {arguments[0]!r}.")
    else:
        run_jobs(arguments, _write)


def _write(job: Any, rows: Any) -> None:
    from dcapm.report.export import export_run  # loads torch, which a mistyped command is spared

    print(f"  Export  {export_run(job, rows).parent}")
