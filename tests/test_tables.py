"""From stored rows to tables and verdicts. Most rows here are made up, with a known answer."""

import os
import re
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from dcapm.experiments import (
    Measure,
    Missing,
    Plot,
    Results,
    dcapm_plus,
    exactly,
    figure_01,
    output,
    precision,
    scores,
    squared,
    table_03,
    table_09,
    table_12,
    table_14,
)
from dcapm.experiments.common.protocol import METRICS, by_method, imagenet
from matplotlib.figure import Figure
from scipy.stats import pearsonr, spearmanr

import dcapm
from dcapm.cli import tables as command
from dcapm.cli.arguments import compose
from dcapm.cli.tables import paper
from dcapm.run.prepare import prepare
from dcapm.study.captions import setting
from dcapm.study.runs import merged
from dcapm.study.stored import Stored
from dcapm.study.work import Work
from tests.conftest import REAL_DATA
from tests.made_up import SPREAD, N, store, verdicts


@pytest.fixture(autouse=True)
def contained(monkeypatch, tmp_path):
    """No dataset is downloaded, and the published results are the test's own."""
    monkeypatch.setattr("dcapm.data._sources.fetching", _unreachable)
    monkeypatch.setattr(command, "PUBLISHED", tmp_path / "published")
    monkeypatch.setattr(command, "DOCS", tmp_path / "docs")


def _unreachable(expected, source):
    raise dcapm.DcapmError(f"Found no {expected}.")


def every_run(scale):
    work = Work(paper(), scale, {})
    measures = [measure for each in work.measures.values() for measure in each]
    return work.runs + [run for measure in measures for run in measure.runs]


@pytest.mark.parametrize("stride", [25, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("scale", ["smoke", "quick", "published", "paper"])
def test_a_printed_command_is_the_run_that_the_artefact_means(scale, stride):
    for run in every_run(scale)[::stride]:
        run = run.set(data_dir="my data, 2024")
        composed = compose(shlex.split(run.arguments()))
        assert vars(composed) | {"metric": composed.metric or {}} == vars(run.config)


def test_the_paper_scale_has_no_stand_in():
    assert not [run.label for run in every_run("paper") if run.stands_for]


def test_shared_runs_are_merged(run):
    base = imagenet("quick", "diffid")
    (one,) = merged([base, base.using("dcapm", tau=0.1, mask_size=8).scored("entropy")])
    assert one.metrics == ("diffid", "entropy")
    lines = run("tables", "table_13", "table_15", "samples=50", "--dry-run").splitlines()
    assert len(lines) == 3 + 4 - 1 and all("samples=50" in line for line in lines)


def test_a_comparison_keeps_to_one_dataset_one_network_and_shared_samples(tmp_path):
    a, b = by_method(imagenet("quick", "diffid"), ["ig", "dcapm"]).values()
    store(tmp_path, b, [9] * 20, weights="earlier weights")
    store(tmp_path, a, [1] * 6)
    store(tmp_path, b, [2] * 4)
    store(tmp_path, a, [9] * 20, data="other photos")
    for each in (a, b):
        store(tmp_path, each, [8] * 2, data="few photos")
        store(tmp_path, each, [9] * 20, data="old", stale=True)
        store(tmp_path, each.set(scale="smoke"), [9] * 20)
        store(tmp_path, each.set(seed=1), [9] * 20)
        store(tmp_path, each.set({"model.checkpoint": "mine"}), [9] * 20, weights="mine")
        store(tmp_path, each.set({"metric.diffid.fill": "blur"}), [9] * 20)
    results = Results(Stored(tmp_path), "quick")
    assert scores(results.paired({"a": a, "b": b}), "diffid").values.tolist() == [[1, 2]] * 4
    with pytest.raises(Missing, match="saliency"):
        results.paired({"a": a, "c": a.using("saliency")})


def test_a_comparison_keeps_to_the_precision_in_which_it_is_most_complete(tmp_path):
    def shown(fresh=()):
        results = Results(Stored(tmp_path, fresh), "quick")
        table = scores(results.paired(runs, partly=True), "diffid")
        return table.values.tolist(), "mixed precision" in setting(results.sources)

    runs = by_method(imagenet("quick", "diffid"), ["ig", "dcapm"])
    store(tmp_path, runs["IG"], [1] * 9)
    mixed = [store(tmp_path, each.set(precision="mixed"), [2] * 3) for each in runs.values()]
    assert shown() == ([[2, 2]] * 3, True)
    store(tmp_path, runs["DCAPM"], [1] * 2)
    assert shown() == ([[2, 2]] * 3, True)
    store(tmp_path, runs["DCAPM"], [1] * 3)
    assert shown() == ([[1, 1]] * 3, False)
    assert shown(fresh=mixed) == ([[2, 2]] * 3, True)


def test_tables_hands_keep_maps_to_every_run(run):
    lines = run("tables", "table_12", "keep_maps=false", "--dry-run").splitlines()
    assert len(lines) == 2 and all(" keep_maps=false " in line for line in lines)


def test_mixed_runs_can_be_asked_for_and_are_told_from_float32(run, tmp_path):
    lines = run("tables", "table_12", "precision", "precision=mixed", "--dry-run").splitlines()
    assert sorted(re.search(r"precision=(\w+)", line)[1] for line in lines) == [
        "fp32",
        "mixed",
        "mixed",
    ]
    for name, value in (("mixed", 2), ("fp32", 1)):
        store(tmp_path / "out", precision.blocks("quick")["ResNet18"][name], [value] * 3)
        assert "Your own runs" in run("report", "precision")
    data = pd.read_csv(tmp_path / "out/report/precision.csv").query("score == 'diffid'")
    assert dict(zip(data["row"], data["mean"], strict=True)) == {"fp32": 1, "mixed": 2}


def test_changed_weights_do_not_get_the_old_table(tmp_path):
    def shown():
        rows = Results(Stored(tmp_path), "quick").rows(each)
        return set(rows["weights"]), len(rows)

    each = imagenet("quick", "diffid")
    for weights, count in (("a", N), ("b", N), ("c", 8), ("a", N)):
        store(tmp_path, each, SPREAD[:count], weights=weights)
        for record in tmp_path.glob("runs/*"):  # as copying a folder may leave them
            os.utime(record, (0, 0))
        assert shown() == ({weights}, count)
    store(tmp_path, each.using("ig"), SPREAD, weights="d")
    with pytest.raises(Missing):
        shown()


def test_the_data_just_checked_wins_over_a_fuller_run_on_other_data(tmp_path):
    each = imagenet("quick", "diffid")
    fewer, _ = store(tmp_path, each, SPREAD[:8], data="mine"), store(tmp_path, each, SPREAD)
    counts = [len(Results(Stored(tmp_path, fresh), "quick").rows(each)) for fresh in ((), [fewer])]
    assert counts == [N, 8]


def test_a_changed_metric_leaves_a_row_its_other_scores(tmp_path, monkeypatch):
    each = imagenet("quick", "diffid", "entropy")
    store(tmp_path, each, SPREAD)
    monkeypatch.setattr("dcapm.metrics.entropy.REVISION", 99)
    rows = Results(Stored(tmp_path), "quick").rows(each)
    assert list(rows["diffid"]) == list(SPREAD) and "entropy" not in rows
    assert dcapm.load_results(tmp_path)["outdated"].all()


def test_samples_that_one_run_has_yet_to_score_are_left_out_of_that_column(tmp_path):
    runs = by_method(imagenet("quick", "diffid", "entropy"), ["ig", "dcapm"])
    store(tmp_path, runs["IG"], [1] * 5)
    store(tmp_path, runs["DCAPM"].scored("diffid"), [2] * 5)
    store(tmp_path, runs["DCAPM"], [2] * 3)
    sides = Results(Stored(tmp_path), "quick").paired(runs)
    assert [len(scores(sides, name)) for name in ("diffid", "entropy")] == [5, 3]


def test_a_table_shows_its_numbers_and_where_they_come_from(run, tmp_path):
    without, with_it = table_12.sides("quick").values()
    store(tmp_path / "out", without, SPREAD)
    store(tmp_path / "out", with_it, [np.nan, *SPREAD[1:] + 1])
    run("report", "table_12")
    data = pd.read_csv(tmp_path / "out/report/table_12.csv").set_index(["row", "score"])
    ours = data.loc["With nullification", "diffid"]
    assert ours["low"] < ours["mean"] == pytest.approx(SPREAD[1:].mean() + 1)
    assert (ours["n"], ours["empty"], ours["failed"], ours["paper"]) == (N - 1, 1, 0, 0.0362)
    assert set(data.index[data["best"]]) == {
        ("With nullification", "diffid"),
        *(("Selection only", name) for name in METRICS[1:]),
    }
    text = (tmp_path / "out/report/table_12.md").read_text("utf-8")
    said = ("ResNet18 in place of VGG16", "1,000 samples to draw from", "n=30", "an abacus")
    assert all(words in text for words in (*said, "not comparable")) and "Published" not in text


@pytest.mark.parametrize(
    ("factors", "expected"),
    [([1.1], "holds"), ([0.7], "does not hold"), ([0.9, 1.5], "inconclusive")],
)
def test_a_claim_of_no_difference_needs_a_narrow_interval(tmp_path, factors, expected):
    for label, each in table_14.sides("quick").items():
        store(tmp_path, each, SPREAD * (np.resize(factors, N) if label == "0.2" else 1))
    assert verdicts(tmp_path, "table_14")["robust"].remark.startswith(
        f"under our reading: {expected};"
    )


def test_dcapm_plus_must_beat_the_outside_peers_too(tmp_path):
    for each in dcapm_plus.runs("quick"):
        legrad = dict(each.settings).get("method.function", "").endswith("legrad")
        lead = (each["method"] == "dcapm_plus") + 2 * legrad
        store(tmp_path, each, SPREAD + lead, weights=each["model"], data=each["dataset"])
    found = verdicts(tmp_path, "dcapm_plus")
    assert found["beats_on_resnet"].verdict == found["beats_gradients"].verdict == "holds"
    assert found["beats_on_others"].verdict == "does not hold"
    assert (
        "worse than LeGrad (difference -1.00 [-1.00, -1.00], p=0.0004"
        in found["beats_on_others"].evidence
    )


def test_the_squared_control_is_judged_without_its_signs(tmp_path):
    for label, each in squared.signs_kept("quick").items():
        store(tmp_path, each, SPREAD if label == "DCAPM" else 100 * SPREAD)
    assert verdicts(tmp_path, "squared")["consistency"].verdict == "not run"
    control = squared.signs_lost("quick")[squared.UNSIGNED]
    store(tmp_path, control, SPREAD / 2)
    assert verdicts(tmp_path, "squared")["consistency"].verdict == "does not hold"
    store(tmp_path, control, SPREAD / 2, weights="other weights")
    assert verdicts(tmp_path, "squared")["consistency"].verdict == "not run"


@pytest.mark.parametrize(
    ("measures", "module"),
    [
        (figure_01.measures, "methods.ig"),
        (figure_01.measures, "methods.input_x_gradient"),
        (table_03.review, "metrics.entropy"),
    ],
)
def test_a_measure_follows_the_revision_of_all_that_it_uses(monkeypatch, measures, module):
    before = measures("quick")[0].stem
    monkeypatch.setattr(f"dcapm.{module}.REVISION", 99)
    assert measures("quick")[0].stem != before


def test_correlations_agree_with_scipy_and_do_not_count_a_photo_twice():
    random = np.random.default_rng(0)
    x = random.normal(size=N)
    y = np.exp(x + random.normal(size=N))
    for ranked, reference in ((False, pearsonr), (True, spearmanr)):
        once = table_09.correlation(pd.DataFrame(x), pd.DataFrame(y), ranked)
        copies = (pd.DataFrame(np.tile(values, (10, 1)).T) for values in (x, y))
        assert once.mean == pytest.approx(reference(x, y).statistic)
        assert table_09.correlation(*copies, ranked)[:3] == pytest.approx(once[:3])


def test_a_measure_is_taken_once_for_its_content(tmp_path):
    calls = []

    def count(job):
        calls.append(n := len(job.items))
        return {"n": n, "array": np.arange(n), "frame": pd.DataFrame({"x": [0.5, np.nan]})}

    toy = exactly("circles", "mlp", "smoke").set({"dataset.training.epochs": 1})
    loaded, measure = {}, Measure(count, [toy])
    for samples in (3, 5, 3):
        measure.take([prepare(toy.set(samples=samples).config, loaded)], Stored(tmp_path))
    results = Results(Stored(tmp_path), "smoke")
    found = results.measured(measure)
    assert calls == [3, 5] and found["array"].tolist() == [0, 1, 2, 3, 4]
    assert found["frame"].equals(pd.DataFrame({"x": [0.5, np.nan]}))
    present = prepare(toy.set(samples=2).config, {})
    present.weights = "changed"
    measure.take([present], Stored(tmp_path))
    present.items[0] = replace(present.items[0], read=lambda: [1.0, 2.0, 3.0])  # the same name
    measure.take([present], Stored(tmp_path))
    assert calls == [3, 5, 2, 2]
    assert Results(Stored(tmp_path), "smoke").measured(measure)["n"] == 2
    measure.over({"precision": "mixed"}).take(
        [prepare(toy.set(samples=7).config, loaded)], Stored(tmp_path)
    )
    later = Results(Stored(tmp_path), "smoke")
    assert later.measured(measure)["n"] == 7 and "mixed precision" in setting(later.sources)
    for other in (Measure(count, [toy], revision=2), Measure(count, [toy.using("ig")])):
        with pytest.raises(Missing):
            results.measured(other)


def test_published_results_are_labelled_and_never_pass_for_a_users_own(run, tmp_path):
    out, runs = tmp_path / "out", list(table_12.sides("quick").values())
    assert "holds no results" in run("report", "table_12", code=1)
    for each in (*runs, runs[0].set(seed=1)):
        store(out, each, SPREAD)
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/tables.md").touch()
    run("report", "--publish")
    own = pd.read_csv(out / "report/table_12.csv")
    assert len(dcapm.load_results(tmp_path / "published")) == 2 * N  # not the run with seed=1
    assert not any(str(out) in p.read_text() for p in (tmp_path / "published").glob("runs/*"))
    assert "## Table 12" in (tmp_path / "docs/results.md").read_text("utf-8")

    shutil.rmtree(out)
    plan = run("tables", "table_12", "keep_maps=false", "--plan")
    assert "2 runs" in plan and "an abacus CPU of old" in plan  # timed by the published rows
    assert "Published results" in run("report", "table_12")
    pd.testing.assert_frame_equal(pd.read_csv(out / "report/table_12.csv"), own)
    for name in ("table_12.md", "table_12.tex", "claims.md", "index.html"):
        assert "Published results" in (out / "report" / name).read_text("utf-8")

    store(out, runs[0], [7.0] * 8)
    assert "Your own runs" in run("report", "table_12")
    assert set(pd.read_csv(out / "report/table_12.csv")["mean"]) == {7.0}
    assert "1 runs" in run("tables", "table_12", "--plan")


def test_a_figure_that_cannot_be_drawn_stops_nothing_else(monkeypatch, tmp_path):
    def broken(results):
        figure = Figure()
        figure.suptitle(r"$\nonsense$")
        return Plot(figure)

    monkeypatch.setattr(table_12, "extra", output("broken", "Broken")(broken), raising=False)
    for each in table_12.sides("quick").values():
        store(tmp_path / "out", each, SPREAD)
    with pytest.raises(SystemExit, match="broken failed"):
        command.report(["table_12", f"output_dir={tmp_path}/out"])
    assert (tmp_path / "out/report/table_12.csv").exists()


def test_a_sweep_becomes_a_table_and_a_plot(run, small, results, tmp_path):
    sweep = [*small, "method=ig", "method.steps=2,4,16", "metric=[entropy,completeness]"]
    run("-m", *sweep)
    run(*small, "method=saliency", "metric=entropy", "samples=3")
    means = results().groupby("method.steps")["completeness"].mean()
    run(*small, "method=ig", "method.steps=4", "method.power=2", "metric=entropy")
    text = run("table", *sweep)
    assert "IG steps=16" in text and "Saliency" not in text and "power" not in text
    drawn = pd.read_csv(tmp_path / "out/tables/sweep_method_steps.csv")
    drawn = drawn[drawn["score"] == "completeness"]
    assert list(drawn["method.steps"]) == [2, 4, 16]
    assert list(drawn["mean"]) == pytest.approx(list(means))

    run("table", "--name", "all")
    data = pd.read_csv(tmp_path / "out/tables/all.csv")
    assert set(data["n"]) == {3} and data["row"].nunique() == 5
    assert "Stored: " in run("table", "method.steps=3", code=1)
    assert "Did you mean 'method.steps'" in run("table", "method.step=2", code=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tables", "tabel_06"], "Did you mean 'table_06'"),
        (["tables", "scale=fast"], "smoke, quick, published, paper"),
        (["tables", "samples=0"], "samples must be at least 1"),
        (["tables", "keep_maps=few"], "keep_maps must be"),
        (["tables", "sample=5"], "Did you mean 'samples'"),
        (["table", "table_06"], "dcapm tables table_06"),
        (["table", "--name", "../x"], "--name takes"),
        (["table"], "holds no current rows"),
    ],
)
def test_bad_arguments_are_explained(run, arguments, message):
    assert message in run(*arguments, code=1)


def test_smoke_makes_every_artefact_that_has_its_data(run, tmp_path):
    """All of them with $DCAPM_DATA. Without it, those on generated data, and the rest say why."""
    data = [f"data_dir={REAL_DATA}"] if REAL_DATA and os.path.isdir(REAL_DATA) else []
    run("tables", "scale=smoke", *data)
    report = tmp_path / "out/report"
    page = (report / "index.html").read_text("utf-8")
    names = [output.name for artefact in paper() for output in artefact.outputs]
    texts = {name: (report / f"{name}.md").read_text("utf-8") for name in names}
    absent = [name for name in names if "Not made." in texts[name]]
    assert all(f'id="{name}"' in page for name in names) and 'src="http' not in page
    assert not {"planted", "figure_01"} & set(absent)
    assert all(re.search("Found no|Could not load|bfloat16", texts[name]) for name in absent)
    for name in set(names) - set(absent):
        suffixes = {path.suffix for path in report.glob(f"{name}.*")}
        assert suffixes >= {".tex", ".csv"} or suffixes >= {".png", ".pdf"}
    assert "Nothing seems to be missing" in run("tables", "scale=smoke", "--plan") or absent


def test_missing_data_is_named_and_stops_nothing_else(run, tmp_path):
    text = run("tables", "table_06", "table_10", "scale=smoke")
    assert "Not made, each with its reason in the report: table_06." in text
    assert "Found no" in (tmp_path / "out/report/table_06.md").read_text("utf-8")
    assert set(pd.read_csv(tmp_path / "out/report/table_10.csv")["dataset"]) == {
        "circles",
        "twomoons",
    }
    assert "**not run**" in (tmp_path / "out/report/claims.md").read_text("utf-8")


def test_failed_training_is_a_failure_and_not_missing_data(run, monkeypatch):
    monkeypatch.setattr("dcapm.models.checkpoints.train", lambda *_: float("inf"))
    text = run("tables", "table_10", "scale=smoke", code=1)
    assert "Failed (2):" in text and "Training diverged" in text


def test_a_new_revision_spares_the_checkpoints_on_which_it_changes_nothing(tmp_path, monkeypatch):
    each = imagenet("quick", "diffid").using("ig")
    store(tmp_path, each, [1])
    store(tmp_path, each.set(model="resnet50"), [1], weights="others")
    monkeypatch.setattr("dcapm.methods.ig.REVISION", 99)
    spared = {each.config.model["checkpoint"]: 1}
    monkeypatch.setattr("dcapm.methods.ig.UNCHANGED_ON", spared, raising=False)
    assert list(dcapm.load_results(tmp_path).query("outdated")["model"]) == ["resnet50"]
