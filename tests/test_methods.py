"""Each baseline against an identity or a naive loop."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import dcapm
from dcapm.hashing import generator
from dcapm.methods._kmeans import kmeans
from dcapm.network.hooks import watching
from tests.networks import Awkward, Function, Linear, mlp

SHAPE = (3, 6, 5)
RANDOM = torch.Generator().manual_seed(1)
W = torch.randn(2, *SHAPE, generator=RANDOM).double()
X, R = (torch.rand(count, *SHAPE, generator=RANDOM).double() for count in (2, 4))


def linear(method, reference=None, inputs=X, **options):
    return dcapm.explain(Linear(W, bias=0.3), inputs, method, 0, reference, **options).attribution


def test_closed_forms_on_a_linear_model():
    w = W[0].expand_as(X)
    assert_close(linear("saliency"), w.abs())
    assert_close(linear("input_x_gradient"), w * X)
    assert_close(linear("ig", R[0]), w * (X - R[0]))
    assert_close(linear("guided_ig", R[0], steps=10), w * (X - R[0]))
    assert_close(linear("smoothgrad"), w**2)
    assert_close(linear("smoothgrad", squared=False), w)
    assert_close(linear("eg", R, references=8), w * (X - R.mean(0)))
    assert_close(linear("rfa", R[:1]), 0.5 * (w * (X - R[0])).clamp(min=0))


def test_lpi_weights_each_reference_by_its_cluster():
    pool = R[[0, 0, 0, 1]]
    assert_close(2 * linear("lpi", pool), W[0] * (X - 0.75 * R[0] - 0.25 * R[1]))


def test_lpi_draws_on_the_region_nearest_to_the_input():
    pool = torch.cat([R[:2], R[:2] + 100 * W[0].sign()])
    assert_close(2 * linear("lpi", pool, regions=2), W[0] * (X - R[:2].mean(0)))


def test_kmeans_finds_separate_clusters():
    truth = torch.arange(60) % 3
    points = 10 * torch.eye(3).double()[truth] + torch.randn(60, 3).double()
    centres, cluster = kmeans(points, 3, generator(0))
    assert_close(centres[cluster], torch.stack([points[truth == c].mean(0) for c in truth]))


@pytest.mark.parametrize(("method", "options"), [("ig", {}), ("eg", {"references": 8000})])
def test_path_integrals_sum_to_the_change_in_score(method, options):
    model, x = mlp(), 2 * torch.randn(2, 5).double()
    reference = torch.randn(4 if method == "eg" else 1, 5).double()
    result = dcapm.explain(model, x, method, reference=reference, **options)
    assert_close(result.score_end, model(reference).mean(0)[result.target])
    change = result.score_start - result.score_end
    assert_close(result.attribution.sum(1), change, rtol=0, atol=0.02 if method == "eg" else 1e-9)


def test_guided_ig_with_no_slack_is_a_left_riemann_sum():
    result = dcapm.explain(
        Function(lambda x: (x**2).flatten(1).sum(1)), X, "guided_ig", steps=4, max_dist=0
    )
    assert_close(result.attribution, X * 2 * X * (0 + 0.25 + 0.5 + 0.75) / 4)


def test_smoothgrad_noise_is_a_share_of_the_range():
    x = torch.tensor([[0.0, 4.0]]).double()
    found = dcapm.explain(Function(lambda x: (x**2).sum(1) / 2), x, "smoothgrad", draws=3000)
    assert found.attribution[0, 0] == pytest.approx((0.15 * 4) ** 2, rel=0.1)


def test_rfa_noise_references_are_pictures_in_the_unit_range():
    white = torch.full((1, *SHAPE), 1.0).double()
    found = linear("rfa", None, white, source="noise", references=400, normalisation=([0.5], [0.5]))
    # x - r averages 1 here, and the grid of t halves it.
    assert_close(found[0], 0.5 * W[0].clamp(min=0), rtol=0.15, atol=0)


def test_agi_takes_one_signed_step_on_a_linear_model():
    model, picture = Linear(W / 10), 0.2 + 0.6 * X[:1]
    p = model(picture).softmax(1)[0].detach()
    found = dcapm.explain(model, picture, "agi", steps=1).attribution
    assert_close(found[0], 0.05 * p[0] * p[1] * (W[0] - W[1]).abs() / 10)


def test_agi_equals_a_loop_over_false_classes_on_the_unnormalised_picture():
    model, picture = Awkward().double().eval(), torch.rand(1, 3, 8, 8).double()
    mean, std = torch.tensor([[0.4, 0.5, 0.6], [0.2, 0.25, 0.3]]).double().view(2, 3, 1, 1)
    target, total, steps = model((picture - mean) / std).argmax(), 0 * picture, 0
    for false in set(range(4)) - {int(target)}:
        z = picture.clone()
        for _ in range(15):
            p = model((z.requires_grad_() - mean) / std).softmax(1)[0]
            if p.argmax() == false:
                break
            towards, away = (
                torch.autograd.grad(p[c], z, retain_graph=True)[0] for c in (false, target)
            )
            z = (picture + 0.2 * towards.sign()).clamp(0, 1)
            total, steps = total - away * (z - picture), steps + 1
    found = dcapm.explain(model, (picture - mean) / std, "agi", eps=0.2, normalisation=(mean, std))
    assert 0 < found.steps == steps < 45
    assert_close(found.attribution, total)


def bias_terms(model, x):
    """FullGrad's terms for `Awkward`, by a forward pass written out with nothing in place."""
    x, norm = x.clone().requires_grad_(), model.norm
    stem = model.stem(x)
    normed = norm(stem)
    block = model.block(normed.relu())
    logits = model.head(model.pool((block + normed.relu()).relu()).flatten(1))
    gradients = torch.autograd.grad(logits.amax(1).sum(), [x, stem, normed, block])
    implicit = norm.bias - norm.weight * norm.running_mean / (norm.running_var + norm.eps).sqrt()
    factors = [x, *(b[:, None, None] for b in (model.stem.bias, implicit, model.block.bias))]
    terms = [(g * factor).detach() for g, factor in zip(gradients, factors, strict=True)]
    return terms, model.head.bias[logits.argmax(1)].detach()


def test_fullgrad_equals_its_formula():
    model = Awkward().double().eval()
    expected = 0
    for term in bias_terms(model, X)[0]:
        shifted = term.abs() - term.abs().amin((1, 2, 3), keepdim=True)
        expected += (shifted / (shifted.amax((1, 2, 3), keepdim=True) + 1e-6)).sum(1, keepdim=True)
    result = dcapm.explain(model, X, "fullgrad")
    assert_close(result.attribution, expected)
    assert result.note == ["", ""]


def test_fullgrad_says_when_it_is_approximate():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.GELU(), nn.Flatten(), nn.Linear(48, 2)).double()
    assert dcapm.explain(model, X, "fullgrad").note[0].startswith("approximate")


def test_dga_equals_its_recalled_recipe_and_says_that_it_is_unverified():
    model, x = Awkward().double().eval(), X[:1]
    model.head.bias.data[0] += 50  # the class stays 0 on every masked picture
    z, total = x, 0
    for n in range(3):
        terms, flat = bias_terms(model, z)
        local = sum(term.sum(1, keepdim=True) for term in terms) + flat / 30
        assert_close(local.sum(), model(z).max())
        weak = local.abs() > local.abs().quantile(n / 3, interpolation="lower")
        extreme = local < local.quantile(0.9, interpolation="lower")
        z = (n / 3 * weak.double() + (1 - n / 3) * extreme.double()) * x
        total += local.clamp(min=0) / 3
    result = dcapm.explain(model, x, "dga", steps=3)
    assert_close(result.attribution, total)
    assert result.note == ["reimplemented, unverified"]


def test_gradcam_is_the_class_activation_map_under_average_pooling():
    body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(inplace=True))
    model = nn.Sequential(body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)).double()
    model[3].weight.data.abs_()
    heat = torch.einsum("c,nchw->nhw", model[3].weight[1], body(X))[:, None].relu()
    expected = functional.interpolate(heat / heat.amax((2, 3), True), (6, 5), mode="bilinear")
    assert_close(dcapm.explain(model, X, "gradcam", 1).attribution, expected)
    assert_close(dcapm.explain(model, X, "gradcam", 1, layer="0").attribution, expected)


def test_gradcam_reads_the_patch_tokens_that_enter_a_transformers_last_block():
    from timm.models import VisionTransformer

    model = VisionTransformer(16, 4, num_classes=3, embed_dim=8, depth=2, num_heads=2).double()
    x, seen = torch.randn(1, 3, 16, 16).double(), []
    with watching([model.blocks[-1]], before=lambda _, args: seen.append(args[0])):
        (gradient,) = torch.autograd.grad(model(x)[0, 1], seen[0])
    heat = (seen[0][0, 1:] @ gradient[0, 1:].mean(0)).relu().view(1, 1, 4, 4)
    expected = functional.interpolate(heat / heat.max(), 16, mode="bilinear")
    assert_close(dcapm.explain(model, x, "gradcam", 1).attribution, expected)
    with pytest.raises(dcapm.DcapmError, match="needs a convolutional network"):
        dcapm.explain(model, x, "fullgrad")


def test_the_controls():
    centre = linear("centre")
    assert_close(centre, centre.flip(2, 3))
    assert centre[0, 0, 2, 2] == pytest.approx(torch.e ** -(0.25 / (2 * 1.25**2)))
    assert not torch.equal(*linear("random"))


@pytest.mark.parametrize(
    ("method", "options"),
    [("ig", {"steps": 60}), ("eg", {"references": 60}), ("smoothgrad", {"draws": 60})],
)
def test_no_pass_is_larger_than_the_batch_size(method, options):
    model, sizes = Linear(W), []
    with watching([model], before=lambda _, args: sizes.append(len(args[0]))):
        dcapm.explain(model, X, method, 0, R if method == "eg" else None, batch_size=7, **options)
    assert max(sizes) == 7
