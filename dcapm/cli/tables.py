"""`dcapm tables` and `dcapm report`: the paper's tables and figures."""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from dcapm.errors import DcapmError, unknown
from dcapm.network.devices import choose_device, keep_freed_memory
from dcapm.options import CONF, read_conf
from dcapm.report.document import Document
from dcapm.study.artefacts import Artefact, artefacts
from dcapm.study.claims import Verdict
from dcapm.study.cost import Costs
from dcapm.study.edition import EDITION, edition, sources
from dcapm.study.publish import publish, write_docs
from dcapm.study.report import Report, build, fullest_scale, thorough_in
from dcapm.study.runs import exactly
from dcapm.study.stored import Stored
from dcapm.study.work import Work

SCALES = ("smoke", "quick", "published", "paper")
# The settings that each command takes. Only the scale and the precision change what a run is.
SETTINGS = {
    "tables": (
        *("scale", "samples", "precision", "output_dir", "data_dir"),
        *("device", "batch_size", "keep_maps"),
    ),
    "report": ("scale", "output_dir"),
}
TITLE = "DCAPM: the paper's tables, figures and claims"
PUBLISHED, DOCS = CONF.with_name("experiments") / "published", CONF.with_name("docs")
REFERENCES = PUBLISHED.with_name("references.yaml")


def paper(only: list[str] | None = None) -> list[Artefact]:
    return artefacts("dcapm.experiments", only)


def opened(folder: Path, **how: Any) -> Stored:
    from dcapm.experiments.common.format1 import upgraded

    stored: Stored = upgraded(Stored(folder, **how))
    return stored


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
        if key == "keep_maps":
            settings[key] = {"true": True, "false": False}.get(value.lower(), value)
    if settings.get("scale", "quick") not in SCALES:
        raise unknown("scale", settings["scale"], SCALES)
    return only, settings


def _folder(settings: dict[str, Any]) -> Path:
    return Path(settings.get("output_dir", read_conf("config")["output_dir"])).expanduser()


def tables(argv: list[str]) -> None:
    parser = _parser("tables", "Compute what is missing, then write tables, figures and verdicts.")
    parser.add_argument("--plan", action="store_true", help="only say what is missing")
    parser.add_argument("--dry-run", action="store_true", help="print each run's command instead")
    parser.add_argument("--measures", action="store_true", help="take the measures, and no runs")
    arguments = parser.parse_intermixed_args(argv)
    only, settings = _read("tables", arguments.words)
    scale, folder = settings.pop("scale", read_conf("config")["scale"]), _folder(settings)
    config = exactly("demo", "resnet18", scale).over(settings).config  # checks the settings
    chosen = paper(only)
    work = Work(chosen, scale, settings)
    if arguments.dry_run:
        print("\n".join(f"dcapm {run.arguments()}" for run in work.runs))
        return
    choose_device(config.device)
    stored = opened(folder, repairs=not arguments.plan)
    if arguments.measures:
        work.runs = []
    else:
        measures = (m for artefact in paper() for m in artefact.measures("quick"))
        costs = Costs([stored, opened(PUBLISHED)], [m for m in measures if m.timed])
        print(work.plan(stored, costs), flush=True)
    if not arguments.plan:
        keep_freed_memory()
        work.compute(stored)
        made = build(opened(folder, fresh=work.fresh), chosen, scale, work.problems())
        _finish(made, folder, only, work.failures)


def report(argv: list[str]) -> None:
    parser = _parser(
        "report",
        "Write tables, figures and verdicts from stored results alone: from your own if output_dir "
        "holds any that an artefact uses, and otherwise from the published ones.",
    )
    parser.add_argument("--published", action="store_true", help="use the published results")
    parser.add_argument(
        "--publish", action="store_true", help="add yours, and write docs/results.md"
    )
    arguments = parser.parse_intermixed_args(argv)
    only, settings = _read("report", arguments.words)
    if arguments.publish and (only or not (DOCS / "tables.md").exists()):
        raise DcapmError("--publish works in a clone of the project, and on all artefacts at once.")
    chosen, folder = paper(only), _folder(settings)
    if arguments.publish:
        size = publish(opened(folder), opened(PUBLISHED), chosen)
    for source in [folder] * (not arguments.published and not arguments.publish) + [PUBLISHED]:
        stored = opened(source)
        # Ours are shown on the paper's networks, though the stand-ins may have more rows.
        ours = source == PUBLISHED and thorough_in(stored)
        if scale := "published" if ours else fullest_scale(stored, chosen):
            break
    else:
        raise DcapmError(f"{folder} holds no results to show. `dcapm tables` computes them.")
    made = build(stored, chosen, settings.get("scale", scale), published=source == PUBLISHED)
    if arguments.publish:
        write_docs(made, build(stored, chosen, "quick", published=True), _cover(made), DOCS)
        print(f"Published {size / 1e6:.1f} MB in {PUBLISHED}, and wrote {DOCS / 'results.md'}.")
    _finish(made, folder, only, [])


def _cover(report: Report) -> Document:
    stamp = (PUBLISHED / EDITION).read_text("utf-8").strip() if report.published else edition()
    cited, references = sources(REFERENCES)
    return Document(TITLE, cited, f"Cite as: {stamp}.", references=references)


def _finish(report: Report, folder: Path, only: list[str], failures: list[str]) -> None:
    report.save(folder / "report", report.document(_cover(report), only))
    absent = [entry.name for entry in report.entries if not entry.content]
    print(report.note(only))
    print(f"Made {len(report.entries) - len(absent)} of {len(report.entries)} tables and figures.")
    if absent:
        print(f"Not made, each with its reason in the report: {', '.join(absent)}.")
    if absent and not report.published and PUBLISHED.is_dir():
        print("`dcapm report --published` shows our results in place of yours.")
    unrun = absent or any(claim.verdict == Verdict.NOT_RUN for claim in report.claims)
    if unrun and report.published and report.scale != "quick":
        print("With scale=quick it shows our results on smaller networks, which are more complete.")
    if verdicts := Counter(claim.verdict for claim in report.claims):
        print(f"Verdicts: {'; '.join(f'{verdict} {n}' for verdict, n in verdicts.most_common())}.")
    print(f"Open {folder / 'report' / 'index.html'}")
    if failed := [*failures, *report.errors]:
        sys.exit("\n  ".join([f"Failed ({len(failed)}):", *failed]))
