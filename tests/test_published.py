"""The report from the shipped results. `make publish` runs this file to pin it anew."""

import io
import json

import pandas as pd
import pytest

from dcapm.cli.tables import PUBLISHED, opened, paper
from dcapm.report.formats import as_data
from dcapm.report.parts import Table
from dcapm.study.publish import beyond
from dcapm.study.report import build
from tests.conftest import ROOT

PINNED = ROOT / "tests" / "published.json"


def findings(report):
    """Each claim's verdict and evidence, and the lines of each table's or figure's CSV file."""
    assert not report.errors
    made = {entry.name: entry.content for entry in report.entries if entry.content}
    data = {name: as_data(c) if isinstance(c, Table) else c.data for name, c in made.items()}
    return {
        "verdicts": {
            claim.text: [claim.verdict, claim.remark, claim.evidence] for claim in report.claims
        },
        "numbers": {
            name: frame.to_csv(index=False, float_format="%.7g").splitlines()
            for name, frame in data.items()
            if frame is not None
        },
    }


def published():
    stored = opened(PUBLISHED)
    report = build(stored, paper(), "published")
    found = findings(report)
    for kind, rest in findings(beyond(report, build(stored, paper(), "quick"))).items():
        found[kind] |= {f"stand-in: {name}": each for name, each in rest.items()}
    return found


def assert_same_numbers(found, pinned):
    for name, lines in found.items():
        ours, theirs = (pd.read_csv(io.StringIO("\n".join(x))) for x in (lines, pinned[name]))
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-5, atol=1e-12, obj=name)


@pytest.fixture(scope="module")
def both():
    return published(), json.loads(PINNED.read_text("utf-8"))


def test_every_verdict_is_as_pinned(both):
    found, pinned = both
    assert found["verdicts"] == pinned["verdicts"]


def test_every_number_is_as_pinned(both):
    found, pinned = (each["numbers"] for each in both)
    assert found.keys() == pinned.keys()
    assert_same_numbers(found, pinned)


if __name__ == "__main__":
    PINNED.write_text(json.dumps(published(), indent=0, ensure_ascii=False) + "\n", "utf-8")
