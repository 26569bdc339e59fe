"""`explain` and `evaluate` with unusual models and bad arguments."""

import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import dcapm
from dcapm import classifier
from dcapm.network.accelerate import accelerated
from tests.conftest import ROOT
from tests.networks import Awkward, Function, mlp

X = torch.rand(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "dcamp"}, "Did you mean 'dcapm'"),
        ({"mask_sise": 4}, "Did you mean 'mask_size'"),
        ({"tau": 1.5}, "tau must be between 0 and 1"),
        ({"lr": float("nan")}, "finite number"),
        ({"max_steps": 2.5}, "whole number"),
        ({"weighting": "listng"}, "Did you mean 'listing'"),
        ({"power": 0}, "above 0"),
        ({"target": [0, 1, 2]}, "one for each input"),
        ({"target": 4}, "classes are 0 to 3"),
        ({"target": -1}, "counted from 0"),
        ({"reference": torch.zeros(5, 5)}, "does not broadcast"),
        ({"method": "eg"}, "pass some as reference="),
        ({"method": "agi", "inputs": X - 1}, "normalisation="),
        ({"method": "gradcam", "layer": "stm"}, "Did you mean 'stem'"),
        (
            {"method": "gradcam", "inputs": X.flatten(1)},
            "These methods do: .*dcapm,.* eg, guided_ig",
        ),
        ({"inputs": X[:0]}, "must be a batch"),
        ({"inputs": X.tolist()}, "must be a torch.Tensor"),
        ({"inputs": X * torch.tensor([1, torch.nan]).view(2, 1, 1, 1)}, r"NaN.* at \[1\]"),
        ({"batch_size": 0}, "batch_size must be between"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(dcapm.DcapmError, match=message):
        dcapm.explain(Awkward(), **{"inputs": X} | arguments)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Sequential(Awkward(), nn.Softmax(1)), "probabilities"),
        (nn.Sequential(Awkward(), nn.LogSoftmax(1)), "probabilities"),
        (nn.Conv2d(3, 2, 1), "pass a function as target"),
        (Function(lambda x: x.detach().flatten(1).sum(1)), "no gradient"),
    ],
)
def test_a_model_that_would_give_a_wrong_map_is_refused(model, message):
    with pytest.raises(dcapm.DcapmError, match=message):
        dcapm.explain(model, X)


def test_evaluate_refuses_what_does_not_fit():
    model, x = mlp(), torch.rand(2, 5).double()
    result = dcapm.explain(model, x, "ig")
    with pytest.raises(dcapm.DcapmError, match="road does not apply to a table"):
        dcapm.evaluate(model, x, result, ["road"])
    with pytest.raises(dcapm.DcapmError, match="1 inputs but 2 maps"):
        dcapm.evaluate(model, x[:1], result)
    with pytest.raises(dcapm.DcapmError, match="cannot be blurred"):
        dcapm.evaluate(model, x, result, {"diffid": {"fill": "blur"}})


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_grad_mode_does_not_matter(mode):
    model = Awkward()
    expected = dcapm.explain(model, X, "ig", 0).attribution
    with mode():
        assert_close(dcapm.explain(model, X.clone(), "ig", 0).attribution, expected)


def test_a_model_that_overwrites_its_input():
    x = torch.tensor([[-1.0, 2.0]])
    result = dcapm.explain(Function(lambda x: x.mul_(3).sum(1)), x, "input_x_gradient")
    assert result.attribution.tolist() == [[-3, 6]]
    assert x.tolist() == [[-1, 2]]


def test_a_model_that_squeezes_away_a_batch_of_one():
    model, squeezing = Awkward().double(), Awkward().double()
    squeezing.load_state_dict(model.state_dict())
    squeezing.register_forward_hook(lambda _, __, logits: logits.squeeze())
    first, second = (dcapm.explain(m, X.double(), lr=0.1, batch_size=1) for m in (model, squeezing))
    assert_close(first.attribution, second.attribution)


def test_gradcam_on_a_transformer_that_folds_patches_into_its_batch():
    import timm

    result = dcapm.explain(
        timm.create_model("mobilevit_xxs"), torch.rand(2, 3, 128, 128), "gradcam"
    )
    assert result.attribution.shape == (2, 1, 128, 128)


def test_randomisation_reaches_parametrised_weights():
    layer = nn.utils.parametrizations.weight_norm(nn.Linear(192, 2, bias=False))
    model = nn.Sequential(nn.Flatten(), layer)
    scores = dcapm.evaluate(model, X, dcapm.explain(model, X, "saliency"), "randomisation")
    assert scores["randomisation"].abs().max() < 0.3


def test_running_out_of_memory_shrinks_the_batch():
    def limited(x):
        if len(x) > 2:
            raise torch.OutOfMemoryError
        return (x**2).sum(1)

    x = torch.rand(9, 4).double()
    assert_close(dcapm.explain(Function(limited), x, "ig").attribution, x**2)


def test_a_rewrite_that_changes_the_function_is_rejected():
    class Skip(nn.Module):  # the convolution's output is used twice, so it cannot absorb the norm
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 2, 1), nn.BatchNorm2d(2)
            self.norm.running_mean.fill_(1)

        def forward(self, x):
            x = self.conv(x)
            return (self.norm(x) + x).mean((2, 3))

    assert accelerated(Skip().eval(), lambda network: network(X), mixed=False) is None


def test_a_large_model_that_needs_contiguous_tensors_still_works(monkeypatch):
    model = Awkward()
    expected = dcapm.explain(model, X, "ig", 0).attribution
    monkeypatch.setattr(classifier, "WORTH_A_COPY", 0)
    assert_close(dcapm.explain(model, X, "ig", 0).attribution, expected)
    model.head.weight.data *= 2
    assert_close(dcapm.explain(model, X, "ig", 0).attribution, 2 * expected)


@pytest.mark.parametrize("classes", [{"target": 4}, {"target": 0, "labels": 4}])
def test_a_class_out_of_range_is_named_on_a_large_model_too(monkeypatch, classes):
    monkeypatch.setattr(classifier, "WORTH_A_COPY", 0)
    with pytest.raises(dcapm.DcapmError, match="classes are 0 to 3"):
        dcapm.explain(Awkward(), X, "ig", **classes)


def test_mixed_precision_stops_where_it_would_crawl(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    with pytest.raises(dcapm.DcapmError, match="native bfloat16"):
        dcapm.explain(Awkward(), X, precision="mixed")


@pytest.mark.parametrize("family", ["ViT", "ConvNext", "ResNet"])
def test_a_hugging_face_picture_classifier_is_taken_as_it_is(family):
    import transformers

    sizes = {
        "ViT": {
            "image_size": 32,
            "hidden_size": 8,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "intermediate_size": 8,
        },
        "ConvNext": {"hidden_sizes": [4, 4], "depths": [1, 1], "num_stages": 2},
        "ResNet": {"embedding_size": 4, "hidden_sizes": [8], "depths": [1]},
    }[family]
    config = getattr(transformers, f"{family}Config")(**sizes)
    model = getattr(transformers, f"{family}ForImageClassification")(config).eval()
    pixels = torch.rand(2, 3, 32, 32, requires_grad=True)
    batch = transformers.BatchFeature({"pixel_values": pixels})
    result = dcapm.explain(model, batch, "input_x_gradient", 1)
    (gradient,) = torch.autograd.grad(model(**batch).logits[:, 1].sum(), pixels)
    assert_close(result.attribution, pixels.detach() * gradient, rtol=1e-4, atol=1e-9)
    assert dcapm.evaluate(model, batch, result, "diffid")["diffid"].notna().all()


def test_the_api_needs_only_torch_pandas_and_their_dependencies():
    code = """
import sys
absent = "hydra omegaconf datasets transformers scipy sklearn matplotlib pooch platformdirs"
for name in [*absent.split(), "captum", "jinja2", "markupsafe"]:
    sys.modules[name] = None
import torch, dcapm, scripts.bench
from dcapm.options import choices
from tests.vits import network_for
x = torch.rand(2, 3, 8, 8)
for name in sorted(set(choices("method")) - {"captum"}):
    model = network_for(name)
    result = dcapm.explain(model, x, name, reference=x.flip(0))
print(dcapm.evaluate(model, x, result, "all").shape[0])
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "2\n", done.stderr
