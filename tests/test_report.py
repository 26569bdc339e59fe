"""Paired tests, and tables in each format."""

import csv
import io
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from scipy.stats import ttest_1samp

from dcapm.report import formats
from dcapm.report.document import Document, Entry
from dcapm.report.html import page
from dcapm.report.parts import Cell, Shaded, Table
from dcapm.report.statistics import leads, number, standing

ODD = [
    "<script>alert(1)</script>",
    "a|b **c** _d_ `e` &amp; ~~f~~",
    "[link](target) ![x](y)",
    r"\input{x} 100% #1 $x^2$ & {",
    "[1] é λ 猫",
    "=SUM(A1)",
]


def test_leads_are_permutation_tests_adjusted_as_a_family():
    six, zero = np.arange(1.0, 7), np.zeros(6)
    # One of the 64 sign patterns is this extreme, on each side.
    assert leads({"a": (six, zero)})["a"][:3] == (3.5, 6, 2 / 64)
    family = leads({"a": (six, zero), "same": (six, six)})
    assert (family["a"].p, family["same"].p) == (4 / 64, 1)
    assert leads({"a": ([*six, np.nan, 9], [*zero, 1, np.nan])})["a"][:3] == (3.5, 6, 2 / 64)


def test_drawn_p_values_agree_with_the_t_test_but_survive_an_outlier():
    normal, zero = np.random.default_rng(1).normal(0.15, 1, 200), np.zeros(200)
    assert leads({"a": (normal, zero)})["a"].p == pytest.approx(
        ttest_1samp(normal, 0).pvalue, abs=0.02
    )
    skewed = [*np.full(199, 1e-6), 1]
    assert leads({"a": (skewed, zero)})["a"].p < 0.001 < 0.3 < ttest_1samp(skewed, 0).pvalue


def best(table, higher, failed=None):
    return standing(table, higher, failed).best


def test_a_method_is_not_best_by_leaving_out_its_failures():
    table = pd.DataFrame({"a": np.arange(30.0) + 1, "b": np.arange(30.0)})
    table.loc[20:, "a"] = np.nan
    table.loc[20:, "b"] = 5
    assert best(table, True) == "a"  # undefined for a third
    assert best(table, True, table.isna()) is None  # there, 0 against 5
    assert best(table.assign(a=table["a"][10:] + 9), True) is None  # undefined for most


def test_the_samples_needed_give_the_stated_power():
    random = np.random.default_rng(0)
    pilot = random.normal(size=16)
    pilot = (pilot - pilot.mean()) / pilot.std(ddof=1) + 0.3
    needed = round(leads({"a": (pilot, 0)})["a"].needed)
    repeats = random.normal(0.3, 1, (2000, needed))
    assert (ttest_1samp(repeats, 0, axis=1).pvalue < 0.05).mean() == pytest.approx(0.8, abs=0.04)


def test_best_needs_a_significant_lead_over_every_other_column():
    random = np.random.default_rng(0)
    shared = random.normal(0, 10, 30)  # hides the lead from any test that is not paired
    table = pd.DataFrame({"a": shared + 1 + random.normal(0, 0.1, 30), "b": shared})
    assert (best(table, True), best(table, False), best(table, None)) == ("a", "b", None)
    assert best(table.assign(c=table["a"] + np.tile([0.5, -0.51], 15)), True) is None
    assert best(table[:4], True) is None


def test_among_equal_methods_one_is_rarely_best():
    random = np.random.default_rng(0)
    tables = (pd.DataFrame(random.normal(size=(20, 3))) for _ in range(100))
    assert sum(best(table, True) is not None for table in tables) <= 5


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0"), (0.21649, "0.216"), (13.224, "13.22"), (194.3, "194"), (-5.04e-9, "-5.0e-9")],
)
def test_numbers_are_short(value, text):
    assert number(value) == text


@pytest.fixture
def odd(tmp_path):
    rows = [
        [text, Cell(text, bold=True), Shaded(text.split(), [1] * len(text.split()))] for text in ODD
    ]
    entry = Entry("odd", ODD[0], Table(ODD[1:4], [[ODD[3]], *rows * 4]), " ".join(ODD))
    entry.save(tmp_path)
    return entry


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data.replace("\n", " ")


def test_any_text_stays_text(odd, tmp_path):
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    rendered = markdown.render((tmp_path / "odd.md").read_text("utf-8"))
    for parsed in map(Parsed, (rendered, page(Document("odd", entries=[odd])))):
        assert not parsed.tags & {"script", "img", "code", "s"}
        assert all(parsed.text.count(text) >= 12 for text in ODD)
    cells = list(csv.reader(io.StringIO((tmp_path / "odd.csv").read_text("utf-8"))))
    assert [row[0] for row in cells[2:8]] == [*ODD[:-1], "'=SUM(A1)"]
    assert r"\input{x}" not in (tmp_path / "odd.tex").read_text("utf-8")


def test_only_plain_numbers_escape_the_apostrophe():
    texts = ["-1.5e-3", "+.5", "+E1", "-1+1", "-E2-E3"]
    lines = formats.csv(pd.DataFrame({"name": texts})).split()[1:]
    assert lines == ["-1.5e-3", "+.5", "'+E1", "'-1+1", "'-E2-E3"]


def test_an_entry_that_is_no_longer_made_leaves_no_old_numbers(odd, tmp_path):
    Entry("odd", "Odd", None, "Not made.").save(tmp_path)
    assert [path.name for path in tmp_path.glob("odd.*")] == ["odd.md"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(odd, tmp_path):
    packages = r"\usepackage[T1]{fontenc}\usepackage{booktabs,graphicx,xcolor}"
    body = r"\begin{document}\input{odd}\end{document}"
    (tmp_path / "all.tex").write_text(r"\documentclass{article}" + packages + body)
    command = ["pdflatex", "-interaction=nonstopmode", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
