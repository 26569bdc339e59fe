"""DCAPM against the plain procedure, and the paper's axioms where they hold."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dcapm
from dcapm.features import Pixels, lower_quantile
from dcapm.network.hooks import watching
from scripts.plain_dcapm import plain_dcapm
from tests.networks import Awkward, Function, Linear, mlp, tiny_bert

WEIGHTINGS = ["listing", "algorithm", "equation", "path"]


def assert_same(result, row, plain, part=...):
    assert (int(result.steps[row]), result.stop_reason[row]) == (plain.steps, plain.stop_reason)
    error = (result.attribution[row][part] - plain.attribution[0]).abs().max()
    assert error <= 1e-9 * plain.attribution.abs().max()


@pytest.mark.parametrize("nullify", [True, False])
@pytest.mark.parametrize("schedule", ["constant", "cyclic"])
@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_a_batch_equals_the_plain_procedure(weighting, schedule, nullify):
    model, x = Awkward(shift=0.0).double().eval(), torch.randn(7, 3, 12, 10).double()
    r = torch.tensor([-0.4, -0.2, 0.1]).double().view(3, 1, 1)
    options = {"weighting": weighting, "schedule": schedule, "nullify_interactions": nullify}
    options |= {"lr": 0.06, "max_steps": 45}
    result = dcapm.explain(model, x, reference=r, mask_size=4, batch_size=3, **options)
    assert len(result.steps.unique()) > 1  # so places were handed on mid-way
    assert result.status.count("ok") >= 4
    for row in range(len(x)):
        assert_same(result, row, plain_dcapm(model, x[[row]], r, (1, 1, 4, 4), **options))


def test_tables_equal_the_plain_procedure_through_every_stop():
    model, x = mlp(), 2 * torch.randn(60, 5).double()
    model[2].bias.data -= 0.8
    options = {"lr": 0.05, "max_steps": 22, "eps": 1e-3}
    result = dcapm.explain(model, x, batch_size=7, **options)
    assert set(result.stop_reason) == {"negative", "converged", "not_falling", "max_steps"}
    for row in range(len(x)):
        assert_same(result, row, plain_dcapm(model, x[[row]], x.new_zeros(5), (1, 5), **options))


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_padded_texts_equal_the_plain_procedure_on_each_alone(weighting, shared):
    model, lengths = tiny_bert().double().eval(), [9, 4, 6]
    ids, mask = torch.randint(30, (3, 9)), torch.arange(9) < torch.tensor(lengths)[:, None]
    options = {"weighting": weighting, "max_steps": 12}
    result = dcapm.explain(
        model, ids, "dcapm", None, 0.0, attention_mask=mask, share_tokens=shared, **options
    )
    assert "empty" not in result.status
    for row, n in enumerate(lengths):
        x = model.get_input_embeddings()(ids[[row], :n]).detach()
        shape = (1, 1 if shared else n, 8)
        plain = plain_dcapm(
            lambda e: model(inputs_embeds=e).logits, x, 0 * x, shape, lr=1e-3, l1=1e-3, **options
        )
        assert_same(result, row, plain, slice(n))
        assert not result.attribution[row, n:].any()


def test_a_step_is_one_pass_and_a_finished_sample_hands_on_its_place():
    model, x, sizes = Awkward().double(), torch.randn(9, 3, 8, 8).double(), []

    def count(_, args):
        if args[0].requires_grad:
            sizes.append(len(args[0]))

    with watching([model], before=count):
        result = dcapm.explain(model, x, lr=0.05, batch_size=3)
    assert sum(sizes) == (result.steps + 1).sum()
    assert sizes == sorted(sizes, reverse=True)  # full until the samples run out
    assert len(sizes) < sum(int(group.max()) + 1 for group in result.steps.split(3))


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_an_ignored_feature_gets_exactly_zero(weighting):
    model = Function(lambda x: x[..., :4].flatten(1).tanh().sum(1))
    result = dcapm.explain(model, torch.rand(2, 3, 8, 8).double(), mask_size=4, weighting=weighting)
    assert not result.attribution[..., 4:].any()
    assert result.attribution[..., :4].all()


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_symmetric_features_get_equal_values(weighting):
    model = Function(lambda x: x[:, 0] * x[:, 1] + x[:, 2] + 0.01 * x[:, 3])
    x = torch.tensor([[2.0, 2.0, 1.0, 1.0]]).double()
    first, second, third, _ = dcapm.explain(model, x, weighting=weighting).attribution[0]
    assert first == second > third > 0


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_a_monotone_model_gives_no_negative_value(weighting):
    weights = torch.rand(3, 8, 8).double()
    model = Function(lambda x: (x * weights).flatten(1).sum(1).log1p())
    result = dcapm.explain(model, torch.rand(3, 3, 8, 8).double(), l1=0, weighting=weighting)
    assert result.attribution.min() >= 0
    assert set(result.status) == {"ok"}


def test_the_plain_integral_sums_to_the_fall_along_the_traced_path():
    model, x = Linear(torch.rand(2, 6)), torch.rand(1, 6).double()
    result = dcapm.explain(model, x, weighting="path", trace=True)
    mask, score = result.trace[0]["mask"], result.trace[0]["score"]
    assert len(score) == result.steps[0] + 1
    assert (score[0], score[-1]) == (result.score_start[0], result.score_end[0])
    torch.testing.assert_close(score, model(mask * x)[:, result.target[0]])
    torch.testing.assert_close(result.attribution.sum(), score[0] - score[-2])


def test_a_negative_logit_gives_an_empty_map_and_no_scores():
    model, x = Linear(torch.rand(2, 6), bias=-50), torch.rand(1, 6).double()
    result = dcapm.explain(model, x)
    assert (result.status, result.stop_reason, result.steps) == (["empty"], ["negative"], 0)
    row = dcapm.evaluate(model, x, result).iloc[0]
    assert row[["diffid", "non_sensitivity", "dummy_consistency", "entropy"]].isna().all()
    assert "the map is empty" in row["missing"]


@given(st.integers(1, 9), st.integers(1, 20), st.integers(1, 20))
def test_the_mask_upsamples_bilinearly_and_down_is_its_transpose(size, height, width):
    cells, values = torch.rand(2, 1, size, size).double(), torch.rand(2, 1, height, width).double()
    mask = Pixels((3, height, width)).mask(cells, size)
    expected = torch.nn.functional.interpolate(cells, (height, width), mode="bilinear")
    torch.testing.assert_close(mask.up(cells), expected)
    torch.testing.assert_close((expected * values).sum(), (cells * mask.down(values)).sum())


@given(st.floats(0, 1), st.integers(1, 40))
def test_the_quantile_ignores_padding(share, length):
    values = torch.rand(1, 40).double()
    found = lower_quantile(values, share, torch.arange(40)[None] < length)
    assert found == torch.quantile(values[0, :length], share, interpolation="lower")
