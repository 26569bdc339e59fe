"""Verdicts under every reading, and the fit that says which readings count."""

import numpy as np
import pandas as pd
import pytest
from dcapm.experiments import Measure, Missing, Results, below, figure_10, table_10
from dcapm.experiments.common.comparisons import COMPARISONS, CONVNEXT, FLOWERS, PETS
from dcapm.experiments.common.readings import PATHS, WEIGHTINGS, ranked

from dcapm.cli.tables import paper
from dcapm.store import Store
from dcapm.store.measured import save_measured
from dcapm.study import fit
from dcapm.study.report import build
from dcapm.study.runs import merged
from dcapm.study.stored import Stored
from tests.made_up import SPREAD, N, store, verdicts

CHOICES = [*WEIGHTINGS.values(), *PATHS.values()]
TRUE = "diffid:reference,magnitude,logit ratio,explained"


@pytest.fixture
def entropies(tmp_path):
    """Stores Figure 10's baselines. Gives a function that stores DCAPM's rows and judges them."""
    runs = figure_10.sides("quick")
    ours = runs.pop("DCAPM")
    for baseline in runs.values():
        for reference in ("paper", "zero"):
            store(tmp_path, baseline.set(reference=reference), SPREAD * 2)

    def judged(values, choices=({}, *CHOICES)):
        for choice in choices:
            store(tmp_path, ours.varied(choice), values)
        return verdicts(tmp_path, "figure_10")["sparsest"]

    return judged


def test_a_verdict_waits_for_every_reading_and_follows_them_all(entropies):
    assert entropies(SPREAD, []).verdict == "not run"
    found = entropies(SPREAD, [{}, *CHOICES[1:]])
    assert found.verdict == "unfinished"
    assert found.remark == "under our reading: holds; 1 of 5 other readings not fully run"
    assert "ResNet18 stands in for VGG16" in found.caveats
    assert entropies(SPREAD[:12], CHOICES[:1]).verdict == "unfinished"  # of 24 samples
    assert entropies(SPREAD, CHOICES[:1]).verdict == "holds"
    assert entropies(SPREAD[::-1] * 2, CHOICES[-1:]).verdict == "inconclusive"
    assert entropies(SPREAD * 3, CHOICES[-1:]).verdict == "depends on our reading"
    assert entropies(SPREAD * 3).verdict == "does not hold"


def test_an_inconclusive_verdict_says_how_many_samples_would_decide_it(entropies):
    noise = np.resize([1.0, -1], N)
    found = entropies(SPREAD * 2 + noise - 0.1)
    needed = (2.8016 * noise.std(ddof=1) / 0.1) ** 2
    assert found.verdict == "inconclusive" and 810 < needed < 820
    assert found.remark == "about 820 samples would decide it"


@pytest.mark.parametrize(
    ("empty", "verdict", "remark"),
    [
        (1, "holds", ""),
        (14, "depends on empty maps", "under our reading: holds; with empty maps as failures: inc"),
        (22, "depends on empty maps", "under our reading: inconclusive; with empty maps as"),
    ],
)
def test_empty_maps_are_compared_both_ways(entropies, empty, verdict, remark):
    found = entropies([*[np.nan] * empty, *SPREAD[empty:] * 1.4])
    assert found.verdict == verdict and found.remark.startswith(remark)
    assert f"n={N - empty} of {N}" in found.evidence and "as failures" in found.evidence


def test_empty_maps_count_under_every_reading(entropies):
    entropies(SPREAD)
    found = entropies([*[np.nan] * 14, *SPREAD[14:] * 1.4], CHOICES[:1])
    assert found.verdict == "depends on empty maps" and "Algorithm 1" in found.remark


def test_an_empty_map_does_not_pass_under_a_limit():
    found = below([*SPREAD[:13] / 50, *[np.nan] * 11], 0.1, "Share")
    assert (found.verdict, found.counted.verdict) == ("holds", "does not hold")


def test_every_test_behind_a_verdict_or_bold_is_written_down(entropies, run, tmp_path):
    entropies([np.nan, *SPREAD[1:]])
    run("report", "figure_10", "table_01", out=".")
    paired = pd.read_csv(tmp_path / "report/differences.csv")
    assert len(paired) == 9 * 6 * 2  # baselines, readings, ways
    paired = paired.set_index(["reading", "empty_maps", "comparison"])
    row = paired.loc["ours", "left out", "Entropy: DCAPM less IG"]
    assert row["low"] < row["difference"] == pytest.approx(-SPREAD[1:].mean())
    assert (row["n"], row["of"]) == (N - 1, N) and row["p_adjusted"] < 0.001
    worst = paired.loc["ours", "worst score", "Entropy: DCAPM less IG"]["difference"]
    assert worst == pytest.approx((2 * SPREAD.max() - 2 * SPREAD[0] - SPREAD[1:].sum()) / N)
    bold = pd.read_csv(tmp_path / "report/table_01.differences.csv").set_index(
        ["less", "empty_maps"]
    )
    same = ["difference", "low", "high", "p_adjusted"]
    assert bold.loc["IG", "left out"][same].tolist() == row[same].tolist()


def stored_comparisons(folder, dcapm, comparisons=COMPARISONS):
    """Under `TRUE` the baselines have the printed DiffID times a factor; under others, one value.

    DCAPM's scores are `dcapm` times that under `TRUE`, and low under our reading.
    """
    for each in comparisons:
        factor = 1 if each is CONVNEXT else 7
        for name, run in each.sides("quick").items():
            values = SPREAD * (0.1 if name == "DCAPM" else 1)
            columns = dict.fromkeys(fit.readings("diffid"), values)
            columns[TRUE] = SPREAD / SPREAD.mean() * each.values("diffid")[name] * factor
            columns[TRUE] *= dcapm if name == "DCAPM" else 1
            run = run.scored("diffid", "diffid_readings")
            store(folder, run, values, each.name, each.name, columns=columns)


def test_the_fit_finds_a_planted_reading_without_dcapm(tmp_path):
    orders = []
    for dcapm in (1, 50):
        stored_comparisons(tmp_path, dcapm)
        orders.append(ranked(Results(Stored(tmp_path), "quick"), "diffid", intervals=True))
    pd.testing.assert_frame_equal(*orders)
    closest, second = orders[0].iloc[0], orders[0].iloc[1]
    assert closest.name == TRUE and closest["misfit"] == pytest.approx(0, abs=1e-9)
    assert [closest["Table 5"], closest["Table 6"]] == pytest.approx([1, 1 / 7])
    assert second["misfit"] == pytest.approx(1) and closest["low"] == 0  # a constant
    (table,) = (
        e.content
        for e in build(Stored(tmp_path), paper(["readings"]), "quick").entries
        if e.content
    )
    assert [cell.text for cell in table.rows[1][4:]] == ["24.01", "3.35", "0.750"]  # 50 times


def test_the_misfit_by_hand():
    values = np.array([[[1.0], [1], [4]], [[np.nan], [2], [3]], [[-1], [-2], [-3]]])
    misfit, factors = fit.fitted([fit.Block("T", pd.Series([1.0, 2, 3]), values)])
    errors = np.array([1, 1, 4]) * 15 / 18 - [1, 2, 3]
    np.testing.assert_allclose(misfit, [(errors @ errors / 2) ** 0.5, np.nan, 7**0.5])
    np.testing.assert_allclose(factors["T"], [15 / 18, np.nan, 0])


def test_a_reading_that_fits_can_turn_a_verdict_and_a_missing_part_cannot_rescue_one(tmp_path):
    stored_comparisons(tmp_path, 1.2, [CONVNEXT, FLOWERS])
    found = verdicts(tmp_path, "table_06")["competitive"]
    assert found.verdict == "unfinished" and "not run: Oxford-Pet" in found.remark
    assert "the fit of diffid" in found.evidence
    stored_comparisons(tmp_path, 1.2, [PETS])
    for found in (
        verdicts(tmp_path, "table_06")["competitive"],
        *verdicts(tmp_path, "table_05").values(),
    ):
        assert found.verdict in ("depends on our reading", "not run")
    found = verdicts(tmp_path, "table_05")["faithful"]
    assert f"holds (closest, {TRUE} [n={N}])" in found.evidence
    assert "closest reading of the metric: holds; DCAPM 0.576, DGA 0.474" in found.gist


def test_the_published_scale_asks_for_each_reading_and_its_samples():
    (table,) = paper(["table_05"])
    asked = {
        (run["method"], *run.options.items(), run.config.reference): (run["samples"], run.metrics)
        for run in merged(table.runs("published"))
    }
    both = (200, ("diffid", "diffid_readings"))
    assert [asked.pop((method, "paper")) for method in ("ig", "dga", "dcapm")] == [both] * 3
    assert list(asked.values()) == [(24, ("diffid",))] * (4 + 3)  # the reference changes for all
    assert {run["samples"] for run in table.runs("published", {"samples": 80})} == {80}
    assert len(table.runs("quick")) == 3
    assert len(paper(["figure_11"])[0].measures("published")) == 3 + len(PATHS)


def test_a_dataset_has_one_trained_network_throughout_a_report(tmp_path):
    runs = FLOWERS.sides("quick")
    weak, strong = ({"examples": n, "loss": 1 / n} for n in (900, 3000))
    for name in ("IG", "DGA"):
        store(tmp_path, runs[name], SPREAD, "all photos", "strong", training=strong)
    store(tmp_path, runs["AGI"], SPREAD, "some photos", "weak", training=weak)
    measure = Measure(table_10.accuracy, [runs["IG"].using("random").scored()])

    def shown(training, n):
        source = {"n": n, "dataset_size": n, "notes": [], "hardware": "", "training": training}
        path = tmp_path / f"measured/{measure.stem}-{n}.json"
        save_measured(Store(tmp_path), path, {"sources": [source], "values": {"n": n}})
        return Results(Stored(tmp_path), "quick").measured(measure)["n"]

    with pytest.raises(Missing):
        Results(Stored(tmp_path), "quick").rows(runs["AGI"])
    with pytest.raises(Missing):
        shown(weak, 500)
    assert shown(strong, 100) == 100
