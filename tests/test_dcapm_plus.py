"""What docs/dcapm-plus.md promises of `dcapm_plus`."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from torch import nn

import dcapm
from dcapm.features import KINDS
from tests.networks import Awkward, Function, Linear, mlp
from tests.test_contracts import Problem
from tests.test_peers import pretrained


def centred(logits, target):
    return logits[..., target] - logits.mean(-1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("credit", ["evidence", "slope"])
def test_the_map_sums_to_the_change_in_score(kind, credit):
    result = Problem(kind, "dcapm_plus").explain(credit=credit, rounds=2, steps=3, steering=1)
    change = result.score_start - result.score_end
    assert change.abs().max() > 1e-2
    torch.testing.assert_close(result.attribution.flatten(1).sum(1), change)


def test_both_scores_can_be_computed_again_from_the_model():
    model, x = Awkward().double().eval(), torch.rand(2, 3, 12, 10).double()
    result = dcapm.explain(model, x, "dcapm_plus", trace=True, output="softmax")
    for row, target in enumerate(result.target):
        ends = result.trace[row]["references"]
        assert ends.shape == (3, 3, 12, 10)
        torch.testing.assert_close(result.score_start[row], centred(model(x)[row], target))
        torch.testing.assert_close(result.score_end[row], centred(model(ends), target).mean())


@given(st.integers(0, 1000))
def test_a_linear_model_gets_its_own_terms(seed):
    torch.manual_seed(seed)
    weights, (x, reference) = torch.randn(3, 6).double(), torch.randn(2, 1, 6).double()
    result = dcapm.explain(Linear(weights), x, "dcapm_plus", 1, reference)
    torch.testing.assert_close(result.attribution, weights[1] * (x - reference))
    result = dcapm.explain(Linear(weights), x, "dcapm_plus", 1, reference, output="softmax")
    torch.testing.assert_close(result.attribution, (weights[1] - weights.mean(0)) * (x - reference))


def test_pixels_that_the_model_ignores_get_exactly_nothing():
    inner, x = Awkward().double(), torch.rand(2, 3, 16, 16).double()
    result = dcapm.explain(nn.Sequential(nn.ZeroPad2d((0, -6, 0, 0)), inner), x, "dcapm_plus")
    assert not result.attribution[..., 10:].any()
    assert result.attribution[..., :10].all()


def test_a_dummy_column_changes_nothing_for_the_others():
    inner, x = mlp(5), torch.randn(4, 7).double()
    wide = nn.Sequential(nn.ConstantPad1d((0, -2), 0), inner)
    other = torch.cat([x[:, :5], 9 * torch.randn(4, 2)], 1)
    first, second = (dcapm.explain(wide, each, "dcapm_plus").attribution for each in (x, other))
    torch.testing.assert_close(first, second)
    torch.testing.assert_close(
        first[:, :5], dcapm.explain(inner, x[:, :5], "dcapm_plus").attribution
    )
    assert not first[:, 5:].any()


def test_a_constant_added_to_all_logits_changes_nothing():
    model, x = Awkward().double(), torch.rand(2, 3, 12, 10).double()
    before = dcapm.explain(model, x, "dcapm_plus", output="softmax")
    model.head.bias.data -= 50
    after = dcapm.explain(model, x, "dcapm_plus", output="softmax")
    torch.testing.assert_close(after.attribution, before.attribution)
    torch.testing.assert_close(after.score_end, before.score_end)


def test_a_change_that_no_gradient_shows_is_still_credited():
    step = Function(lambda x: (x[:, 0] > 0.5).double() + 0 * x.sum(1))
    result = dcapm.explain(
        step, torch.tensor([[1.0, 0.0]]).double(), "dcapm_plus", output="softmax"
    )
    assert result.attribution.tolist() == [[pytest.approx(0.5), 0]]


def test_only_a_constant_model_gets_an_empty_map():
    x = torch.randn(50, 5).double()
    assert set(dcapm.explain(mlp(), x, "dcapm_plus").status) == {"ok"}
    constant = Function(lambda x: 2 + 0 * x.sum(1))
    assert set(dcapm.explain(constant, x, "dcapm_plus").status) == {"empty"}


@pytest.mark.parametrize("shape", [(1, 3, 12, 10), (1, 5)])
def test_the_default_takes_at_most_60_passes(shape):
    model, rows = Awkward() if len(shape) == 4 else mlp().float(), []
    model.register_forward_hook(lambda _, args, logits: rows.append(len(logits)))
    result = dcapm.explain(model, torch.rand(shape), "dcapm_plus", target=0)
    assert sum(rows) - 2 == result.steps[0] <= 60  # two show that the model is not random


def test_a_blurred_reference_is_refused_for_a_table():
    with pytest.raises(dcapm.DcapmError, match="is for pictures"):
        dcapm.explain(mlp(), torch.randn(1, 5).double(), "dcapm_plus", references=["blur"])


@pytest.mark.slow
def test_a_real_map_survives_rounding_but_not_random_weights():
    model, x = pretrained("resnet18")
    result = dcapm.explain(model, x, "dcapm_plus")
    alone = dcapm.explain(model, x, "dcapm_plus", batch_size=1).attribution
    assert torch.cosine_similarity(result.attribution.flatten(1), alone.flatten(1)).min() > 0.99
    scores = dcapm.evaluate(model, x, result, {"randomisation": {"blocks": 1}})
    assert scores["randomisation"].max() < 0.7


def test_a_reference_that_the_caller_passes_is_the_one_used():
    model, x = Awkward().double().eval(), torch.rand(1, 3, 12, 10).double()
    result = dcapm.explain(model, x, "dcapm_plus", 2, reference=0.25, output="softmax")
    torch.testing.assert_close(result.score_end, centred(model(torch.full_like(x, 0.25)), 2))


def test_a_pixel_at_its_reference_gets_nothing_and_its_neighbours_share_by_distance():
    x = torch.tensor([0.0, 1.0, 2.0]).double().repeat(1, 1, 168, 56)
    summed = Function(lambda x: x.sum((1, 2, 3)))

    def middle(**options):
        result = dcapm.explain(summed, x, "dcapm_plus", 0, reference=0.0, **options)
        return result.attribution[0, 0, 84, 84:87].abs()

    detailed, plain = middle(), middle(detail=False)
    assert (detailed / detailed[1]).tolist() == pytest.approx([0, 1, 2], rel=0.01)
    assert (plain / plain[1]).tolist() == pytest.approx([0, 1, 1], rel=0.01)


def test_rounding_errors_in_a_flat_region_get_no_credit():
    x = torch.zeros(1, 1, 64, 64).double()
    x[..., :8] = 1
    x[..., 8:] = 1e-9 * torch.rand(64, 56)
    summed = Function(lambda x: x.sum((1, 2, 3)))
    found = dcapm.explain(summed, x, "dcapm_plus", 0, reference=0.0).attribution.abs()
    assert found[..., 8:].sum() < 1e-6 * found.sum()


@pytest.mark.parametrize("side", [56, 112])
def test_slope_gives_a_linear_model_of_pictures_its_own_terms_at_any_size(side):
    x = torch.ones(1, 1, side, side).double()
    x[..., side // 2 :] = -3
    summed = Function(lambda x: x.sum((1, 2, 3)))
    result = dcapm.explain(summed, x, "dcapm_plus", 0, reference=0.0, credit="slope", width=0)
    per_unit = (result.score_start - result.score_end) / x.sum()
    away_from_the_seam = result.attribution[0, 0, side // 2, [side // 4, -side // 4]]
    assert (away_from_the_seam / per_unit).tolist() == pytest.approx([1, -3], rel=0.05)


def test_the_ratchet_credits_no_overshoot():
    # Fading in, the first column overshoots the input's score, and the second takes that back.
    model, x = Function(lambda x: 4 * x[:, 0] - 3 * x[:, 1]), torch.ones(1, 2).double()
    options = {"credit": "evidence", "directions": ["in"], "steering": 1}

    def signs(ratchet):
        result = dcapm.explain(model, x, "dcapm_plus", ratchet=ratchet, **options)
        return result.attribution.sign().tolist()

    assert signs(ratchet=True) == [[1, 1]]
    assert signs(ratchet=False) == [[1, -1]]


def test_equal_scores_at_both_ends_still_give_a_map():
    model, x = Function(lambda x: 2 + x[:, 0] - x[:, 1]), torch.ones(1, 2).double()
    result = dcapm.explain(model, x, "dcapm_plus", 0, credit="evidence", steering=1, ratchet=True)
    assert result.score_start == result.score_end
    assert result.attribution.abs().min() > 0.01


@pytest.mark.slow
def test_of_two_objects_the_target_gets_the_credit():
    model, x = pretrained("resnet18")
    targets = model(x[:2]).argmax(1)
    joined = torch.cat([x[0, ..., 56:168], x[1, ..., 56:168]], 2).expand(2, -1, -1, -1)
    found = dcapm.explain(model, joined, "dcapm_plus", targets).attribution.abs()
    on_the_left = found[..., :112].sum((1, 2, 3)) / found.sum((1, 2, 3))
    assert on_the_left[0] > 0.6 and on_the_left[1] < 0.4


def halves(left, right):
    """A model of pictures, and a function that sums a map over each half."""
    model = Function(
        lambda x: 2 + left(x[..., :16]).mean((1, 2, 3)) + right(x[..., 16:]).mean((1, 2, 3))
    )
    return model, lambda found: (found[..., :16].sum().item(), found[..., 16:].sum().item())


def test_the_references_are_the_mean_colour_and_two_blurs():
    x = torch.rand(1, 3, 112, 112).double()
    ends = dcapm.explain(Awkward().double(), x, "dcapm_plus", trace=True).trace[0]["references"]
    torch.testing.assert_close(ends[0], x[0].mean((1, 2), keepdim=True).expand_as(x[0]))
    for end, sigma in zip(ends[1:], (8, 2), strict=True):
        expected = gaussian_filter(x[0].numpy(), (0, sigma, sigma), mode="nearest", truncate=3)
        torch.testing.assert_close(end, torch.from_numpy(expected))


def test_a_region_gets_more_if_the_model_heeds_it_more():
    model, sums = halves(lambda x: 5 * x, lambda x: x)
    x = torch.ones(1, 1, 32, 32).double()
    strong, weak = sums(dcapm.explain(model, x, "dcapm_plus", 0, 0.0, steering=0).attribution)
    assert strong > 5 * weak > 0


@pytest.mark.parametrize("against", [0.8, 1.25])
def test_the_region_that_explains_the_sign_of_the_change_gets_more(against):
    model, sums = halves(lambda x: x, lambda x: -against * x)
    x = torch.ones(1, 1, 32, 32).double()
    left, right = sums(dcapm.explain(model, x, "dcapm_plus", 0, 0.0, steering=0).attribution)
    assert left > 2 * right > 0 if against < 1 else right < 2 * left < 0


def test_a_feature_that_is_saturated_at_both_ends_keeps_its_credit():
    model = Function(lambda x: 2 + torch.tanh(30 * (x[:, 0] - 0.5)) + x[:, 1] / 100)
    found = dcapm.explain(model, torch.ones(1, 3), "dcapm_plus", 0, output="softmax").attribution[0]
    assert found.tolist() == pytest.approx([1, 0.005, 0], abs=0.005)


def test_ignored_features_get_nothing_from_a_saturated_model():
    model = Function(lambda x: 2 + 4 * x[:, 0].clamp(0.7, 0.9))
    found = dcapm.explain(model, torch.ones(1, 4), "dcapm_plus", 0, output="softmax").attribution[0]
    assert found.tolist() == [pytest.approx(0.4, rel=1e-4), 0, 0, 0]


def test_a_tables_map_does_not_depend_on_its_units():
    def in_units(size):
        model = Function(lambda x: 2 + torch.tanh(5 * (x[:, 0] / size - 0.8)) + x[:, 1] / 100)
        return dcapm.explain(model, torch.tensor([[size, 1.0]]).double(), "dcapm_plus").attribution

    torch.testing.assert_close(in_units(1000), in_units(1))


@pytest.mark.parametrize("side", [1, 32])
def test_a_picture_of_one_colour_fades_to_the_runs_reference(side):
    model, x = Function(lambda x: 2 + x.mean((1, 2, 3))), torch.full((1, 3, side, side), 0.3)
    assert dcapm.explain(model, x, "dcapm_plus").attribution.sum() == pytest.approx(0.3, rel=1e-3)


def test_a_picture_of_one_row_is_told_apart_along_it():
    weights = torch.full((224,), 1e-4).index_fill(0, torch.arange(40), 1)
    model, x = Function(lambda x: 2 + (x * weights).sum((1, 2, 3))), torch.rand(1, 1, 1, 224)
    found = dcapm.explain(model, x, "dcapm_plus", 0, 0.0).attribution
    assert found[..., :40].sum() > 0.8 * found.sum()
