"""A GPU and mixed precision against float on the CPU. Each test skips without its hardware."""

import copy

import pandas as pd
import pytest
import torch
from torch import nn

import dcapm
from dcapm.batch import Setting
from dcapm.classifier import Classifier
from dcapm.inputs import make_batch
from dcapm.network.devices import require_bfloat16
from tests.test_contracts import METHODS, METRICS, Problem
from tests.test_peers import pretrained

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@gpu
@pytest.mark.parametrize(("name", "kind"), METHODS)
def test_a_method_gives_the_same_map_on_a_gpu(name, kind):
    problem = Problem(kind, name)
    if name == "guided_ig" and kind == "picture":  # on a blank one, rounding breaks its ties
        problem.reference = torch.rand_like(problem.inputs)
    expected = problem.explain().attribution
    problem.model.cuda()
    assert (problem.explain().attribution - expected).abs().max() <= 1e-7 * expected.abs().max()


@gpu
@pytest.mark.parametrize(("name", "kind"), METRICS)
def test_a_metric_gives_the_same_score_on_a_gpu(name, kind):
    problem = Problem(kind, "smoothgrad")
    result = problem.explain()
    expected = problem.evaluate(result, name)
    problem.model.cuda()
    found = problem.evaluate(result, name)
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


def wide(last):
    """Large enough to be given a fast copy."""
    layers = (nn.Linear(12, 1200), nn.Tanh(), nn.Linear(1200, 1200), nn.Tanh(), nn.Linear(1200, 3))
    return nn.Sequential(*layers, last)


class Branching(nn.Module):
    def forward(self, x):
        return x * 2 if x[0, 0] > x[0, 1] else x


@gpu
@pytest.mark.parametrize(("last", "graphs"), [(nn.Identity(), 1), (Branching(), 0)])
def test_padded_and_replayed_passes_give_the_plain_gradients(last, graphs):
    model = wide(last).cuda().eval().requires_grad_(False)
    net = Classifier(model)
    for count in [8, 7, 6] * 6:
        x = torch.randn(count, 12, device="cuda", requires_grad=True)
        target = torch.randint(3, (count,), device="cuda")
        batch = make_batch(net, x, Setting(0), target)
        net.score(batch)
        score, gradient = net.gradient(batch, batch.inputs)
        expected = model(x)[range(count), target]
        torch.testing.assert_close(score, expected.detach())
        torch.testing.assert_close(gradient, torch.autograd.grad(expected.sum(), x)[0])
    assert len(net._replay.graphs) == graphs


@gpu
def test_running_out_of_gpu_memory_shrinks_the_batch():
    model, x = pretrained("resnet18")
    model = copy.deepcopy(model).cuda()
    expected = dcapm.explain(model, x, "ig", steps=128).attribution
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1.5e9 / torch.cuda.mem_get_info()[1])
    try:
        failures = torch.cuda.memory_stats()["num_ooms"]
        found = dcapm.explain(model, x, "ig", steps=128, batch_size=128).attribution
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures
    assert (found - expected).norm() < 0.05 * expected.norm()
