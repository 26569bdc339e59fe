"""What a release stored must open in every later one. Never regenerate tests/format*."""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
from safetensors.torch import load_file

import dcapm
from dcapm.cli.tables import opened, paper
from dcapm.models import mlp
from dcapm.store import Store
from dcapm.store.maps import Shelf
from dcapm.store.measured import read_measured
from dcapm.study.publish import publish
from dcapm.study.report import build
from tests.conftest import ROOT, save_photo
from tests.test_published import assert_same_numbers, findings
from tests.test_tables import store as add_run

STORE = ROOT / "tests" / "format1"


def test_rows_maps_and_scores_of_format_1_open():
    rows = dcapm.load_results(STORE)
    assert list(rows["sample_id"]) == ["326", "936"]
    assert list(rows["diffid_logit"]) == pytest.approx([0.711016, 0.870368], abs=1e-6)
    assert list(rows["method.steps"]) == [4, 4]
    assert rows["missing"].str.startswith("dummy_consistency: no feature").all()
    found = dcapm.load_attribution(rows.iloc[0], STORE)
    assert found.tolist() == pytest.approx([14.3854, 7.3262, 0.1254], abs=1e-4)
    assert len(Shelf(Store(STORE), None).read_scores(rows["attribution"][0])) == 2


def test_a_checkpoint_of_format_1_fits_its_network():
    network = mlp.load("table", ["outer", "inner"], width=4).network
    found = network.load_state_dict(
        load_file(next((STORE / "checkpoints").iterdir())), strict=False
    )
    assert found.missing_keys == found.unexpected_keys == []


def test_a_newer_format_is_refused(tmp_path):
    path = next(shutil.copytree(STORE / "rows", tmp_path / "rows").iterdir())
    table = pq.read_table(path)
    pq.write_table(table.drop_columns("format").append_column("format", [[99, 99]]), path)
    with pytest.raises(dcapm.DcapmError, match="needs a newer dcapm"):
        dcapm.load_results(tmp_path)


OWN = ["model=module", "model.factory=small_net:Net", "model.weights=net.safetensors"]
OWN += ["model.size=8", "metric=[diffid,entropy]"]
FOLDER = ["dataset=folder", "dataset.path=photos", *OWN]


@pytest.fixture
def own(tmp_path, home):
    """A user's network and photos, with two runs on the demo and two on the photos."""
    shutil.copytree(STORE / "own", tmp_path, dirs_exist_ok=True)


def test_repeating_a_run_of_format_1_adds_no_row_and_computes_nothing(own, run, work):
    before = dcapm.load_results("demo")
    for method in ("ig", "eg"):
        assert "2 stored already" in run(*OWN, f"method={method}", "samples=2", out="demo")
    after = dcapm.load_results("demo")
    assert work() == (0, 0) and after["content"].notna().all()
    same = before.columns.drop(["content", "format"])
    pd.testing.assert_frame_equal(after[same], before[same])
    assert len(pd.read_parquet("demo/rows")) == 4

    run(*OWN, "method=saliency", out="demo")
    run("table", out="demo")
    table = pd.read_csv("demo/tables/sweep.csv")
    assert table["block"].nunique() == 1 and table["row"].nunique() == 3 and set(table["n"]) == {2}


def test_rows_of_format_1_are_not_taken_for_an_edited_networks(own, run, work, tmp_path, home):
    helper = tmp_path / "small_helper.py"
    original = helper.read_text()
    helper.write_text(original.replace("tanh", "sin"))
    run(*OWN, "method=ig", "samples=2", out="demo")
    assert work()[0] == 2 and dcapm.load_results("demo")["outdated"].sum() == 4
    helper.write_text(original)
    home()
    assert "2 stored already" in run(*OWN, "method=ig", "samples=2", out="demo")


def test_rows_of_format_1_pair_with_new_ones_only_on_unchanged_photos(own, run, tmp_path):
    save_photo(tmp_path / "photos" / "1.png", 99)
    run(*FOLDER, "method=ig", out="folder")
    rows = dcapm.load_results("folder").query("method != 'eg'").set_index(["method", "sample_id"])
    assert list(rows.index[rows["outdated"]]) == [("saliency", "1.png")]
    run("table", "method=ig,saliency", out="folder")
    assert set(pd.read_csv("folder/tables/sweep.csv")["n"]) == {2}


def test_two_runs_of_format_1_on_different_photos_do_not_pair(own, tmp_path):
    for time, record in enumerate(sorted(tmp_path.glob("folder/runs/*"), key=Path.read_text)):
        os.utime(record, (time, time))  # EG's first
    assert not dcapm.load_results("folder")["outdated"].any()
    path = next(tmp_path.glob("folder/rows/*saliency*"))
    table = pq.read_table(path)
    moved = [[table["score_start"][0].as_py() + 0.01]]
    pq.write_table(
        table.set_column(table.column_names.index("score_start"), "score_start", moved), path
    )
    assert list(dcapm.load_results("folder").query("outdated")["method"]) == ["eg"]


def test_the_measures_of_format_1_give_their_tables():
    chosen = paper(["squared", "figure_07", "figure_14", "table_03", "table_04"])
    found = findings(build(opened(STORE / "paper"), chosen, "quick"))["numbers"]
    expected = json.loads((STORE / "paper" / "numbers.json").read_text("utf-8"))
    found["squared"] = [line for line in found["squared"] if not line.startswith("Signs kept")]
    del expected["dcapm_plus_detail"]  # a control for a part that DCAPM+ no longer has
    assert_same_numbers({name: found[name] for name in expected}, expected)


def test_a_measure_of_format_1_does_not_outlive_its_methods(monkeypatch):
    monkeypatch.setattr("dcapm.methods.ig.REVISION", 99)
    report = build(opened(STORE / "paper"), paper(["figure_07", "table_03"]), "quick")
    assert not any(entry.content for entry in report.entries)


def test_a_relative_path_of_format_1_is_settled_by_the_first_run(own, run, tmp_path, monkeypatch):
    run(*FOLDER, "method=ig", out="folder")
    monkeypatch.chdir(tmp_path / "photos")
    run("table", out="folder")
    assert set(pd.read_csv("../folder/tables/sweep.csv")["row"]) == {"EG", "IG", "Saliency"}


SECOND = ROOT / "tests" / "format2"


def test_all_that_format_2_stored_opens():
    rows = dcapm.load_results(SECOND)
    assert list(rows["method"]) == ["ig", "ig", "dcapm", "dcapm", "ig", "ig"]
    assert list(rows["diffid"][::3]) == pytest.approx([0.058100, 0.657591], abs=1e-6)
    assert rows["gap"][5] == pytest.approx(0.294910, abs=1e-6) and not rows["outdated"].any()
    sums = [float(dcapm.load_attribution(row, SECOND).sum()) for _, row in rows.iterrows()]
    assert sums == pytest.approx([-0.5432, -0.2238, 0.0219, 0.1277, -4.5963, -6.3143], abs=1e-4)
    store = Store(SECOND)
    assert {len(Shelf(store, None).read_scores(key)) for key in rows["attribution"]} == {2}
    assert len(store.records()) == 4
    values = read_measured(store, next(SECOND.glob("measured/*.json")))["values"]
    assert list(values["networks"]["accuracy"]) == [0.9875, 0.9905] and len(values) > 4


def test_repeating_a_run_of_format_2_computes_nothing(own, run, work, tmp_path):
    shutil.copytree(SECOND, tmp_path / "out")
    assert "2 stored already" in run(*OWN, "method=ig", "samples=2", "target=1", "against=0")
    assert work() == (0, 0)


THIRD = ROOT / "tests" / "format3"


def test_all_that_format_3_stored_opens():
    rows = dcapm.load_results(THIRD)
    assert list(rows["entropy"][::2]) == pytest.approx([0.994457, 5.814442, 5.801533], abs=1e-6)
    mapped = rows.query("method == 'ig' and ~outdated").to_dict("records")
    found = [dcapm.load_attribution(row, THIRD) for row in mapped]
    assert [each.shape for each in found] == [(128, 8)] * 2 + [(3, 8, 8)] * 2
    sums = [float(each.abs().sum()) for each in found]
    assert sums == pytest.approx([0.1981, 0.4300, 5.6814, 4.8182], abs=1e-4)
    scores = [Shelf(Store(THIRD), r["procedure"]).read_scores(r["attribution"]) for r in mapped]
    assert list(map(len, scores)) == [1, 1, 2, 2]


def test_repeating_a_run_of_format_3_computes_nothing(own, run, work, tmp_path):
    shutil.copytree(THIRD, tmp_path / "out")
    for more in (["method=ig"], ["method=saliency", "keep_maps=false"]):
        assert "2 stored already" in run(*OWN, "samples=2", *more)
    assert work() == (0, 0)


@pytest.mark.parametrize(
    ("source", "more"), [(STORE / "own/demo", []), (SECOND, ["target=1", "against=0"]), (THIRD, [])]
)
def test_a_larger_run_reuses_the_maps_and_scores_of_each_format(
    own, run, work, tmp_path, source, more
):
    out = shutil.copytree(source, tmp_path / "out")
    run(*OWN, "method=ig", "samples=3", *more)
    assert work() == (1, 2)
    for path in out.glob("rows/*"):
        path.unlink()
    run(*OWN, "method=ig", "samples=3", *more)
    rows = dcapm.load_results(out).to_dict("records")
    assert work() == (0, 0) and [dcapm.load_attribution(r, out).any() for r in rows] == [True] * 3


def test_a_store_of_mixed_formats_is_published_whole(tmp_path):
    out, chosen = shutil.copytree(STORE / "paper", tmp_path / "out"), paper(["squared", "table_13"])
    for source in (SECOND, THIRD):
        shutil.copytree(source, out, dirs_exist_ok=True)
    new = add_run(out, chosen[1].runs("quick")[0], [1, 2, 3])
    expected = findings(build(opened(out), chosen, "quick"))["numbers"]
    publish(opened(out), opened(target := tmp_path / "published"), chosen)
    assert_same_numbers(findings(build(opened(target), chosen, "quick"))["numbers"], expected)
    assert expected["squared"] and new in opened(target).names
