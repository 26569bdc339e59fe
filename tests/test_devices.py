"""A GPU and mixed precision against float on the CPU. Each test skips without its hardware."""

import copy

import pandas as pd
import pytest
import torch

import dcapm
from dcapm.classifier import require_bfloat16
from tests.test_contracts import METHODS, METRICS, Problem
from tests.test_peers import pretrained

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@gpu
@pytest.mark.parametrize(("name", "kind"), METHODS)
def test_a_method_gives_the_same_map_on_a_gpu(name, kind):
    problem = Problem(kind, name)
    expected = problem.explain().attribution
    problem.model.cuda()
    assert (problem.explain().attribution - expected).abs().max() <= 1e-7 * expected.abs().max()


@gpu
@pytest.mark.parametrize(("name", "kind"), METRICS)
def test_a_metric_gives_the_same_score_on_a_gpu(name, kind):
    problem = Problem(kind, "smoothgrad")
    result = problem.explain()
    expected = dcapm.evaluate(problem.model, problem.inputs, result, name)
    found = dcapm.evaluate(problem.model.cuda(), problem.inputs, result, name)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-5)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])
def test_mixed_precision_does_not_trip_the_stop(device):
    try:
        require_bfloat16(torch.device(device))
    except dcapm.DcapmError:
        pytest.skip("needs native bfloat16")
    model, x = pretrained("resnet18")
    model = copy.deepcopy(model).to(device)
    exact, mixed = (
        dcapm.explain(model, x, reference=-2.0, max_steps=60, precision=p)
        for p in ("fp32", "mixed")
    )
    assert mixed.stop_reason == exact.stop_reason == ["max_steps"] * 2
    assert mixed.attribution.dtype == torch.float32
    assert (
        torch.cosine_similarity(
            mixed.attribution.flatten(1) * 1e6, exact.attribution.flatten(1) * 1e6
        ).min()
        > 0.8
    )
