"""`dcapm tables`, `dcapm report` and `dcapm table`."""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from dcapm.data.pictures import SKIP_MARKER
from dcapm.errors import DcapmError, unknown
from dcapm.files import write
from dcapm.job import choose_device
from dcapm.options import read_conf
from dcapm.report.document import page

from ._artefacts import artefacts
from ._publish import publish, write_docs
from ._report import PUBLISHED, Report, build, fullest_scale
from ._results import Stored
from ._runs import exactly
from ._sweep import sweep_entries
from ._work import Work

SCALES = ("smoke", "quick", "paper")
# The settings that each command takes. None of them, but the scale, changes what a run is.
SETTINGS = {
    "tables": ("scale", "samples", "output_dir", "data_dir", "device", "batch_size"),
    "report": ("scale", "output_dir"),
}
DOCS = Path(__file__).parent.parent / "docs"


def main(argv: list[str]) -> None:
    {"tables": _tables, "report": _report, "table": _table}[argv[0]](argv[1:])


def _parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"dcapm {command}", description=description)
    settings = ", ".join(f"{key}=" for key in SETTINGS[command])
    about = f"artefacts such as table_06 (by default all), and settings: {settings}"
    parser.add_argument("words", nargs="*", metavar="ARTEFACT|KEY=VALUE", help=about)
    return parser


def _read(command: str, words: list[str]) -> tuple[list[str], dict[str, Any]]:
    """The artefacts named, and the settings."""
    only = [name for word in words if "=" not in word for name in word.split(",") if name]
    settings: dict[str, Any] = dict(word.split("=", 1) for word in words if "=" in word)
    for key, value in settings.items():
        if key not in SETTINGS[command]:
            raise unknown("setting", key, SETTINGS[command])
        if key in ("samples", "batch_size") and re.fullmatch(r"-?\d+", value):
            settings[key] = int(value)
    if settings.get("scale", "quick") not in SCALES:
        raise unknown("scale", settings["scale"], SCALES)
    return only, settings


def _folder(settings: dict[str, Any]) -> Path:
    return Path(settings.get("output_dir", read_conf("config")["output_dir"])).expanduser()


def _tables(argv: list[str]) -> None:
    parser = _parser("tables", "Compute what is missing, then write tables, figures and verdicts.")
    parser.add_argument("--plan", action="store_true", help="only say what is missing")
    parser.add_argument("--dry-run", action="store_true", help="print each run's command instead")
    parser.add_argument("--measures", action="store_true", help="take the measures, and no runs")
    arguments = parser.parse_intermixed_args(argv)
    only, settings = _read("tables", arguments.words)
    scale, folder = settings.pop("scale", read_conf("config")["scale"]), _folder(settings)
    config = exactly("demo", "resnet18", scale).over(settings).config  # checks the settings
    chosen = artefacts(only)
    work = Work(chosen, scale, settings)
    if arguments.dry_run:
        print("\n".join(run.command() for run in work.runs))
        return
    choose_device(config.device)
    if arguments.measures:
        work.runs = []
    else:
        print(work.plan(Stored(folder)), flush=True)
    if arguments.plan:
        return
    work.compute(folder)
    report = build(Stored(folder, work.fresh), chosen, scale, work.problems())
    _finish(report, folder, only, work.failures)


def _report(argv: list[str]) -> None:
    parser = _parser(
        "report",
        "Write tables, figures and verdicts from stored results alone: from your own if output_dir "
        "holds any that an artefact uses, and otherwise from the published ones.",
    )
    parser.add_argument("--published", action="store_true", help="use the published results")
    parser.add_argument("--publish", action="store_true", help="replace them, and docs/results.md")
    arguments = parser.parse_intermixed_args(argv)
    only, settings = _read("report", arguments.words)
    if arguments.publish and (only or not (DOCS / "tables.md").exists()):
        raise DcapmError("--publish works in a clone of the project, and on all artefacts at once.")
    chosen, folder = artefacts(only), _folder(settings)
    sources = [folder] * (not arguments.published) + [PUBLISHED]
    for source in sources[:1] if arguments.publish else sources:
        if scale := fullest_scale(stored := Stored(source), chosen):
            break
    else:
        raise DcapmError(f"{sources[0]} holds no results to show. `dcapm tables` computes them.")
    report = build(stored, chosen, settings.get("scale", scale))
    if arguments.publish:
        size = publish(report, PUBLISHED)
        write_docs(build(Stored(PUBLISHED), chosen, report.scale), DOCS)
        print(f"Published {size / 1e6:.1f} MB in {PUBLISHED}, and wrote {DOCS / 'results.md'}.")
    _finish(report, folder, only, [])


def _finish(report: Report, folder: Path, only: list[str], failures: list[str]) -> None:
    report.save(folder / "report", only)
    absent = [entry.name for entry in report.entries if not entry.content]
    print(report.notes()[0])
    print(f"Made {len(report.entries) - len(absent)} of {len(report.entries)} tables and figures.")
    if absent:
        print(f"Not made, each with its reason in the report: {', '.join(absent)}.")
    if absent and not report.published and PUBLISHED.is_dir():
        print("`dcapm report --published` shows our results in place of yours.")
    if verdicts := Counter(claim.verdict for claim in report.claims):
        print(f"Verdicts: {'; '.join(f'{verdict} {n}' for verdict, n in verdicts.most_common())}.")
    print(f"Open {folder / 'report' / 'index.html'}")
    if failed := [*failures, *report.errors]:
        sys.exit("\n  ".join([f"Failed ({len(failed)}):", *failed]))


def _table(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "dcapm table",
        description="Compare stored runs in a table, with a plot against each swept number. "
        "Repeat a sweep's command with `table` in place of -m, or give nothing for all runs.",
    )
    about = "output_dir=, metric= for the columns, and any settings that select runs"
    parser.add_argument("words", nargs="*", metavar="KEY=VALUE", help=about)
    parser.add_argument("--name", default="sweep", help="of the files (default: sweep)")
    parser.add_argument("-m", "--multirun", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_intermixed_args(argv)
    if not re.fullmatch(r"[A-Za-z0-9][\w-]*", arguments.name, re.ASCII):
        raise DcapmError("--name takes letters, digits, - and _.")
    if stray := [word for word in arguments.words if "=" not in word]:
        hint = f"For an artefact, use `dcapm tables {stray[0]}`."
        raise DcapmError(f"Expected key=value, not {stray[0]!r}. {hint}")
    settings = dict(word.split("=", 1) for word in arguments.words)
    folder = _folder(settings)
    entries = sweep_entries(Stored(folder), settings, arguments.name)
    target = folder / "tables"
    write(target / SKIP_MARKER, b"")
    for entry in entries:
        entry.save(target)
    write(target / f"{arguments.name}.html", page(arguments.name, [], {}, entries).encode())
    print(entries[0].markdown())
    print(f"Wrote {target / arguments.name}.html, .md, .tex and .csv")
    for entry in entries[1:]:
        print(f"Wrote {target / entry.name}.png and .pdf")
