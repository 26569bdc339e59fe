"""Captum's methods under our runner and metrics, and our methods under Quantus's."""

import random
from functools import partial

import captum.attr
import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import dcapm
from dcapm.quantus import explain_func
from tests.networks import Awkward, Function, Linear, tiny_bert

X = torch.rand(2, 3, 8, 8, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
pytestmark = pytest.mark.filterwarnings("ignore:Setting .*hooks", "ignore:Input Tensor 0")


def convolutional():
    layers = [nn.Conv2d(3, 4, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(36, 3)]
    return nn.Sequential(*layers).double()


def through_captum(model, inputs, attributor, target=1, **options):
    return dcapm.explain(model, inputs, "captum", target, attributor=attributor, **options)


@pytest.mark.parametrize(
    ("name", "arguments", "baselines"),
    [
        ("DeepLift", {}, {"baselines": 0.3}),
        ("GuidedBackprop", {}, {}),
        ("IntegratedGradients", {"n_steps": 3}, {"baselines": 0.3}),
        ("Occlusion", {"sliding_window_shapes": (3, 6, 6)}, {"baselines": 0.3}),
    ],
)
def test_a_map_is_the_one_that_captum_gives_directly(name, arguments, baselines):
    model = convolutional()
    expected = getattr(captum.attr, name)(model).attribute(X, target=1, **arguments, **baselines)
    found = through_captum(model, X, name, reference=0.3, arguments=arguments)
    assert_close(found.attribution, expected, check_dtype=False)


def test_a_layers_map_is_resized_and_agrees_with_our_gradcam():
    model, relu = convolutional(), {"relu_attributions": True}
    model[3].weight.data.abs_()
    theirs = through_captum(model, X, "LayerGradCam", layer="1", arguments=relu).attribution
    ours = dcapm.explain(model, X, "gradcam", 1, layer="1").attribution
    theirs = theirs.sum(1, keepdim=True)
    assert_close(*(each / each.amax((2, 3), keepdim=True) for each in (theirs, ours)))


def test_a_perturbation_method_removes_a_cell_at_a_time():
    weights = torch.randn(2, 3, 8, 8).double()
    found = through_captum(Linear(weights), X, "FeatureAblation", cells=2).attribution
    cells = (weights[1] * X).view(2, 3, 2, 4, 2, 4).sum((1, 3, 5))
    assert_close(found[:, 0, ::4, ::4], cells)


def test_a_texts_padding_is_left_out():
    model, ids = tiny_bert().double(), torch.randint(30, (2, 6))
    mask = torch.arange(6) >= torch.tensor([[2], [0]])
    ours = dcapm.explain(model, ids, "input_x_gradient", 1, attention_mask=mask)
    theirs = through_captum(model, ids, "InputXGradient", attention_mask=mask)
    assert_close(theirs.attribution, ours.attribution)


@pytest.mark.parametrize(
    "options",
    [
        {"attributor": "GradientShap", "pool": True, "reference": X.flip(2)},
        {"attributor": "KernelShap", "cells": 4},
        {"attributor": "Saliency", "noise_tunnel": True},
    ],
)
def test_captums_draws_follow_the_seed_and_disturb_no_generator(options):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    model = convolutional()
    before = states()
    both, other = (through_captum(model, X, seed=seed, **options) for seed in (1, 2))
    assert states() == before
    assert_close(both.attribution[1:], through_captum(model, X[1:], seed=1, **options).attribution)
    assert not torch.equal(both.attribution, other.attribution)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attributor": "DeepLfit"}, "Did you mean 'DeepLift'"),
        ({"attributor": "Occlusion"}, "sliding_window_shapes"),
        ({"attributor": "LayerGradCam"}, "needs a layer"),
        ({"attributor": "Saliency", "layer": "1"}, "takes no layer"),
        ({"attributor": "LayerActivation", "layer": "3"}, "does not fit an input"),
    ],
)
def test_what_captum_cannot_do_is_named(options, message):
    with pytest.raises(dcapm.DcapmError, match=message):
        through_captum(convolutional(), X, **options)


def test_a_model_without_a_gradient_suits_only_perturbation_methods():
    model = Function(lambda x: x.detach().flatten(1).sum(1))
    assert through_captum(model, X, "FeatureAblation", 0, cells=2).status == ["ok", "ok"]
    with pytest.raises(dcapm.DcapmError, match="no gradient"):
        through_captum(model, X, "Saliency", 0)


def test_the_runner_scores_captums_method_as_it_does_ours(run, small, results):
    run(*small, "samples=2", "metric=diffid", "method=input_x_gradient")
    run(*small, "samples=2", "metric=diffid", "method=captum")
    run(
        *small,
        "samples=2",
        "metric=diffid",
        "method=captum",
        "method.attributor=Saliency",
        "+method.arguments.abs=false",
    )
    rows = results().set_index(["attributor", "sample_id"])["diffid"]
    ours = results().query("method != 'captum'").set_index("sample_id")["diffid"]
    assert rows["InputXGradient"].to_dict() == pytest.approx(ours.to_dict(), abs=1e-6)
    assert rows["Saliency"].to_dict() != pytest.approx(ours.to_dict(), abs=1e-6)


def test_quantus_scores_our_method_as_it_does_captums():
    import quantus

    model = Awkward().eval()

    def scores(function, method):
        np.random.seed(0)
        metric = quantus.MaxSensitivity(nr_samples=3, disable_warnings=True)
        data = {"x_batch": X.float().numpy(), "y_batch": np.array([0, 2]), "device": "cpu"}
        return metric(model, **data, explain_func=function, explain_func_kwargs={"method": method})

    ours = scores(explain_func, "input_x_gradient")
    assert ours == pytest.approx(scores(quantus.explain, "InputXGradient"), rel=1e-4)
    assert min(ours) > 0


def evaluated(entries, **shared):
    """By label, the maps that `quantus.evaluate` gives a metric, and those it has it make again."""
    import quantus

    def metric(model, x_batch, y_batch, a_batch, explain_func, explain_func_kwargs, **_):
        return a_batch, explain_func(model, x_batch, y_batch, **explain_func_kwargs)

    data = (Linear(WEIGHTS), X.numpy(), np.array([1, 1]))
    found = quantus.evaluate({"maps": metric}, entries, *data, explain_func_kwargs=shared)
    return {label: scores["maps"] for label, scores in found.items()}


WEIGHTS = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(1), dtype=torch.float64)
IG, SALIENCY = (each.sum(1, True) for each in (WEIGHTS[1] * X, WEIGHTS[1].abs().expand_as(X)))


@pytest.mark.parametrize(
    ("entries", "shared", "expected"),
    [
        ({"IG": explain_func, "saliency": explain_func}, {}, [IG, SALIENCY]),
        ({"Ours": explain_func}, {"method": "ig", "steps": 2}, [IG]),
        ({"dcapm": explain_func}, {"method": "saliency"}, [SALIENCY]),
        (
            {"dcapm": partial(explain_func, method="ig"), "Saliency": explain_func},
            {},
            [IG, SALIENCY],
        ),
    ],
)
def test_quantus_evaluate_runs_the_method_that_was_meant(entries, shared, expected):
    for maps, right in zip(evaluated(entries, **shared).values(), expected, strict=True):
        assert_close([torch.tensor(each) for each in maps], [right, right])


@pytest.mark.parametrize(
    ("entries", "shared", "message"),
    [
        ({"Ours": explain_func}, {}, "Unknown method 'Ours'.*partial"),
        ({"saliency": explain_func}, {"method": "ig"}, "says 'saliency', but"),
        ({"dcapm": explain_func, "ig": explain_func}, {"method": "ig"}, "says 'dcapm', but"),
    ],
)
def test_quantus_evaluate_is_refused_where_the_method_is_unclear(entries, shared, message):
    with pytest.raises(dcapm.DcapmError, match=message):
        evaluated(entries, **shared)


def test_captum_running_out_of_memory_is_not_taken_for_a_missing_argument():
    def cramped(x):
        if len(x) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return x.flatten(1).sum(1)

    with pytest.raises((torch.OutOfMemoryError, dcapm.DcapmError), match="emory") as raised:
        through_captum(Function(cramped), X, "IntegratedGradients", 0)
    assert "lacks an argument" not in str(raised.value)
