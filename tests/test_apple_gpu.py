"""A network on a device without float64, simulated: CPU tensors that pose as another device's."""

import copy

import pandas as pd
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import dcapm
from dcapm.options import choices
from tests.networks import Awkward, tiny_bert

APPLE = torch.device("meta")


class OnApple(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        layout = (values.shape, values.stride(), values.storage_offset())
        tensor = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=APPLE)
        tensor.held = values
        return tensor

    def __deepcopy__(self, memo):
        clone = self.detach().clone()
        return torch.nn.Parameter(clone, False) if isinstance(self, torch.nn.Parameter) else clone

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, *call):  # in another thread
        return Simulation().__torch_dispatch__(*call)


class Simulation(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        given = (args, kwargs or {})
        tensors = [each for each in tree_leaves(given) if isinstance(each, torch.Tensor)]
        there = any(isinstance(each, OnApple) for each in tensors)
        here = any(each.ndim and not isinstance(each, OnApple) for each in tensors)
        if there and here and not any(word in str(operation) for word in ("copy_", "index.")):
            raise RuntimeError(f"Expected all tensors to be on the same device in {operation}")
        plain, options = tree_map_only(OnApple, lambda each: each.held, given)
        if device := options.get("device"):
            there, options["device"] = device == APPLE, torch.device("cpu")
        found = operation(*plain, **options)
        if plain and found is plain[0] and operation._schema.is_mutable:
            return args[0]
        return tree_map_only(torch.Tensor, OnApple, found) if there else found


def mine(model, inputs, target):
    return torch.autograd.grad(model(inputs.requires_grad_())[0, target], inputs)[0]


def assert_as_on_the_cpu(model, inputs, method, metrics, **options):
    def found(model, inputs):
        result = dcapm.explain(model, inputs, method, **options)
        return result.attribution.cpu(), dcapm.evaluate(model, inputs, result, metrics)

    maps, scores = found(model, inputs)
    with Simulation():
        theirs = found(copy.deepcopy(model).to(APPLE), inputs.to(APPLE))
    torch.testing.assert_close(theirs[0], maps, atol=1e-4, rtol=1e-3)
    pd.testing.assert_frame_equal(theirs[1], scores, atol=1e-3)


@pytest.mark.parametrize("method", [*(m for m in choices("method") if m != "own"), mine])
def test_every_method_explains_a_network_there(method):
    pool = {"reference": torch.rand(12, 3, 16, 16)} if method in ("eg", "rfa", "lpi") else {}
    model, inputs = Awkward(), torch.rand(2, 3, 16, 16)
    if method == "libra_fullgrad":  # on a text: the simulation hides the memory that is traced
        model, inputs = tiny_bert(), torch.randint(1, 30, (2, 8))
    assert_as_on_the_cpu(model, inputs, method, "entropy", **pool)


def test_every_metric_scores_pictures_and_texts_there():
    assert_as_on_the_cpu(Awkward(), torch.rand(1, 3, 16, 16), "saliency", "all")
    assert_as_on_the_cpu(tiny_bert(), torch.randint(1, 30, (2, 8)), "saliency", "paper")


def test_a_result_with_a_normalisation_from_there_is_drawn():
    with Simulation():
        model, inputs = Awkward().to(APPLE), torch.rand(1, 3, 16, 16).to(APPLE)
        scaling = (torch.zeros(3).to(APPLE), torch.ones(3).to(APPLE))
        result = dcapm.explain(model, inputs, "saliency", normalisation=scaling)
        assert "<img" in result._repr_html_()


def test_a_map_that_needs_float64_stays_on_the_cpu():
    assert_as_on_the_cpu(Awkward(), torch.rand(1, 3, 16, 16), "saliency", "entropy", power=40)
