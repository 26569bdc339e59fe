"""Runs of one command share passes, and the plan learns from those that are stored."""

import math
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

import dcapm
from dcapm.batch import Setting
from dcapm.classifier import Classifier
from dcapm.inputs import Further, make_batch
from dcapm.metrics import _removal
from dcapm.metrics._removal import Responses, responses_of
from dcapm.run.prepare import prepare
from dcapm.store.measured import save_measured
from dcapm.study import walks
from dcapm.study.artefacts import Artefact
from dcapm.study.cost import Costs
from dcapm.study.measures import Measure
from dcapm.study.runs import Run
from dcapm.study.stored import Stored
from dcapm.study.work import Work
from tests.networks import mlp

VARIANTS = [{}, {"weighting": "path"}, {"weighting": "algorithm"}, {"tau": 0.11}, {"tau": 0.5}]


@pytest.fixture
def base(small, tmp_path):
    settings = dict(word.split("=") for word in small) | {"model.size": 16, "samples": 5}
    settings |= {"method": "dcapm", "scale": "quick", "batch_size": 2}
    return Run(tuple(settings.items())).set({"method.max_steps": 12, "method.lr": 0.05})


@pytest.fixture
def passes(monkeypatch):
    counts, forward = {"forward": 0, "backward": 0}, Classifier._forward

    def counting(self, points, *rest):
        counts["backward" if points.requires_grad else "forward"] += len(points)
        return forward(self, points, *rest)

    monkeypatch.setattr(Classifier, "_forward", counting)
    return counts


def work_of(runs, folder, measures=()):
    module = SimpleNamespace(runs=lambda scale: runs, measures=lambda scale: measures)
    return Work([Artefact("mine", module)], "quick", {"output_dir": str(folder)})


def computed(runs, folder):
    work = work_of(runs, folder)
    work.compute(Stored(folder))
    assert not work.failures and not work.unavailable
    return dcapm.load_results(folder).set_index(["run", "sample_id"], drop=False).sort_index()


def test_one_walk_gives_each_run_the_maps_of_its_own(base, passes, tmp_path, monkeypatch):
    def made(name, *commands):
        passes["backward"] = 0
        rows = [computed(command, tmp_path / name) for command in commands][-1]
        found = [dcapm.load_attribution(row, tmp_path / name) for _, row in rows.iterrows()]
        return rows, torch.stack(found), passes["backward"]

    runs = [base.set({f"method.{k}": v for k, v in each.items()}) for each in VARIANTS]
    alone, wanted, apart = made("alone", *([run] for run in runs))
    shared, found, together = made("shared", runs)
    same = ["attribution", "steps", "stop_reason", "status", "score_start", "score_end"]
    pd.testing.assert_frame_equal(shared[same], alone[same], check_exact=True)
    assert wanted.any() and torch.equal(found, wanted)
    assert apart - together == 3 * (alone.query("tau == 0.11")["steps"] + 1).sum()
    monkeypatch.setattr(walks, "MOST_BYTES", 6 * found[0].nbytes)
    _, found, limited = made("limited", runs)
    torch.testing.assert_close(found, wanted)
    assert together < limited < apart


def test_equal_paths_share_their_second_maps_too(base, passes, tmp_path):
    run = base.scored("dummy_consistency")
    computed([run], tmp_path / "one")
    one, passes["backward"] = passes["backward"], 0
    rows = computed([run, run.set({"method.tau": 0.11})], tmp_path / "two")
    first, second = (each.dropna().tolist() for _, each in rows.groupby("tau")["dummy_consistency"])
    assert first and first == second and passes["backward"] < 1.05 * one


def test_a_randomised_network_walks_its_own_paths(base, tmp_path):
    run = base.scored("randomisation").set({"samples": 2, "metric.randomisation.blocks": 1})
    runs = [run, run.set({"method.tau": 0.11})]
    alone = [computed([each], tmp_path / "alone") for each in runs][-1]
    shared, same = computed(runs, tmp_path / "shared"), ["steps", "score_start", "randomisation"]
    pd.testing.assert_frame_equal(shared[same], alone[same])


def test_a_power_shares_the_walk_when_no_maps_are_kept(base, passes, tmp_path):
    run = base.scored("entropy").set(keep_maps=False)
    rows = computed([run, run.set({"method.power": 2})], tmp_path / "out")
    assert passes["backward"] < 1.5 * (rows.query("power == 1")["steps"] + 1).sum()
    assert len(rows) == 10 and not (tmp_path / "out/attributions").exists()


def test_a_second_tolerance_takes_no_pass_and_scores_the_same(base, passes, tmp_path, monkeypatch):
    run = base.using("saliency").scored("non_sensitivity", "deletion")
    wider = {"metric.non_sensitivity.eps": 0.01, "metric.non_sensitivity.output": "logit"}
    runs = [run, run.scored("non_sensitivity").set(wider)]
    plain = computed(runs, tmp_path / "plain")
    before, passes["forward"] = passes["forward"], 0
    monkeypatch.setattr("dcapm.run.prepare.responses_of", lambda net, shape: Responses(net))
    shared = computed(runs, tmp_path / "shared")
    # Deletion's clean pass too, and its last point, which the samples of one target share.
    assert before - passes["forward"] == 5 * (101 + 1) + 5 - plain["target"].nunique()
    pd.testing.assert_frame_equal(*(r[["non_sensitivity", "deletion"]] for r in (shared, plain)))


def test_a_response_is_for_one_network_target_and_context(base, monkeypatch):
    monkeypatch.setattr(_removal, "MOST_RESPONSES", 3)
    net, x = Classifier(mlp().eval()), torch.randn(2, 5)
    known, rows = Responses(net), torch.arange(2)
    for target, against in ((0, None), (1, None), (1, 0), (0, None)):
        batch = make_batch(net, x, Setting(0), target, further=Further(against=against))
        torch.testing.assert_close(known.answer(batch, rows, x)[:, 0].float(), net.score(batch))
        assert len(known.known) <= 3
    assert responses_of(net, (5,)) is None
    monkeypatch.setattr("dcapm.run.prepare.responses_of", lambda net, shape: Responses(net))
    loaded = {}
    changes = ({}, {"seed": 1}, {"output": "sigmoid"}, {"model.size": 12})
    memos = [prepare(base.set(each).config, loaded).responses for each in changes]
    assert memos[0] is memos[1] and len(set(map(id, memos))) == 3


def test_the_plan_learns_from_rows_and_says_what_it_cannot_know(base, tmp_path):
    def plan(*runs):
        stored = Stored(tmp_path / "out")
        return work_of(runs, tmp_path / "out").plan(stored, Costs([stored]))

    assert "Time: unknown." in plan(base)
    rows = computed([base], tmp_path / "out")
    costs, a_pass = (
        Costs([Stored(tmp_path / "out")]),
        rows["seconds"].sum() / (rows["steps"] + 1).sum(),
    )
    assert costs.explaining(base) == pytest.approx(rows["seconds"].mean())
    scoring = costs.scoring(base.scored("diffid", "dummy_consistency", "entropy"))
    wanted = {"diffid": 18 * a_pass / 2, "dummy_consistency": rows["seconds"].mean(), "entropy": 0}
    assert scoring == pytest.approx(wanted)
    for other in (base.using("ig"), base.set({"model.size": 12}), base.set(precision="mixed")):
        assert math.isnan(costs.explaining(other))
    assert "unknown" not in plan(base.scored("diffid")) and "CPU" in plan(base.scored("diffid"))
    assert "and more that is unknown" in plan(base.scored("diffid"), base.using("ig"))


def test_the_plan_takes_steps_from_another_network_and_a_pass_from_a_timing(base, tmp_path):
    rows, larger = computed([base], tmp_path / "out"), base.set({"model.size": 12})
    timing, stored = Measure(dict, [larger], timed=True), Stored(tmp_path / "out")
    times = pd.DataFrame({"seconds": [30.0], "steps": [9]})
    record = {"sources": [{"hardware": "a CPU of old"}], "values": {"times": times}, "seconds": 77}
    save_measured(stored.store, stored.folder / f"measured/{timing.stem}-0.json", record)
    costs = Costs([Stored(tmp_path / "out")], [timing])
    assert costs.explaining(larger) == pytest.approx(3 * (rows["steps"].mean() + 1))
    assert costs.measuring(timing) == 77 and costs.machines == {"a CPU of old"}
