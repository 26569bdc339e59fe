"""The measurements behind the figures, on cases worked by hand, and their verdicts."""

import io
import math
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from dcapm.experiments import (
    Missing,
    Verdict,
    exactly,
    figure_08,
    figure_09,
    figure_11,
    figure_12,
    figure_13,
    figure_14,
    table_03,
    table_10,
)
from dcapm.experiments.common import foreground, toy
from dcapm.experiments.common.rivals import ahead
from dcapm.experiments.common.samples import batch_of, items_of
from PIL import Image
from skimage.data import chelsea
from torch import nn
from torchvision import transforms

import dcapm
from dcapm.batch import Setting
from dcapm.classifier import Classifier
from dcapm.cli.arguments import compose
from dcapm.cli.tables import opened, paper
from dcapm.data import Item
from dcapm.data.pictures import decode
from dcapm.inputs import make_batch
from dcapm.run import runner
from dcapm.run.prepare import prepare
from dcapm.study.report import build

SPREAD = np.random.default_rng(0).uniform(1, 2, 12)
MINE = ["table_03", "table_04", "gallery"]
MINE += [f"figure_{number:02}" for number in (1, 5, 6, 7, 8, 9, 11, 12, 13, 14)]


def having(values):
    """Results in which every public measure returned these values."""

    def measured(measure):
        if measure.private:
            raise Missing("It needs the data")
        return values

    return SimpleNamespace(scale="quick", measured=measured, rescored=lambda rows: rows)


@pytest.fixture
def job(tmp_path):
    return lambda *words: prepare(compose([*words, f"output_dir={tmp_path}/out"]), {})


def test_the_noise_share_and_the_distortion_by_hand():
    shares = toy.noise_share(torch.tensor([[2.0, -1, -1], [0, 0, 0]]))
    assert shares[0] == 0.25 and shares[1].isnan()
    # Point 0 doubles its map, point 1 changes only x3's credit, and point 2 has no map.
    shifted = torch.tensor(
        [[[1.0, -1, 0], [3, 1, 0], [0, 0, 0]], [[2, -2, 0], [3, 1, 9], [0, 0, 0]]]
    )
    np.testing.assert_allclose(toy.distortion(shifted), [2 / 3, 0, np.nan])
    np.testing.assert_allclose(toy.distortion(shifted, scaled=True), [0, 0, np.nan])


def test_each_toy_network_has_its_own_data_and_weights():
    run = exactly("circles", "mlp", "smoke").set({"dataset.training.epochs": 2})
    first, second = toy.networks(prepare(run.config, {}))
    assert first.model.fingerprint != second.model.fingerprint
    assert first.dataset.items[0].read() != second.dataset.items[0].read()


def test_an_interaction_is_a_jump_that_another_feature_causes():
    network = nn.Sequential(nn.Linear(3, 1, bias=False), nn.ReLU(), nn.Linear(1, 2, bias=False))
    network[0].weight.data = torch.tensor([[1.0, 0, 2]])
    network[2].weight.data = torch.tensor([[3.0], [0]])  # f = 3 relu(x1 + 2 x3)
    net = Classifier(network)
    sample = make_batch(net, torch.ones(1, 3), Setting(0), target=0)
    path = torch.tensor([[2.0, 0, 0], [1, 5, 0], [-1, 5, 0], [-1, 5, 4]])
    # The kink is crossed twice: by x1, and then by x3 itself, which is no interaction.
    assert figure_13.interactions(net, sample, path).tolist() == [0, 6, 0]


def test_the_three_paths_start_at_the_input_and_end_where_they_should(job):
    moons = job("dataset=twomoons", "dataset.training.restarts=1", "samples=12")
    walks = list(figure_13.paths(moons, batch_of(moons, items_of(moons), trace=True)))
    assert walks
    for sample, paths in walks:
        for path in paths.values():
            torch.testing.assert_close(path[:1], sample.inputs)
        torch.testing.assert_close(paths["Straight"][-1:], sample.reference)
        line, cut, ours = (moons.net.logits(p)[:, int(sample.target)] for p in paths.values())
        assert (cut[1:-1] > ours[-1] - 1e-4).all()
        assert cut[-1] <= ours[-1] + 1e-4 or len(cut) == len(line)


def test_the_ends_of_a_ranking_and_an_empty_map():
    batch = make_batch(Classifier(nn.Flatten()), torch.ones(2, 1, 2, 5), Setting(0), target=0)
    weights = torch.tensor([[5.0, 0, 9, 1, 2, 8, 3, 7, 4, 6], [0] * 10])
    top, bottom = (foreground.extreme(batch, weights, end) for end in ("top", "bottom"))
    assert top.nonzero().tolist() == [[0, 2], [0, 5], [0, 7]]
    assert bottom.nonzero().tolist() == [[0, 1], [0, 3]]


def test_pixels_on_objects_are_counted_from_the_stored_maps(job, small):
    def middle():
        return np.pad(np.ones((16, 16), bool), 8)  # twice the model's size

    centre = job(*small, "method=centre", "metric=none", "samples=2")
    with pytest.raises(dcapm.DcapmError, match="has no map of"):
        foreground.on_objects(centre)
    runner.run(centre)
    centre.items[0] = replace(centre.items[0], objects=middle)  # the other has no objects
    found = foreground.on_objects(centre)
    assert found["bottom"].to_dict("records") == [{"Centre prior": 0, "Whole photo": 0.25}]
    assert 0.75 < found["top"]["Centre prior"].item() <= 64 / 76  # 64 of 76 pixels at most


def test_a_cell_that_one_object_pixel_touches_is_no_background():
    objects = np.zeros((4, 6), bool)
    objects[0, 5] = True
    cells = foreground.covered(Item("", bytes, objects=lambda: objects), (2, 2))
    np.testing.assert_allclose(cells, [[0, 1 / 6], [0, 0]])


def test_layer_gradients_are_taken_on_the_right_side_of_an_in_place_relu():
    layers = [nn.Conv2d(3, 2, 1), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(32, 2)]
    net, picture = Classifier(nn.Sequential(*layers)), torch.randn(1, 3, 4, 4)
    sample = make_batch(net, picture, Setting(0), target=1)
    before, after, at_input = figure_12.gradients(net, sample, layers[:2])
    expected = layers[3].weight[1].view(2, 4, 4)
    torch.testing.assert_close(after, expected)
    torch.testing.assert_close(before, expected * (layers[0](picture)[0] > 0))
    kernel = layers[0].weight[:, :, 0, 0]
    torch.testing.assert_close(at_input, torch.einsum("oi,ohw->ihw", kernel, before))


def test_gradient_statistics_by_hand():
    found = figure_12.describe(torch.tensor([-1.0, 0, 0, 3], dtype=torch.float64))
    expected = {"mean": 0.5, "std": math.sqrt(3), "min": -1, "max": 3, "entropy": 1.5, "zeros": 0.5}
    assert found == pytest.approx(expected)


def test_the_two_balls_differ_in_colour_alone():
    pictures = torch.rand(1, 3, 100, 100)
    (ball, inside), (grey, _) = (figure_09.with_ball(pictures, f) for f in figure_09.FELT.values())
    assert inside.double().mean() == pytest.approx(math.pi * figure_09.RADIUS**2, rel=0.05)
    assert torch.equal(ball[..., ~inside], pictures[..., ~inside])
    luma = torch.tensor([0.299, 0.587, 0.114])[:, None, None]
    torch.testing.assert_close((ball * luma).sum(1), (grey * luma).sum(1), atol=0.01, rtol=0)
    assert (ball - grey).abs().max() > 0.4


def test_noise_has_its_strength_and_leaves_the_target_alone(job, small):
    dcapm_job = job(*small, "samples=4")
    levels = dict(figure_14.noisy(dcapm_job, items_of(dcapm_job)))
    assert list(levels) == [0, 0.5, 1]
    for sigma, batch in levels.items():
        assert (batch.inputs - levels[0].inputs).std() == pytest.approx(sigma, abs=0.05)
        assert torch.equal(batch.target, levels[0].target)
        assert torch.equal(batch.label, batch_of(dcapm_job, items_of(dcapm_job)).label)


def test_the_squared_control_has_no_signs(job, small):
    ig = job(*small, "method=ig", "samples=2")
    batch = batch_of(ig, items_of(ig))
    plain = ig.method.explain(ig.net, batch).attribution
    control = job(*small, "method=unsigned_ig", "method.power=2").method.explain(ig.net, batch)
    assert (plain < 0).any()
    torch.testing.assert_close(control.attribution, plain**2, atol=0, rtol=1e-4)


def test_where_paths_end_agrees_with_explain(job, small):
    ours = job(*small, "samples=5", "method.lr=0.05")
    inputs, network = batch_of(ours, items_of(ours)).inputs, ours.model.network
    result = dcapm.explain(network, inputs, reference=ours.reference, lr=0.05)
    floor = network(ours.reference.expand_as(inputs))[range(5), result.target]
    left = ((result.score_end - floor) / (result.score_start - floor)).abs()
    mapped = [status == "ok" for status in result.status]
    assert any(mapped)
    np.testing.assert_allclose(figure_11.ends(ours)["ends"]["left"], left[mapped], rtol=1e-3)


def test_the_share_on_special_tokens_and_commas(job, bert_folder, tmp_path):
    (tmp_path / "texts.csv").write_text('text\n"a good , good film"\nbad\n')
    words = ["dataset=csv", f"dataset.path={tmp_path}/texts.csv", "model=huggingface"]
    ig = job(*words, f"model.checkpoint={bert_folder}", "method=ig", "metric=none")
    first = runner.run(ig).rows[0]
    shares = table_03.meaningless(ig)["shares"]
    assert sorted(shares["Equal weights"]) == pytest.approx([3 / 7, 2 / 3])
    weights = dcapm.load_attribution(first | {"power": 1}, tmp_path / "out").norm(dim=1)
    places = [0, 3, 6] if first["sample_id"] == "1" else [0, 2]
    assert shares["IG"][0] == pytest.approx(float(weights[places].sum() / weights.sum()))


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [(2, 2, Verdict.HOLDS), (2, 1, Verdict.INCONCLUSIVE), (2, 0.5, Verdict.FAILS)],
)
def test_being_ahead_takes_every_rival_and_no_control(one, other, expected):
    table = pd.DataFrame({"ours": SPREAD, "a": one * SPREAD, "b": other * SPREAD, "control": 0})
    assert ahead(table, "ours", "ab", "").verdict == expected
    assert ahead(-table, "ours", "ab", "", higher=True).verdict == expected
    assert ahead(table[:3], "ours", "ab", "").verdict == Verdict.INCONCLUSIVE


@pytest.mark.parametrize(
    ("errors", "factor", "count", "expected"),
    [
        (40, 0.2, 12, Verdict.HOLDS),
        (40, 5, 12, Verdict.FAILS),
        (40, 1, 12, Verdict.INCONCLUSIVE),
        (40, 0.2, 5, Verdict.INCONCLUSIVE),
        (3, 0.2, 12, Verdict.INCONCLUSIVE),
    ],
)
def test_the_waterbirds_verdict_needs_a_biased_network(errors, factor, count, expected):
    shares = pd.DataFrame(dict.fromkeys(figure_08.CASES.values(), SPREAD[:count] / 10))
    shares["Conflicting, right"] *= factor
    values = {"shares": shares, "counts": [[98, 2], [100 - errors, errors]], "empty": 0}
    assert figure_08.reveals.function(having(values)).verdict == expected


@pytest.mark.parametrize(
    ("logit", "share", "expected"),
    [(2, 2, Verdict.HOLDS), (2, 0.5, Verdict.FAILS), (0.5, 2, Verdict.INCONCLUSIVE)],
)
def test_a_ball_that_is_no_cue_decides_nothing(logit, share, expected):
    factors = {"ball": 2, "retriever": logit, "share": share}
    values = {
        k: pd.DataFrame({"Ball": f * SPREAD, "Grey ball": SPREAD}) for k, f in factors.items()
    }
    assert figure_09.reveals.function(having(values)).verdict == expected


@pytest.mark.parametrize(("factor", "expected"), [(0.9, Verdict.HOLDS), (0.5, Verdict.FAILS)])
def test_robustness_is_judged_by_photo_and_under_noise_alone(factor, expected):
    rows = [
        {"photo": photo, "sigma": sigma, "side": side, "status": "ok"}
        | {"diffid": value * ((factor if sigma else 100) if side == "DCAPM" else 1)}
        for photo, value in enumerate(SPREAD)
        for sigma in (0, 0.5, 1)
        for side in figure_14.SIDES
    ]
    verdict, evidence, *_ = figure_14.keeps_up.function(having({"rows": pd.DataFrame(rows)}))
    assert verdict == expected and f"n={len(SPREAD)}" in evidence


def test_a_review_without_its_words_keeps_its_numbers():
    found = {"prediction": "negative", "entropy": 1.5, "weights": [1, 1, 2]}
    theirs, results = {"IG": found, "DCAPM": found | {"entropy": None}}, having(None)
    ours, measured = {"methods": {"IG": found}, "tokens": ["a", "dull", "film"]}, results.measured
    results.measured = lambda measure: measured(measure) or (ours if measure.options else theirs)
    table = table_03.layout.function(results)
    assert [row[2].text for row in table.rows[:2]] == ["1.50", "no map"]
    assert "not ours" in table.rows[0][3] and "needs the data" in table.caption
    assert table.rows[-1][3] == (ours["tokens"], [1, 1, 2])


def test_the_crop_is_the_usual_one_and_needs_the_original_photos(job, small):
    ours = job(*small, "method=random", "samples=3")
    assert table_10.cropped_accuracy(ours) == {}  # all of one size
    photo = Image.fromarray(chelsea())
    photo.save(file := io.BytesIO(), "PNG")
    ours.items[0] = replace(ours.items[0], read=file.getvalue)
    assert table_10.cropped_accuracy(ours)["n"] == 3
    cropped = decode(table_10._centre(ours.items[0]), (224, 224))
    usual = transforms.CenterCrop(224)(transforms.Resize(256)(photo))
    assert np.abs(np.asarray(cropped, float) - np.asarray(usual)).mean() < 4
    assert np.abs(np.asarray(photo.resize((224, 224)), float) - np.asarray(usual)).mean() > 20


@pytest.mark.slow
def test_without_the_datasets_content_only_the_gallery_is_lost(run, real_data, tmp_path):
    for name in ("imagenet", "coco", "waterbirds", "imdb"):
        data = real_data(name)
    run("tables", *MINE, "scale=smoke", f"data_dir={data}")
    for private in ("panels", "attributions"):
        shutil.rmtree(tmp_path / "out" / private)
    report = build(opened(tmp_path / "out"), paper(MINE), "smoke")
    assert not report.errors
    assert [entry.name for entry in report.entries if not entry.content] == ["gallery"]
    assert Verdict.NOT_RUN not in {claim.verdict for claim in report.claims}
    stored = list((tmp_path / "out" / "measured").iterdir())
    assert max(path.stat().st_size for path in stored) < 50_000  # too small for photos
    assert not any(b"pains" in path.read_bytes() for path in stored)  # a word of review 8
