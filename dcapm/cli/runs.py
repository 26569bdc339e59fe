"""`dcapm runs` and `dcapm table`: a user's own runs, listed and compared."""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path

from dcapm.cli.arguments import parsed
from dcapm.data.pictures import SKIP_MARKER
from dcapm.errors import DcapmError
from dcapm.files import write
from dcapm.options import read_conf
from dcapm.report.document import Document
from dcapm.report.html import page
from dcapm.study.selection import stored_run
from dcapm.study.stored import Stored, every_row
from dcapm.study.sweep import sweep_entries


def _opened(words: list[str]) -> Stored:
    (folder,) = parsed(words)[0].get("output_dir", [read_conf("config")["output_dir"]])
    return Stored(Path(str(folder)).expanduser())


def runs(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "dcapm runs",
        description="List the stored runs: their samples, their network's hash, and the arguments "
        "that differ from the defaults. With samples=, those repeat or extend a run.",
    )
    parser.add_argument("folder", nargs="*", metavar="output_dir=FOLDER")
    words = parser.parse_args(argv).folder
    stored = _opened([f"output_dir={word.removeprefix('output_dir=')}" for word in words])
    if not stored.names:
        print(f"No runs are stored in {stored.folder.absolute()}. Name another as output_dir=...")
        return
    lines = [("Run", "Samples", "Weights", "Arguments")]
    lines += [_line(stored, name) for name in sorted(stored.names)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def _line(stored: Stored, name: str) -> tuple[str, str, str, str]:
    rows = every_row(stored, [name])
    states = Counter(rows["status"].mask(rows["outdated"], "outdated"))
    remarks = ", ".join(f"{count} {state}" for state, count in states.items() if state != "ok")
    notes = [why for why in rows["outdated_because"].unique() if why]
    try:
        arguments = stored_run(stored, name).arguments()
    except (DcapmError, OSError, ImportError):  # the rows are worth listing all the same
        arguments = ""
    if not arguments or not stored.last(name):
        notes.append("perhaps more arguments: its record or a choice is gone")
    arguments += f"  # {'; '.join(notes)}" * bool(notes)
    return name, f"{len(rows)}" + f" ({remarks})" * bool(remarks), rows["weights"][0][:8], arguments


def table(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "dcapm table",
        description="Compare stored runs in a table, with a plot against each swept number. "
        "Repeat a sweep's command with `table` in place of -m, or give nothing for all runs.",
    )
    about = "output_dir=, metric= for the columns, and any settings that select runs"
    parser.add_argument("words", nargs="*", metavar="KEY=VALUE", help=about)
    parser.add_argument("--name", default="sweep", help="of the files (default: sweep)")
    parser.add_argument("--caption", help="the table's caption, as plain text")
    parser.add_argument("--compact", action="store_true", help="write the LaTeX as for a paper")
    parser.add_argument("-m", "--multirun", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_intermixed_args(argv)
    if not re.fullmatch(r"[A-Za-z0-9][\w-]*", name := arguments.name, re.ASCII):
        raise DcapmError("--name takes letters, digits, - and _.")
    if stray := [word for word in arguments.words if "=" not in word and word[:1] != "~"]:
        hint = f"For an artefact, use `dcapm tables {stray[0]}`."
        raise DcapmError(f"Expected key=value, not {stray[0]!r}. {hint}")
    stored, (given, sweep) = _opened(arguments.words), parsed(arguments.words)
    style = (name, arguments.caption, arguments.compact)
    entries, notes = sweep_entries(stored, given, sweep or arguments.multirun, *style)
    target = stored.folder / "tables"
    write(target / SKIP_MARKER, b"")
    for entry in entries:
        entry.save(target)
    write(target / f"{name}.html", page(Document(name, entries=entries)).encode())
    print(entries[0].markdown())
    print(f"Wrote {target / name}.html, .md, .tex and .csv")
    for entry in entries[1:]:
        print(f"Wrote {target / entry.name}.png and .pdf")
    for note in notes:
        print(note, file=sys.stderr)
