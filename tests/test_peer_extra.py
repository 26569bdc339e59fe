"""The methods of torchcam and zennit, as dcapm.peers runs them."""

import copy
import sys
from functools import partial

import pytest
import timm
import torch
from torch import nn
from torch.nn import functional

import dcapm
from dcapm import peers, sources
from dcapm.network.devices import require_bfloat16
from tests import vits
from tests.networks import Awkward

X = torch.randn(2, 3, 12, 12, generator=torch.Generator().manual_seed(0))


def chain(bias=True):
    convolution = partial(nn.Conv2d, kernel_size=3, padding=1, bias=bias)
    first = [convolution(3, 6), nn.ReLU(True), nn.MaxPool2d(2)]
    second = [convolution(6, 8), nn.ReLU(True), nn.MaxPool2d(2)]
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(72, 4, bias=bias)).eval()


@pytest.fixture(scope="module")
def resnet():
    """Without any bias, so that LRP loses no relevance."""
    torch.manual_seed(0)
    network = timm.create_model("resnet18", num_classes=4, zero_init_last=False).eval()
    network.fc.bias.data.zero_()
    return network


def test_layercam_is_its_formula_at_the_last_stage():
    model = chain()
    features = model[:5](X[:1])
    (gradient,) = torch.autograd.grad(model[5:](features)[0, 1], features)
    heat = (gradient.relu() * features).sum(1, keepdim=True).detach()
    heat = functional.interpolate(
        (heat - heat.min()) / (heat.max() - heat.min()), 12, mode="bilinear"
    )
    for options in ({"stages": 1}, {"layers": "4"}):
        found = dcapm.explain(model, X[:1], peers.layercam, 1, **options).attribution
        torch.testing.assert_close(found, heat, atol=1e-5, rtol=1e-4)


def test_layercam_finds_the_ends_of_stages(resnet):
    x = torch.rand(1, 3, 64, 64)
    assert peers._stages(resnet, x) == ["act1", "layer1", "layer2", "layer3", "layer4"]
    convnext = timm.create_model("test_convnext")
    assert peers._stages(convnext, x)[:3] == ["stages.0", "stages.1", "stages.2"]


@pytest.mark.parametrize("residual", [False, True])
def test_lrp_hands_all_relevance_down_and_leaves_the_weights(residual, resnet):
    model = resnet if residual else chain(bias=False)
    before = copy.deepcopy(model.state_dict())
    found = dcapm.explain(model, X, peers.lrp).attribution
    assert found.sum((1, 2, 3)).tolist() == pytest.approx([1, 1], abs=0.01)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("build", [vits.huggingface, vits.timm])
def test_the_rebuilt_vit_has_the_same_logits(build):
    model = build().double()
    outputs = model(X.double())
    torch.testing.assert_close(
        peers._vit(model, X)(X.double()), getattr(outputs, "logits", outputs)
    )


def test_legrad_is_its_formula_on_the_models_own_attention():
    model = vits.huggingface(attn_implementation="eager")
    tokens = model.vit.embeddings(X[:1])
    heat, weights = 0, []
    for block in (m for m in model.modules() if type(m).__name__ == "ViTLayer"):
        with block.attention.register_forward_hook(lambda _, __, out: weights.append(out[1])):
            tokens = block(tokens)
        score = model.classifier(model.vit.layernorm(tokens.mean(1)))[0, 1]
        (gradient,) = torch.autograd.grad(score, weights[-1], retain_graph=True)
        heat = heat + gradient.relu().mean((1, 2))[:, 1:].view(1, 1, 3, 3)
    heat = functional.interpolate(
        (heat - heat.min()) / (heat.max() - heat.min()), 12, mode="bilinear"
    )
    found = dcapm.explain(model, X[:1], peers.legrad, 1, blocks=2).attribution
    torch.testing.assert_close(found, heat, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("function", "build"), [(peers.layercam, chain), (peers.lrp, chain), (peers.legrad, vits.timm)]
)
def test_mixed_precision_gives_nearly_the_same_map(function, build):
    try:
        require_bfloat16(torch.device("cpu"))
    except dcapm.DcapmError:
        pytest.skip("needs native bfloat16")
    model = build()
    plain, mixed = (
        dcapm.explain(model, X, function, 1, precision=each).attribution
        for each in ("fp32", "mixed")
    )
    assert (mixed - plain).norm() < 0.1 * plain.norm()


class Skips(nn.Sequential):
    def forward(self, x):
        return self[2](self[1](self[0](x) + x))


@pytest.mark.parametrize(
    ("function", "build", "options", "message"),
    [
        (peers.lrp, vits.timm, {}, "no rule for"),
        (peers.lrp, Awkward, {}, "takes a plain ResNet"),
        (
            peers.lrp,
            lambda: Skips(nn.Conv2d(3, 3, 1), nn.Flatten(), nn.Linear(432, 4)),
            {},
            "other logits",
        ),
        (peers.lrp, chain, {"against": 0}, "drop against"),
        (peers.lrp, chain, {"composite": "plus"}, "Unknown composite"),
        (peers.legrad, chain, {}, "takes a plain ViT"),
        (peers.legrad, partial(vits.timm, global_pool="avg"), {}, "other logits"),
        (peers.layercam, chain, {"stages": 0}, "at least 1"),
        (peers.layercam, Awkward, {"layers": ["stem", "blok"]}, "Did you mean 'block'"),
    ],
)
def test_what_a_library_cannot_explain_is_refused(function, build, options, message):
    with pytest.raises(dcapm.DcapmError, match=message):
        dcapm.explain(build(), X, function, 1, **options)


@pytest.mark.parametrize("function", [peers.layercam, peers.legrad, peers.lrp])
def test_a_missing_extra_is_named(function, monkeypatch):
    for name in ("torchcam.methods", "zennit.attribution"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(dcapm.DcapmError, match=r"pip install '\.\[peers\]'"):
        dcapm.explain(chain(), X, function)


def test_the_rows_rest_on_that_one_file(monkeypatch):
    monkeypatch.setattr(sources, "digest", lambda texts: texts)
    (source,) = sources.code_of("dcapm.peers:lrp", peers.lrp)
    assert "def lrp(" in source
