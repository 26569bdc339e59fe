"""Each metric against a hand-worked case or a naive loop."""

import dataclasses
import functools
import math

import numpy as np
import pytest
import torch
from scipy import ndimage, stats
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import dcapm
from dcapm.features import blur, rise_kernel
from dcapm.metrics import road
from dcapm.metrics._agreement import spearman
from dcapm.metrics.road import impute
from tests.networks import Awkward, Function, Linear, tiny_bert

SUM = Function(lambda x: x.flatten(1).sum(1))


def row_of(values):
    return torch.tensor(values, dtype=torch.float64).view(1, 1, 1, -1)


def score(model, x, attribution, metric, made_by="input_x_gradient", labels=None, **options):
    """Scores for a map of our choosing."""
    result = dataclasses.replace(dcapm.explain(model, x, made_by), attribution=attribution)
    return dcapm.evaluate(model, x, result, {metric: options}, labels=labels).iloc[0]


def test_diffid_by_hand():
    x = row_of([1, 2, 3, 4])
    row = score(SUM, x, x, "diffid", fractions=[0.5])
    assert row["diffid_logit"] == pytest.approx((14 - 6) / 10)
    assert row["missing"] == "diffid_accuracy: there is no label"


def test_diffid_equals_a_loop_over_ranked_elements():
    model, x = Awkward().double().eval(), torch.randn(1, 3, 7, 5).double()
    attribution = torch.randn_like(x)
    importance = attribution.abs().sum(1).expand(3, 7, 5).flatten()
    target, gaps = model(x).argmax(), []
    for tenth in range(1, 10):
        outputs = []
        for sign in (1, -1):
            order = (sign * importance).argsort(stable=True)
            flat, count = x.flatten().clone(), tenth * 105 // 10
            flat[order[:count]] = flat[order[count:]].mean()
            logits = model(flat.view_as(x))[0].detach()
            outputs.append([logits.softmax(0)[target], logits[target], logits.argmax() == target])
        gaps.append(np.subtract(*np.array(outputs, float)))
    expected = np.mean(gaps, 0) / [1, model(x).max().item(), 1]
    row = score(model, x, attribution, "diffid", labels=int(target))
    assert list(row[["diffid", "diffid_logit", "diffid_accuracy"]]) == pytest.approx(expected)


@pytest.mark.parametrize("fill", ["mean", "blur", "reference"])
def test_reversing_a_ranking_negates_diffid(fill):
    model, x, a = Awkward().double(), torch.randn(1, 3, 7, 5).double(), torch.rand(1, 1, 7, 5)
    forward, back = (score(model, x, m.double(), "diffid", fill=fill).diffid for m in (a, 1 - a))
    assert forward == pytest.approx(-back, abs=1e-12)
    assert abs(forward) > 1e-4


def test_ties_are_broken_by_the_seed_not_by_scan_order():
    weights = torch.stack([torch.linspace(1, -1, 400), torch.zeros(400)]) / 20
    model, x = Linear(weights), 1 + 0.01 * torch.rand(60, 1, 20, 20).double()
    result = dcapm.explain(model, x, "random", target=0)
    flat = dataclasses.replace(result, attribution=torch.ones_like(x))
    found = dcapm.evaluate(model, x, flat, {"diffid": {"fill": "reference"}})["diffid"]
    assert abs(found.mean()) < 3 * found.sem() < 0.05  # scan order would give about 0.9


def test_the_blurs_equal_scipys():
    impulse = np.zeros((11, 11))
    impulse[5, 5] = 1
    assert_close(
        torch.outer(rise_kernel(), rise_kernel()).numpy(), ndimage.gaussian_filter(impulse, 5)
    )
    x = torch.rand(1, 1, 56, 70).double()
    expected = ndimage.gaussian_filter(x[0, 0].numpy(), 4, mode="nearest", truncate=3)
    assert_close(blur(x)[0, 0].numpy(), expected)


@pytest.mark.parametrize("metric", ["insertion", "deletion"])
def test_insertion_and_deletion_equal_a_loop(metric):
    model, x = Awkward().double().eval(), torch.randn(1, 3, 8, 6).double()
    attribution, target = torch.randn_like(x), model(x).argmax()
    kernel = torch.outer(rise_kernel(), rise_kernel()).expand(3, 1, 11, 11)
    blurred = functional.conv2d(x, kernel, padding=5, groups=3)
    picture, end = (blurred.contiguous(), x) if metric == "insertion" else (x.clone(), 0 * x)
    curve = [model(picture).softmax(1)[0, target].item()]
    for pixels in attribution.sum(1).flatten().argsort(descending=True).split(12):
        picture.view(3, -1)[:, pixels] = end.view(3, -1)[:, pixels]
        curve.append(model(picture).softmax(1)[0, target].item())
    row = score(model, x, attribution, metric, steps=4)
    assert row[f"{metric}_curve"] == pytest.approx(curve)
    assert row[metric] == pytest.approx(np.trapezoid(curve) / 4)


def test_road_restores_constants_and_ramps():
    removed = torch.rand(1, 1, 9, 9) < 0.7
    assert_close(impute(torch.full((1, 3, 9, 9), 0.3), removed), torch.full((1, 3, 9, 9), 0.3))
    ramp = (torch.arange(9.0)[:, None] + 2 * torch.arange(9.0)).double()[None, None]
    inner = removed & functional.pad(torch.ones(7, 7, dtype=torch.bool), (1, 1, 1, 1))
    assert_close(impute(ramp.masked_fill(inner, 99), inner), ramp)


@pytest.mark.parametrize("shape", [(300,), (1, 70), (23, 37), (9, 10, 11)])
def test_road_fills_wide_and_small_holes_as_a_direct_solver_does(shape):
    pictures, removed = torch.randn(3, 2, *shape).double(), torch.rand(3, 1, *shape) < 0.5
    removed[0, ..., :-2] = True
    removed[2, ..., 4:] = True
    lines = [np.eye(n, k=-1) + 2 * np.eye(n) + np.eye(n, k=1) for n in shape]
    weights = torch.tensor(functools.reduce(np.kron, lines))
    system = weights.sum(1).diag() - weights
    for picture, mask, found in zip(pictures, removed, impute(pictures, removed), strict=True):
        hole, wanted = mask.flatten(), picture.flatten(1).T.clone()
        wanted[hole] = torch.linalg.solve(
            system[hole][:, hole], weights[hole][:, ~hole] @ wanted[~hole]
        )
        assert_close(found.flatten(1).T, wanted)
        assert_close(impute(picture[None], mask[None])[0], found, rtol=0, atol=1e-13)


def test_road_takes_few_rounds_however_wide_the_hole(monkeypatch):
    rounds, norm = [], road._norm
    monkeypatch.setattr(road, "_norm", lambda values: rounds.append(1) or norm(values))
    removed = functional.pad(torch.ones(1, 1, 200, 200, dtype=torch.bool), (0, 24, 11, 13))
    impute(torch.randn(1, 1, 224, 224), removed)
    assert 2 < len(rounds) < 20  # without coarse grids, several hundred


def test_road_is_least_relevant_less_most_relevant():
    model, x = Function(lambda x: x.flatten(1)[:, 0] - 100), row_of([3, -1, 0, 5])
    row = score(model, x, row_of([4, 3, 2, 1]), "road", fractions=[0.25], noise=0)
    kept, filled = torch.tensor([3.0, -1.0]).sigmoid().tolist()
    assert row["road_most_relevant_curve"] == pytest.approx([filled])
    assert row["road"] == pytest.approx(kept - filled)


@pytest.mark.parametrize(
    ("attribution", "expected"), [([0, 0, 1, 1], 0), ([1, 1, 0, 0], 1), ([1, 1, 2, 2], 0.5)]
)
def test_non_sensitivity_by_hand(attribution, expected):
    model = Function(lambda x: x.flatten(1)[:, 2:].sum(1))
    for scale in (1, 1e-12):
        row = score(
            model,
            row_of([1] * 4),
            scale * row_of(attribution),
            "non_sensitivity",
            groups=2,
            output="logit",
        )
        assert row["non_sensitivity"] == expected


def test_entropy_of_equal_pixels():
    assert score(
        SUM, row_of([1] * 6), row_of([2, -2, 2, 0, 0, 0]), "entropy"
    ).entropy == pytest.approx(math.log2(3))


def test_completeness_by_hand():
    x = row_of([1, 2, 3, 4])
    assert score(SUM, x, x / 4, "completeness").completeness == pytest.approx(0.75)
    assert "does not change" in score(SUM, 0 * x, x, "completeness")["missing"]


@pytest.mark.parametrize(
    ("second", "expected"), [([10, 10, 10, *range(3, 21)], 0.22625), ([0, 1, 2] + [0] * 18, 0)]
)
def test_dummy_consistency_by_hand(second, expected):
    model = Function(lambda x: (x * row_of(second)).flatten(1).sum(1))  # saliency gives `second`
    row = score(model, row_of([1] * 21), row_of(range(21)), "dummy_consistency", "saliency")
    assert row["dummy_consistency"] == pytest.approx(expected)
    assert row["dummy_consistency_scored"] == 2


def test_dummy_consistency_is_missing_when_the_minimum_is_tied():
    row = score(SUM, row_of([1] * 21), row_of([0, 0, 0, *range(3, 21)]), "dummy_consistency")
    assert math.isnan(row["dummy_consistency"])
    assert "no feature lies below the threshold" in row["missing"]


def test_squaring_buys_the_listed_scores_but_not_the_kept_one():
    model, x = Awkward().double(), torch.randn(6, 3, 16, 16).double()
    names = ["dummy_consistency", "dummy_consistency_kept", "entropy"]
    plain, squared = (
        dcapm.evaluate(model, x, dcapm.explain(model, x, "saliency", power=p), names)
        for p in (1, 2)
    )
    assert list(squared[names[1]]) == pytest.approx(list(plain[names[1]]), abs=1e-12)
    assert (plain[names[1]] < 0.999).all()
    assert (squared["entropy"] < plain["entropy"]).all()
    assert squared[names[0]].mean() < plain[names[0]].mean() / 2


def test_rank_correlations_of_many_rows_are_each_rows_own():
    first, second = torch.randint(-3, 4, (2, 6, 9, 2)).float()
    valid = torch.rand(6, 9) < 0.7
    first[0, ~valid[0]] = math.nan  # which is left out
    second[3, valid[3]], first[4, valid[4], 0], valid[5] = 1, math.inf, False
    expected = [
        stats.spearmanr(a[kept].flatten(), b[kept].flatten()).statistic
        for a, b, kept in zip(first[:3], second[:3], valid[:3], strict=True)
    ]
    assert spearman(first, second, valid).tolist() == pytest.approx(
        expected + [math.nan] * 3, nan_ok=True
    )


def test_the_kept_score_is_spearmans_over_what_remains():
    model, x = Awkward().double(), torch.randn(1, 3, 10, 10).double()
    first = dcapm.explain(model, x, "ig")
    size = first.attribution.abs().amax(1)
    kept = (size > size.flatten().kthvalue(10).values).expand_as(x)
    second = dcapm.explain(model, x * kept, "ig", first.target).attribution
    expected = stats.spearmanr(first.attribution[kept], second[kept]).statistic
    assert dcapm.evaluate(model, x, first, "dummy_consistency_kept").iat[0, 1] == pytest.approx(
        expected
    )


def test_randomisation_tells_a_map_that_ignores_the_weights():
    model, x = Awkward().double(), torch.randn(1, 3, 16, 16).double()
    centre, saliency = (
        dcapm.evaluate(model, x, dcapm.explain(model, x, name), "randomisation").iloc[0]
        for name in ("centre", "saliency")
    )
    assert centre["randomisation_curve"] == pytest.approx([1] * 5)
    assert saliency["randomisation"] == saliency["randomisation_curve"][-1] < 0.4
    assert (
        abs(
            score(
                model, x, torch.rand(1, 1, 16, 16).double(), "randomisation", "random"
            ).randomisation
        )
        < 0.2
    )
    assert "constant" in score(model, x, torch.ones_like(x), "randomisation")["missing"]


def test_removal_metrics_leave_special_tokens_in_place():
    model, ids, seen = tiny_bert().double(), torch.randint(1, 30, (1, 14)), []
    special = torch.tensor([[1] + [0] * 12 + [1]])
    ends = model.get_input_embeddings()(ids)[0, [0, -1]]
    layers = model.bert.embeddings
    (
        nn.init.zeros_(layers.position_embeddings.weight),
        nn.init.zeros_(layers.token_type_embeddings.weight),
    )
    result = dcapm.explain(model, ids, "input_x_gradient", None, 0.0, special_tokens_mask=special)
    handle = layers.LayerNorm.register_forward_pre_hook(lambda _, args: seen.extend(args[0]))
    with handle:
        dcapm.evaluate(model, ids, result, ["paper", "insertion", "deletion"])
    assert any(not text[1:-1].any() for text in seen)  # deletion's last point
    assert all(torch.equal(text[[0, -1]], ends) for text in seen)
