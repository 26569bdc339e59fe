"""What docs/dcapm-plus.md promises of `dcapm_plus`."""

import math
from unittest.mock import patch

import pytest
import torch
from captum.attr import ShapleyValueSampling
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import dcapm
from dcapm.batch import Setting
from dcapm.classifier import Classifier
from dcapm.features import KINDS
from dcapm.inputs import make_batch
from dcapm.methods._credit import scaled_to_sum
from dcapm.methods.dcapm_plus import ALONE
from dcapm.network.hooks import frozen
from dcapm.network.stages import stages_of
from tests.networks import Awkward, Function, Linear, mlp
from tests.test_contracts import Problem
from tests.test_peers import pretrained

FEW_AND_MANY = pytest.mark.parametrize("steps", [64, 3])  # each feature alone, or overlapping


def explain(model, x, target=None, reference=None, **options):
    """With `steps`, that alone decides what is few, so that narrow tables can stand for wide."""
    with patch.dict(ALONE, clear="steps" in options):
        return dcapm.explain(model, x, "dcapm_plus", target, reference, **options)


def contested(logits, target):
    others = (logits / 2).exp().sum(-1) - (logits[..., target] / 2).exp()
    return logits[..., target] - 2 * others.log()


@pytest.mark.parametrize("kind", KINDS)
@FEW_AND_MANY
def test_the_map_sums_to_the_change_in_score(kind, steps):
    result = Problem(kind, "dcapm_plus").explain(rounds=2, steps=steps)
    change = result.score_start - result.score_end
    assert change.abs().max() > 1e-2
    assert_close(result.attribution.flatten(1).sum(1), change)


def test_both_scores_can_be_computed_again_from_the_model():
    model, x = Awkward().double().eval(), torch.rand(2, 3, 12, 10).double()
    result = explain(model, x, trace=True, output="softmax")
    for row, target in enumerate(result.target):
        ends = result.trace[row]["references"]
        assert_close(result.score_start[row], contested(model(x)[row], target))
        assert_close(result.score_end[row], contested(model(ends), target).mean())


def test_a_constant_added_to_all_logits_changes_nothing():
    model, x = Awkward().double(), torch.rand(2, 3, 12, 10).double()
    before = explain(model, x, output="softmax")
    model.head.bias.data -= 50
    assert_close(explain(model, x, output="softmax").attribution, before.attribution)


@FEW_AND_MANY
@given(seed=st.integers(0, 1000))
def test_a_linear_model_gets_its_own_terms(steps, seed):
    torch.manual_seed(seed)
    weights, (x, reference) = torch.randn(2, 6).double(), torch.randn(2, 1, 6).double()
    for output, slope in ((None, weights[1]), ("softmax", weights[1] - weights[0])):
        result = explain(Linear(weights), x, 1, reference, output=output, rounds=2, steps=steps)
        assert_close(result.attribution, slope * (x - reference))


def test_one_pair_of_orders_gives_the_shapley_values_of_pairwise_interactions():
    model = Function(lambda x: 4 * x[:, 0] * x[:, 1] - 2 * x[:, 1] * x[:, 2] + x[:, 3])
    found = explain(model, torch.ones(1, 4).double(), 0, rounds=1).attribution
    assert found.tolist() == [[2, 1, -1, 1]]


def test_few_features_come_closer_to_the_shapley_values_than_ig_and_sampled_orders():
    torch.manual_seed(0)
    model, x = mlp(8), 3 * torch.randn(40, 8).double()
    ours = explain(model, x, 0)
    sampled = ShapleyValueSampling(model).attribute(x, target=0, n_samples=32)
    assert ours.steps.max() <= 32 * 8
    errors = [
        dcapm.evaluate(model, x, maps, "shapley_error", target=0)["shapley_error"].mean()
        for maps in (ours, sampled, dcapm.explain(model, x, "ig", 0))
    ]
    assert errors[0] < errors[1] and errors[0] < errors[2] / 2


def test_samples_with_few_and_with_many_features_share_a_batch():
    model, x = mlp(6), torch.randn(4, 6).double()
    x[0, 2:], x[2, 1:], x[3] = 0, 0, 0
    together = explain(model, x, 0, steps=3)
    apart = torch.cat([explain(model, row[None], 0, steps=3).attribution for row in x])
    assert_close(together.attribution, apart)
    assert together.status == ["ok", "ok", "ok", "empty"]


def test_a_dummy_column_gets_nothing_and_changes_nothing_for_the_others():
    inner, x = mlp(5), torch.randn(4, 7).double()
    wide = nn.Sequential(nn.ConstantPad1d((0, -2), 0), inner)
    found = explain(wide, x).attribution
    assert_close(found[:, :5], explain(inner, x[:, :5]).attribution)
    assert not found[:, 5:].any() and not explain(wide, x, steps=3).attribution[:, 5:].any()


@pytest.mark.parametrize("layers", [0, 8])
def test_pixels_that_the_model_ignores_get_exactly_nothing(layers):
    inner, x = Awkward().double(), torch.rand(2, 3, 16, 16).double()
    result = explain(nn.Sequential(nn.ZeroPad2d((0, -6, 0, 0)), inner), x, layers=layers)
    assert not result.attribution[..., 10:].any()
    assert result.attribution[..., :10].all()


def test_a_change_that_no_gradient_shows_is_still_credited():
    step = Function(lambda x: (x[:, 0] > 0.5).double() + 0 * x.sum(1))
    assert explain(step, torch.ones(1, 2).double()).attribution.tolist() == [[1, 0]]
    x = torch.ones(1, 1, 8, 8).double()
    step = Function(lambda x: (x.mean((1, 2, 3)) > 0.5).double() + 0 * x.sum((1, 2, 3)))
    assert explain(step, x, 0, 0.0).attribution.sum() == pytest.approx(1)


def test_a_feature_that_is_saturated_at_both_ends_keeps_its_credit():
    model = Function(lambda x: 2 + torch.tanh(30 * (x[:, 0] - 0.5)) + x[:, 1] / 100)
    found = explain(model, torch.ones(1, 3), 0).attribution[0]
    assert found.tolist() == pytest.approx([2, 0.01, 0], abs=1e-5)


def test_only_a_constant_model_gets_an_empty_map():
    x = torch.randn(50, 5).double()
    assert set(explain(mlp(), x).status) == {"ok"}
    assert set(explain(Function(lambda x: 2 + 0 * x.sum(1)), x).status) == {"empty"}


@FEW_AND_MANY
def test_a_tables_map_does_not_depend_on_its_units(steps):
    def in_units(size):
        model = Function(lambda x: torch.tanh(5 * (x[:, 0] / size - 0.8)) + x[:, 1:].prod(1))
        return explain(model, torch.tensor([[size, 1, 2, 3]]).double(), 0, steps=steps).attribution

    assert_close(in_units(1000), in_units(1))


class Halves(nn.Module):
    """The left half speaks for class 0, and the right half against it."""

    def __init__(self, against):
        super().__init__()
        self.features = nn.Sequential(nn.AvgPool2d(2), nn.Tanh(), nn.AvgPool2d(2))
        self.weights = torch.tensor([1.0, -against]).double().repeat_interleave(4)

    def forward(self, x):
        return (self.features(x) * self.weights).mean((2, 3))


@pytest.mark.parametrize("layers", [0, 1, 8])
@pytest.mark.parametrize("against", [0.5, 1, 2])
def test_a_picture_tells_for_from_against_whatever_the_sign_of_the_change(against, layers):
    x = torch.ones(1, 1, 32, 32).double()
    found = explain(Halves(against), x, 0, 0.0, output="value", layers=layers).attribution
    assert (found[..., :12] > 0).all() and (found[..., 20:] < 0).all()
    assert found.sum() == pytest.approx(math.tanh(1) * (1 - against) / 2, abs=1e-6)


def test_the_last_layer_of_a_linear_head_gets_its_class_activation_map():
    layers = nn.Sequential(nn.Conv1d(2, 5, 4, 4), nn.Tanh())
    model = nn.Sequential(layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(5, 3)).double()
    x = torch.randn(2, 2, 40).double()
    terms = (model[3].weight[1, :, None] * (layers(x) - layers(0 * x))).sum(1, keepdim=True)
    expected = functional.interpolate(terms, 40, mode="linear") / 40
    assert_close(explain(model, x, 1, layers=1).attribution, expected)


def test_earlier_layers_say_where_within_a_region():
    stages = (nn.Identity(), nn.Tanh(), nn.AvgPool1d(8))
    model = nn.Sequential(*stages, nn.AdaptiveAvgPool1d(1), nn.Flatten())
    x = torch.tensor([0.1, 1.0]).double().repeat(1, 2, 16)
    coarse, fine = (explain(model, x, 0, kind="signal", layers=n).attribution for n in (1, 8))
    assert coarse.std() < 1e-12
    assert (fine[..., 1::2] > 1.5 * fine[..., ::2]).all()


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.branch = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.ReLU())

    def forward(self, x):
        return x + self.branch(x)


def stage_names(model, count, side=16):
    with frozen(model):
        net = Classifier(model)
        batch = make_batch(net, torch.rand(1, 3, side, side), Setting(0), 0)
        return [stage.name for stage in stages_of(net, batch, count)]


def test_a_layer_that_the_signal_can_get_past_is_no_stage():
    head = (nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model = nn.Sequential(Residual(), Residual(), nn.AvgPool2d(2), Residual(), *head)
    assert stage_names(model, 8) == ["0", "1", "2", "3"]
    assert stage_names(model, 2) == ["1", "3"]
    assert stage_names(model, 8, side=100) == ["2", "3"]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_model_that_hides_its_layers_is_credited_at_its_input():
    model = nn.Sequential(Residual(), nn.AdaptiveAvgPool2d(1), nn.Flatten()).double()
    traced = torch.jit.trace(model, x := torch.rand(1, 3, 12, 12).double())
    assert_close(explain(traced, x).attribution, explain(model, x, layers=0).attribution)


def test_a_head_that_reads_one_position_does_not_draw_the_credit_there():
    far = nn.Conv2d(1, 1, (1, 3), dilation=20, padding=(0, 20), bias=False).double()
    far.weight.data[:] = torch.tensor([1, 0.01, 0.01])
    x = torch.ones(1, 1, 48, 48).double()
    found = explain(nn.Sequential(far, nn.Tanh()), x, lambda maps: maps[:, 0, 24, 24], 0.0)
    assert found.attribution[0, 0, 24, 4] > 0.9 * found.attribution.sum() > 0


def test_a_spike_stays_in_its_place_behind_a_wide_unpadded_kernel():
    wide = nn.Conv1d(1, 2, 41, bias=False)
    wide.weight.data.fill_(1e-3)[..., 20] = 1
    model = nn.Sequential(wide, nn.Tanh(), nn.AdaptiveAvgPool1d(1), nn.Flatten())
    x = torch.full((1, 1, 200), 0.01).index_fill(2, torch.tensor(25), 2)
    assert explain(model, x, 0, output="value").attribution.argmax() == 25


def test_a_column_that_indexes_a_table_gets_its_credit_among_many():
    model = Function(lambda x: x.new_tensor([0, 5])[x[:, 0].long()] + x[:, 1:].sum(1) / 100)
    found = explain(model, torch.ones(1, 200).double(), 0, rounds=1).attribution[0]
    assert found.tolist() == pytest.approx([5] + [0.01] * 199)


@pytest.mark.parametrize("name", ["target", "against", "labels"])
def test_a_class_that_the_model_lacks_is_refused(name):
    with pytest.raises(dcapm.DcapmError, match="classes are 0 to 3"):
        explain(Awkward(), torch.rand(1, 3, 8, 8), **{"target": 0, name: 7})


def test_a_model_whose_layers_depend_on_the_input_is_credited_at_its_input():
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.sometimes = Residual(), Residual()

        def forward(self, x):
            y = self.first(x)
            return (self.sometimes(y) if x.max() < 2 else y).mean((2, 3))

    model, x = Gated().double(), 3 + torch.rand(1, 3, 8, 8).double()
    assert_close(explain(model, x).attribution, explain(model, x, layers=0).attribution)


@given(st.integers(0, 1000), st.floats(-9, 9))
def test_closing_the_sum_keeps_every_sign_and_the_order(seed, change):
    found = torch.randn(1, 9, generator=torch.Generator().manual_seed(seed)).double()
    found[0, :2] = torch.tensor([1, -1])
    result = scaled_to_sum(found, found.new_tensor([change]), found != 0)
    assert result.sum() == pytest.approx(change, abs=1e-9)
    assert torch.equal(result.sign(), found.sign())
    assert torch.equal(result.argsort(), found.argsort())
    assert_close(scaled_to_sum(found, found.sum(1), found != 0), found)


@pytest.mark.parametrize(
    ("options", "most"), [({}, 40), ({"references": ["blur"], "rounds": 1, "steps": 6}, 12)]
)
def test_the_passes_on_a_picture_are_counted_and_few(options, most):
    model, rows = Awkward(), []
    model.register_forward_hook(lambda _, args, logits: rows.append(len(logits)))
    result = explain(model, torch.rand(1, 3, 12, 10), 0, **options)
    # Two show that the model is not random, and two find its stages.
    assert sum(rows) - 4 == result.steps[0] <= most


@pytest.mark.parametrize("width", [112, 600])
def test_the_references_are_the_mean_colour_and_a_blur(width):
    x = torch.rand(1, 3, 112, width).double()
    mean, blurred = explain(Awkward().double(), x, trace=True).trace[0]["references"]
    assert_close(mean, x[0].mean((1, 2), keepdim=True).expand_as(x[0]))
    expected = gaussian_filter(x[0].numpy(), (0, 8, 8), mode="nearest", truncate=3)
    assert_close(blurred, torch.from_numpy(expected))


def test_a_reference_that_the_caller_passes_is_the_one_used():
    model, x = Awkward().double().eval(), torch.rand(1, 3, 12, 10).double()
    result = explain(model, x, 2, 0.25, output="softmax")
    assert_close(result.score_end, contested(model(torch.full_like(x, 0.25)), 2))


def test_a_blurred_reference_is_refused_for_a_table():
    with pytest.raises(dcapm.DcapmError, match="is for pictures"):
        explain(mlp(), torch.randn(1, 5).double(), references=["blur"])


@pytest.mark.parametrize("side", [1, 32])
def test_a_picture_of_one_colour_fades_to_the_runs_reference(side):
    model, x = Function(lambda x: 2 + x.mean((1, 2, 3))), torch.full((1, 3, side, side), 0.3)
    assert explain(model, x).attribution.sum() == pytest.approx(0.3, rel=1e-3)


def test_a_picture_of_one_row_is_told_apart_along_it():
    weights = torch.full((224,), 1e-4).index_fill(0, torch.arange(40), 1)
    model, x = Function(lambda x: 2 + (x * weights).sum((1, 2, 3))), torch.rand(1, 1, 1, 224)
    found = explain(model, x, 0, 0.0).attribution
    assert found[..., :40].sum() > 0.8 * found.sum()


@pytest.mark.slow
def test_a_real_map_survives_rounding_but_not_random_weights():
    model, x = pretrained("resnet18")
    result, alone = explain(model, x), explain(model, x, batch_size=1).attribution
    assert torch.cosine_similarity(result.attribution.flatten(1), alone.flatten(1)).min() > 0.99
    scores = dcapm.evaluate(model, x, result, {"randomisation": {"blocks": 1}})
    assert scores["randomisation"].max() < 0.7


@pytest.mark.slow
def test_of_two_objects_the_target_gets_the_credit():
    model, x = pretrained("resnet18")
    joined = torch.cat([x[0, ..., 56:168], x[1, ..., 56:168]], 2).expand(2, -1, -1, -1)
    found = explain(model, joined, model(x[:2]).argmax(1), output="softmax").attribution.relu()
    on_the_left = found[..., :112].sum((1, 2, 3)) / found.sum((1, 2, 3))
    assert on_the_left[0] > 0.8 and on_the_left[1] < 0.2
