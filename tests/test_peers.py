"""Agreement with independent implementations, on pretrained networks from the hub."""

import copy
from functools import cache

import numpy as np
import pytest
import torch
from captum import attr
from torch.nn import functional

import dcapm
from dcapm.batch import Setting
from dcapm.classifier import Classifier
from dcapm.data import demo
from dcapm.inputs import make_batch
from dcapm.methods._biases import decompose
from dcapm.metrics.road import impute
from dcapm.models.registry import model_builder
from dcapm.network.hooks import frozen
from dcapm.options import read_conf


@cache
def pretrained(name, size=None):
    """The network, and two demo photos as it takes them."""
    model = model_builder(read_conf(f"model/{name}"), "picture")(None)
    photos = torch.stack([model.encoder(item.read()).inputs for item in demo.load(None).items[:2]])
    if size:
        photos = functional.interpolate(photos, size, mode="bilinear", antialias=True)
    return model.network.eval(), photos


def distance(ours, theirs):
    return float((ours - theirs.detach()).norm() / theirs.detach().norm())


@pytest.mark.parametrize("name", ["resnet18", "vgg16"])
@pytest.mark.parametrize(
    ("method", "peer"), [("saliency", attr.Saliency), ("input_x_gradient", attr.InputXGradient)]
)
def test_gradients_agree_with_captum(name, method, peer):
    model, x = pretrained(name)
    ours = dcapm.explain(model, x, method)
    assert (
        distance(
            ours.attribution, peer(model).attribute(x.clone().requires_grad_(), target=ours.target)
        )
        < 5e-3
    )


def test_ig_agrees_with_captum():
    model, x = pretrained("resnet18", 96)
    black = torch.full_like(x, -2)
    ours = dcapm.explain(model, x, "ig", reference=black)
    theirs = attr.IntegratedGradients(model).attribute(
        x, black, ours.target, internal_batch_size=10
    )
    assert distance(ours.attribution, theirs) < 5e-3  # rounding flips a few ReLUs


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("resnet18", "layer4"),
        ("vgg16", "features.29"),
        ("inception_v3", "Mixed_7c"),
        ("convnext", "stages"),
    ],
)
def test_gradcam_finds_its_layer_and_agrees_with_captum(name, layer):
    model, x = pretrained(name)
    ours = dcapm.explain(model, x, "gradcam")
    peer = attr.LayerGradCam(model, model.get_submodule(layer))
    heat = peer.attribute(x, ours.target, relu_attributions=True)
    theirs = functional.interpolate(heat / heat.amax((2, 3), True), 224, mode="bilinear")
    assert distance(ours.attribution, theirs) < 1e-4


def test_guided_ig_agrees_with_the_saliency_package(monkeypatch):
    from saliency.core import INPUT_OUTPUT_GRADIENTS, GuidedIG

    model, x = pretrained("resnet18", 48)
    model, x = copy.deepcopy(model).double(), x[:1].double()
    ours = dcapm.explain(model, x, "guided_ig", reference=-2.0, steps=30)

    def gradients(batch, call_model_args=None, expected_keys=None):
        points = torch.tensor(np.array(batch), requires_grad=True)
        (gradient,) = torch.autograd.grad(model(points)[:, ours.target].sum(), points)
        return {INPUT_OUTPUT_GRADIENTS: gradient.numpy()}

    # The package still passes NumPy's former name for the quantile's rule.
    quantile = np.quantile
    monkeypatch.setattr(
        np, "quantile", lambda a, q, interpolation: quantile(a, q, method=interpolation)
    )
    picture = x[0].numpy()
    theirs = GuidedIG().GetMask(picture, gradients, x_baseline=0 * picture - 2, x_steps=30)
    assert distance(ours.attribution[0], torch.from_numpy(theirs)) < 1e-6


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_roads_imputation_agrees_with_quantus(share):
    from quantus.functions.perturb_func import noisy_linear_imputation

    model, x = pretrained("resnet18", 96)
    heat = dcapm.explain(model, x[:1], "fullgrad").attribution.flatten()
    pixels = heat.argsort(descending=True)[: int(share * len(heat))]
    removed = torch.zeros_like(heat, dtype=torch.bool).index_fill(0, pixels, True).view(96, 96)
    # Quantus takes neighbours by flat index, which wraps round the sides, so keep the sides.
    removed[:, [0, -1]] = False
    theirs = noisy_linear_imputation(
        x[0].numpy(), removed.flatten().nonzero()[:, 0].numpy(), noise=0
    )
    assert np.abs(impute(x[:1], removed[None, None])[0].numpy() - theirs).max() < 2e-3


@pytest.mark.parametrize("name", ["vgg16", "resnet18", "inception_v3"])
def test_fullgrads_terms_sum_to_the_logit(name):
    model, x = pretrained(name)
    with frozen(model):
        net = Classifier(model, accelerate=False)
        found = decompose(net, make_batch(net, x, Setting(0)), x, lambda term: 0)
        torch.testing.assert_close(found.total, model(x).amax(1), rtol=1e-4, atol=0)


@pytest.mark.parametrize("name", ["vgg16", "resnet18", "inception_v3", "convnext"])
def test_the_fast_copy_is_used_and_computes_the_same(name):
    model, x = pretrained(name)
    with frozen(model):
        fast, plain = Classifier(model), Classifier(model, accelerate=False)
        batch = make_batch(fast, x, Setting(0))
        (score, gradient), (expected, slope) = (net.gradient(batch, x) for net in (fast, plain))
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in fast._fast.modules())
    assert distance(score, expected) < 1e-5
    assert distance(gradient, slope) < 0.02  # rounding flips a few ReLUs and max-pool winners


def test_vgg16_with_a_linear_head_equals_timms():
    import timm

    model, x = pretrained("vgg16")
    theirs = timm.create_model("vgg16.tv_in1k", pretrained=True).eval()
    with torch.no_grad():
        assert distance(model(x), theirs(x)) < 1e-5


def test_distilbert_on_padded_embeddings_equals_the_pipeline():
    from transformers import pipeline

    theirs = pipeline(
        "text-classification", read_conf("model/distilbert")["checkpoint"], device="cpu"
    )
    texts = ["A dull, lifeless film with nothing to say.", "Wonderful!"]
    encoded = theirs.tokenizer(texts, padding=True, return_tensors="pt")
    ours = dcapm.explain(
        theirs.model, encoded.input_ids, "ig", attention_mask=encoded.attention_mask, steps=4
    )
    raw = theirs(texts, function_to_apply="none")
    assert ours.target.tolist() == [0, 1]
    assert ours.score_start.tolist() == pytest.approx([each["score"] for each in raw], rel=1e-4)
