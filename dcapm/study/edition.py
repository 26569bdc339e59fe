"""What a report is cited by: the paper, its sources, and the code and day that made it."""

import subprocess
from datetime import UTC, datetime
from pathlib import Path

import yaml

from dcapm.options import CONF
from dcapm.report.document import Reference
from dcapm.run.provenance import code_hash
from dcapm.version import __version__

EDITION = "edition.txt"  # in the published folder
# What `make publish` itself writes is no change to the code.
CODE = ("dcapm", "conf", "experiments", ":!experiments/published")


def edition() -> str:
    code = f"code {code_hash()}"
    if (CONF.parent / ".git").exists():
        changed = _git("status", "--porcelain", "--", *CODE)
        code = f"commit {_git('rev-parse', '--short', 'HEAD')}" + ", changed" * bool(changed)
    return f"dcapm {__version__}, {code}, {datetime.now(UTC):%Y-%m-%d}"


def _git(*arguments: str) -> str:
    command = ["git", "-C", str(CONF.parent), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


def sources(path: Path) -> tuple[Reference, dict[str, list[Reference]]]:
    """The paper, and the other references by heading."""
    found = yaml.safe_load(path.read_text("utf-8"))
    paper, groups = found["paper"], dict[str, list[Reference]]()
    for heading, entries in found["references"].items():
        groups[heading] = []
        for each in entries:
            published = " ".join(str(each[key]) for key in ("where", "year") if key in each)
            text = f"{each['for']}: {each['authors']}, “{each['title']}”, {published}."
            groups[heading].append(Reference(text, each.get("url", "")))
    return Reference(f"The paper: “{paper['title']}”. {paper['note']}", paper["url"]), groups
