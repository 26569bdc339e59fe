"""Dummies known by construction: the planted datasets and their two metrics."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.metrics import roc_auc_score

import dcapm
from dcapm.data import planted, planted_table
from dcapm.data.pictures import decode
from dcapm.models import timm
from dcapm.models.training import batches
from tests.networks import Awkward, Function, Linear
from tests.test_datasets import make_flowers

BOTH = ["filler_auc", "filler_shift"]


@pytest.fixture
def photos(tmp_path):
    make_flowers(tmp_path / "flowers", plural=False)
    return lambda filler: planted.load(tmp_path, filler=filler, side=120)


@pytest.mark.parametrize("filler", ["noise", "photos"])
def test_redrawing_changes_the_filler_and_nothing_else(photos, filler):
    corners = set()
    for item in photos(filler).training():
        assert item.read() == item.read()
        first, second = (np.array(decode(item.planted.draw(n))) for n in (0, 1))
        mask, differs = item.planted.mask(), (first != second).any(2)
        photo = np.array(decode(item.planted.photo.read()).resize((120, 120), 2))
        assert np.array_equal(first[~mask].reshape(photo.shape), photo)
        assert not differs[~mask].any() and differs[mask].mean() > 0.9
        corners.add(mask.argmin())
    assert len(corners) > 10


def test_the_variants_are_different_datasets(photos):
    assert photos("noise").fingerprint != photos("photos").fingerprint


def test_each_epoch_trains_on_other_places_and_filler(photos, timm_folder):
    model = timm.load("picture", None, checkpoint=str(timm_folder), size=224)
    items = photos("noise").training()
    first, again, second = (next(batches(model, items, 18, epoch)).inputs for epoch in (0, 0, 1))
    assert torch.equal(first, again)
    assert (first == second).float().mean() < 0.1  # unmoved photos would be 0.29


def test_the_noise_columns_look_real_and_say_nothing_about_the_label():
    dataset = planted_table.load(None, noise_columns=30)
    items = [*dataset.items, *dataset.training()]
    assert len({item.id for item in items}) == 569
    first, second = (np.array([item.planted.draw(n) for item in items]) for n in (0, 1))
    filler = items[0].planted.mask()
    assert np.array_equal((first != second).any(0), filler) and filler.sum() == 30
    relation = pd.DataFrame(first).corrwith(pd.Series([item.label for item in items])).abs()
    assert relation[filler].max() < 0.16 and relation[~filler].median() > 0.4
    assert first[:, filler].std() == pytest.approx(1, abs=0.05)


def test_filler_auc_by_hand():
    model, x = Linear([[1.0] * 5, [0.0] * 5]), torch.tensor([[-3.0, 1, 1, 2, 0]]).double()
    result = dcapm.explain(model, x, "input_x_gradient")
    rows = dcapm.evaluate(model, x, result, "filler_auc", filler=[0, 0, 1, 1, 1])
    assert rows["filler_auc"][0] == (0.5 + 1) / 6  # of six pairs, 1 ties with 1 and 2 beats it
    rows = dcapm.evaluate(model, x, result, "filler_auc", filler=[0] * 5)
    assert rows["missing"][0] == "filler_auc: all or none of it is filler"


def problem():
    x, filler = torch.randn(2, 3, 7, 5).double(), torch.rand(2, 7, 5) < 0.6
    redrawn = torch.where(filler[:, None], torch.randn_like(x), x)
    return Awkward().double().eval(), x, {"filler": filler, "redrawn": redrawn}


def test_both_metrics_equal_independent_implementations():
    model, x, known = problem()
    result = dcapm.explain(model, x, "saliency")
    again = dcapm.explain(model, known["redrawn"], "saliency", result.target)
    first, second = (each.attribution.abs().amax(1) for each in (result, again))
    before, after = (model(points).detach() for points in (x, known["redrawn"]))
    for n, row in dcapm.evaluate(model, x, result, BOTH, **known).iterrows():
        filler, target = known["filler"][n], result.target[n]
        assert row["filler_shift"] == pytest.approx(
            1 - stats.spearmanr(first[n][~filler], second[n][~filler]).statistic
        )
        assert row["filler_shift_logit"] == pytest.approx(abs((after - before)[n, target]))
        moved = after.softmax(1) - before.softmax(1)
        assert row["filler_shift_probability"] == pytest.approx(abs(moved[n, target]))
        assert row["filler_shift_prediction"] == (after[n].argmax() != target)
    coarse = (3 * first / first.max()).round()[:, None]  # many ties
    tied = dataclasses.replace(result, attribution=coarse)
    assert list(dcapm.evaluate(model, x, tied, "filler_auc", **known)["filler_auc"]) == (
        pytest.approx(
            [roc_auc_score(known["filler"][n].ravel(), coarse[n].ravel()) for n in (0, 1)]
        )
    )


@pytest.mark.parametrize("power", [2, 0.5])
def test_a_power_of_the_map_gains_nothing(power):
    model, x, known = problem()
    plain, raised = (
        dcapm.evaluate(model, x, dcapm.explain(model, x, "ig", steps=3, power=p), BOTH, **known)
        for p in (1, power)
    )
    assert (plain[BOTH] > 0.01).all().all()
    pd.testing.assert_frame_equal(plain, raised, rtol=1e-12)


def test_a_model_that_ignores_the_filler_gives_ig_perfect_scores():
    model, x = Function(lambda x: (x[:, :4] ** 2).sum(1).sqrt()), torch.randn(3, 9).double()
    known = {"filler": torch.arange(9) >= 4, "redrawn": torch.randn_like(x)}
    rows = dcapm.evaluate(model, x, dcapm.explain(model, x, "ig", reference=0.1), "all", **known)
    assert rows.filter(like="filler").abs().max().max() < 1e-12
    assert rows.filter(like="filler").notna().sum().tolist() == [3] * 5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"redrawn": None}, "pass filler= and redrawn="),
        ({"filler": torch.ones(2, 5, 7)}, "one value per feature"),
        ({"filler": torch.full((7, 5), 0.5)}, "true on the dummies"),
        ({"redrawn": torch.zeros(1, 3, 7, 5)}, "a tensor like inputs"),
    ],
)
def test_a_bad_mask_or_redrawing_is_refused(changes, message):
    model, x, known = problem()
    with pytest.raises(dcapm.DcapmError, match=message):
        dcapm.evaluate(model, x, dcapm.explain(model, x, "saliency"), BOTH, **known | changes)


def test_a_run_on_planted_photos(run, photos, timm_folder, results, tmp_path):
    command = ["dataset=planted", f"data_dir={tmp_path}", f"model.checkpoint={timm_folder}"]
    command += ["scale=smoke", "method=centre", "metric=all", "model.size=56"]
    text = run("-m", *command, "dataset.filler=noise,photos")
    assert text.count("Training planted") == text.count("New filler moves the probability") == 2
    rows = results()
    assert rows.groupby(["run", "weights", "note"]).size().tolist() == [2, 2]
    assert (rows["filler_shift"].abs() < 1e-12).all() and (rows["filler_shift_logit"] > 0).all()
    masks = {item.id: item.planted.mask()[2::4, 2::4] for item in photos("noise").items}
    for _, row in rows.iterrows():
        found = dcapm.load_attribution(row, tmp_path / "out")[0]
        expected = roc_auc_score(masks[row["sample_id"]].ravel(), found.ravel())
        assert row["filler_auc"] == pytest.approx(expected)


def test_the_table_model_learns_to_ignore_the_noise(run, results):
    command = ["dataset=planted_table", "dataset.training.restarts=1", "samples=60"]
    run("-m", *command, "method=ig,random", f"metric=[{','.join(BOTH)}]")
    rows = results()
    assert (rows["label"] == rows["predicted"]).mean() > 0.9
    assert rows["filler_shift_probability"].mean() < 0.02
    auc = rows.groupby("method")["filler_auc"].mean()
    assert auc["ig"] < 0.15 and auc["random"] == pytest.approx(0.5, abs=0.04)


def test_other_datasets_have_no_filler(run, small, results):
    assert "Use dataset=planted" in run(*small, "metric=filler_auc", code=1)
    run(*small, "method=saliency", "metric=all", "scale=smoke")
    assert "entropy" in results() and "filler_auc" not in results()
