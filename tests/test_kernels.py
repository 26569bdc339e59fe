"""The fast copy's own layers against PyTorch's."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from dcapm.network import convolution, winograd
from dcapm.network.accelerate import accelerated
from dcapm.network.convolution import FastConv
from dcapm.network.hooks import watching
from dcapm.network.kernels import Kernels, supported

pytestmark = pytest.mark.skipif(not supported(), reason="needs AVX2 and oneDNN")


def quickened(network, x):
    network.eval().requires_grad_(False)
    return accelerated(network, lambda each: each(x), mixed=False)


def with_kernels(network):
    def call(x):
        with Kernels():
            return network(x)

    return call


def both_ways(network, x):
    output = network(leaf := x.clone().requires_grad_())
    weights = torch.arange(output.numel()).view(output.shape).sin().to(x)
    return output, torch.autograd.grad((output * weights).sum(), leaf)[0]


def assert_same(fast, network, x):
    """As in float64, both ways. Returns the names of the steps in the fast one's graph."""
    found, expected = both_ways(fast, x), both_ways(copy.deepcopy(network).double(), x.double())
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours.double(), theirs, rtol=0, atol=1e-5 * float(theirs.detach().abs().max()))
    names, node = [], found[0].grad_fn
    while node and node.next_functions:
        names, node = [node.name().partition("Backward")[0], *names], node.next_functions[0][0]
    return names


@pytest.mark.parametrize("workspace", [1, 2**16, 2**22])  # bands, some pictures, or all
@pytest.mark.parametrize(("size", "padding"), [((12, 12), 1), ((13, 18), 0), ((15, 14), (2, 1))])
@pytest.mark.parametrize("grouped", [0, 2**16])
def test_winograd_is_the_convolution_in_any_pieces(monkeypatch, workspace, size, padding, grouped):
    monkeypatch.setattr(winograd, "WORKSPACE", workspace)
    monkeypatch.setattr(winograd, "MOST_GROUPED", grouped)
    layer, x = nn.Conv2d(32, 40, 3, padding=padding, bias=padding != 0), torch.randn(3, 32, *size)
    assert assert_same(quickened(layer, x), layer, x) == ["Stage"]


@pytest.mark.parametrize("size", [(16, 16), (21, 19)])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding"),
    [(3, 1, 1), (7, 2, 3), (3, 2, 0), (4, 4, 0), (11, 4, 2), ((1, 5), 3, (2, 0)), (1, 2, 0)],
)
def test_a_first_layer_has_its_gradient(size, kernel, stride, padding):
    layer, x = nn.Conv2d(3, 8, kernel, stride, padding), torch.randn(2, 3, *size)
    assert assert_same(quickened(layer, x), layer, x) == ["Stage"]


def stack():
    torch.manual_seed(0)
    first = [nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(True)]
    second = [nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(3, 2, ceil_mode=True)]
    third = [nn.Conv2d(32, 32, 3), nn.LeakyReLU(inplace=True), nn.Flatten()]
    return nn.Sequential(*first, *second, *third, nn.Linear(3200, 200), nn.ReLU(True))


@pytest.mark.parametrize("piece", [1, 40_000, 2**22])
def test_layers_in_a_row_run_as_one_stage(monkeypatch, piece):
    monkeypatch.setattr(convolution, "PIECE", piece)
    network, x = stack(), torch.randn(5, 3, 24, 24)
    names = assert_same(quickened(network, x), network, x)
    assert names[:3] == ["Stage", "Stage", "LeakyRelu"] and "Linear" in names


@pytest.mark.parametrize("number", [2, 3, 4, 5])
def test_a_hook_inside_a_stage_sees_its_layers_output(number):
    network, x, seen = stack(), torch.randn(2, 3, 24, 24), []
    fast = quickened(network, x)
    with watching([fast[number]], after=lambda _, __, output: seen.append(output.clone())):
        fast(x)
    assert_close(seen, [network[: number + 1](x)], rtol=0, atol=1e-4)


def test_a_pool_breaks_ties_on_a_plain_background_as_pytorch_does():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU(), nn.MaxPool2d(2)]
    network, x = nn.Sequential(*layers), torch.ones(2, 3, 20, 20)
    found, expected = (both_ways(each, x)[1] for each in (quickened(network, x), network))
    assert (found - expected).norm() < 1e-4 * expected.norm()


def test_single_operations_are_quickened_without_a_copy():
    network, x = stack().eval().requires_grad_(False), torch.randn(5, 3, 24, 24)
    names = assert_same(with_kernels(network), network, x)
    assert {"Convolution", "Winners", "Linear"} <= set(names)


def test_a_weight_that_comes_from_the_input_keeps_its_gradient():
    class Similarity(nn.Module):
        def forward(self, x):
            return nn.functional.linear(x, x)

    assert_same(with_kernels(Similarity()), Similarity(), torch.randn(128, 128))


def test_a_layer_whose_gradient_is_off_runs_as_it_was(monkeypatch):
    monkeypatch.setattr(winograd, "pulled_back", winograd.convolved)
    layer, x = nn.Conv2d(32, 32, 3, padding=1), torch.randn(2, 32, 12, 12)
    assert "Stage" not in assert_same(quickened(layer, x), layer, x)


def test_a_network_that_differentiates_itself_keeps_pytorchs_layers():
    class Slopes(nn.Sequential):
        @torch.enable_grad()
        def forward(self, x):
            x = x if x.requires_grad else x.clone().requires_grad_()
            return torch.autograd.grad(self[0](x).tanh().sum(), x, create_graph=True)[0]

    network, x = Slopes(nn.Conv2d(3, 4, 3)), torch.randn(2, 3, 12, 12)
    fast = quickened(network, x)
    assert_same(fast, network, x)
    assert not isinstance(fast[0], FastConv)
