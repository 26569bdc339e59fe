"""Layers in any layout give the map of the same values laid out as (N, C, h, w)."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import dcapm
from dcapm.methods.registry import load_method
from dcapm.network import geometry
from dcapm.network.hooks import watching

X = torch.randn(3, 3, 16, 24, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
ORDER = torch.randperm(24, generator=torch.Generator().manual_seed(0))
pytestmark = pytest.mark.filterwarnings("ignore:Setting .*hooks", "ignore:.*torch.jit")


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def tokens(maps):
    return maps.flatten(2).mT


def untokens(values):
    return values.mT.unflatten(2, (4, 6))


def extra(maps, count):
    return maps.new_ones(len(maps), count, 6)


# To a layout and back, from (N, 6, 4, 6): the width equals the number of channels.
LAYOUTS = {
    "channels last": (lambda m: m.permute(0, 2, 3, 1), lambda v: v.permute(0, 3, 1, 2)),
    "transposed": (lambda m: m.mT, lambda v: v.mT),
    "flipped": (lambda m: m.flip(2), lambda v: v.flip(2)),
    "shifted": (lambda m: m.roll((1, 2), (2, 3)), lambda v: v.roll((-1, -2), (2, 3))),
    "padded": (lambda m: functional.pad(m, (0, 2, 1, 0), value=3), lambda v: v[:, :, 1:, :6]),
    "tokens by column": (lambda m: tokens(m.mT), lambda v: v.mT.unflatten(2, (6, 4)).mT),
    "shuffled": (lambda m: tokens(m)[:, ORDER], lambda v: untokens(v[:, ORDER.argsort()])),
    "registers first": (
        lambda m: torch.cat([extra(m, 11), tokens(m)], 1),
        lambda v: untokens(v[:, 11:]),
    ),
    "pooled token last": (
        lambda m: torch.cat([tokens(m), tokens(m).mean(1, True)], 1),
        lambda v: untokens(v[:, :-1]),
    ),
    "sequence first": (
        lambda m: torch.cat([extra(m, 1), tokens(m)], 1).transpose(0, 1),
        lambda v: untokens(v[1:].transpose(0, 1)),
    ),
    "windows in the batch": (
        lambda m: m.reshape(-1, 6, 2, 2, 2, 3).permute(0, 2, 4, 3, 5, 1).reshape(-1, 6, 6),
        lambda v: v.reshape(-1, 2, 2, 2, 3, 6).permute(0, 5, 1, 3, 2, 4).reshape(-1, 6, 4, 6),
    ),
    "heads in the batch": (
        lambda m: m.reshape(-1, 3, 24).mT,
        lambda v: v.mT.reshape(-1, 6, 4, 6),
    ),
}


class Laid(nn.Module):
    """The same function in every layout, which `layer` shows."""

    def __init__(self, there=lambda m: m, back=lambda v: v):
        super().__init__()
        torch.manual_seed(1)
        self.stem, self.layer, self.head = nn.Conv2d(3, 6, 4, 4), nn.Tanh(), nn.Linear(144, 2)
        self.there, self.back = there, back
        self.double()

    def forward(self, x):
        return self.head(self.back(self.layer(self.there(self.stem(x)))).flatten(1).sin())


def cam(features, gradient, size):
    heat = (gradient.mean((2, 3), True) * features).sum(1, True).relu().detach()
    peak = heat.amax((2, 3), True)
    return functional.interpolate(heat / peak.where(peak > 0, 1), size, mode="bilinear")


def by_hand(model, layer, read, x=X, before=False):
    kept = []
    hooks = {"before": lambda _, args: kept.append(args[0])}
    with watching([layer], **hooks if before else {"after": lambda _, __, out: kept.append(out)}):
        output = model(x)
    values = kept[-1][0] if isinstance(kept[-1], tuple) else kept[-1]
    (gradient,) = torch.autograd.grad(output[:, 1].sum(), values)
    expected = cam(read(values), read(gradient), x.shape[2:])
    assert expected.std() > 0.01
    return expected


def gradcam(model, x=X, **options):
    return dcapm.explain(model, x, "gradcam", 1, **options).attribution


@pytest.mark.parametrize("layout", ["channels last", "flipped", "shuffled", "windows in the batch"])
def test_dcapm_plus_is_the_same_in_any_layout_and_any_batch(layout):
    plain, laid = (
        dcapm.explain(model, X, "dcapm_plus", 1, batch_size=size).attribution
        for model, size in ((Laid(), "auto"), (Laid(*LAYOUTS[layout]), 3))
    )
    assert_close(laid, plain)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_gradcam_is_the_same_in_any_layout_and_any_batch(layout):
    plain, model = Laid(), Laid(*LAYOUTS[layout])
    expected = by_hand(plain, plain.layer, lambda v: v)
    assert_close(gradcam(model), expected)
    assert_close(gradcam(model, layer="layer"), expected)
    assert_close(gradcam(model, batch_size=2), expected)
    assert_close(gradcam(model, X[2:]), expected[2:])


@pytest.mark.parametrize("layout", ["channels last", "sequence first", "windows in the batch"])
@pytest.mark.parametrize(
    ("attributor", "arguments"),
    [
        ("LayerGradCam", {}),
        ("LayerActivation", {"attribute_to_layer_input": True}),
        ("LayerIntegratedGradients", {"n_steps": 3}),
        ("LayerConductance", {"n_steps": 3}),
    ],
)
def test_captums_layer_maps_are_the_same_in_any_layout(layout, attributor, arguments):
    options = {"attributor": attributor, "layer": "layer", "arguments": arguments}
    expected, found = (
        dcapm.explain(model, X, "captum", 1, **options).attribution
        for model in (Laid(), Laid(*LAYOUTS[layout]))
    )
    assert expected.std() > 0
    assert_close(found, expected)


@pytest.mark.parametrize("layout", ["channels last", "sequence first", "windows in the batch"])
@pytest.mark.parametrize(("method", "options"), [("fullgrad", {}), ("dga", {"steps": 2})])
def test_a_linear_layers_bias_counts_like_a_convolutions(layout, method, options):
    plain, model = Laid(), Laid(*LAYOUTS[layout])
    plain.layer, model.layer = nn.Conv2d(6, 6, 1).double(), nn.Linear(6, 6).double()
    model.layer.load_state_dict({n: w.squeeze() for n, w in plain.layer.state_dict().items()})
    expected, found = (dcapm.explain(m, X, method, 1, **options) for m in (plain, model))
    assert_close(found.attribution, expected.attribution)


def test_fullgrad_reads_a_layer_norm_over_the_whole_map_as_it_lies():
    model = Laid()
    model.layer = nn.LayerNorm((6, 4, 6)).double()
    model.layer.bias.data[0, 0, 5], model.stem.bias = 1, None
    with_bias = dcapm.explain(model, X[:1], "fullgrad", 1).attribution[0, 0]
    assert with_bias[0, -1] > 0.99 and with_bias[-1, 0] < with_bias[0, -1]
    leaf = X[:1].clone().requires_grad_()
    term = (leaf * torch.autograd.grad(model(leaf)[0, 1], leaf)[0]).abs()[0]
    rest = with_bias - ((term - term.min()) / (term.max() - term.min() + 1e-6)).sum(0)
    assert_close(rest[6:], 0 * rest[6:])


class Attending(nn.Module):
    """Tokens attend to all, with no skip connection, and a class token is read at the end."""

    def __init__(self):
        super().__init__()
        self.embed, self.cls = nn.Linear(48, 6), nn.Parameter(torch.randn(1, 1, 6))
        self.table, self.answer, self.last = nn.Softmax(-1), nn.Tanh(), nn.Tanh()
        self.double()

    def forward(self, x):
        values = self.embed(functional.unfold(x, 4, stride=4).mT)
        values = torch.cat([self.cls.expand(len(x), -1, -1), values], 1)
        values = self.answer(self.table(values @ values.mT) @ values)
        return self.last(functional.scaled_dot_product_attention(values, values, values))[:, 0]


def test_attention_answers_lie_at_their_queries_and_unread_tokens_are_passed_over():
    model = Attending()
    expected = by_hand(model, model.answer, lambda v: untokens(v[:, 1:]))
    assert_close(gradcam(model), expected)
    assert not gradcam(model, layer="last").any()


def test_what_lies_on_no_grid_is_refused():
    def by_value(maps):
        return tokens(maps).gather(1, tokens(maps)[..., :1].argsort(1).expand(-1, -1, 6))

    ranked = Laid(by_value, untokens)
    for model, layer in ((Attending(), "table"), (ranked, "layer"), (Laid(), "head")):
        with pytest.raises(dcapm.DcapmError, match=f"{layer}.*one grid.*Name a layer before"):
            gradcam(model, layer=layer)
    assert_close(gradcam(ranked), by_hand(ranked, ranked.stem, lambda v: v))


@pytest.mark.parametrize("method", ["gradcam", "fullgrad"])
def test_maps_of_a_warped_picture_are_not_passed_over(method):
    def warp(maps):
        turn = maps.mean((2, 3)).view(-1, 2, 3)
        where = functional.affine_grid(turn, maps.shape, align_corners=False)
        return functional.grid_sample(maps, where, align_corners=False)

    model = Laid(warp)
    model.layer = nn.Conv2d(6, 6, 1).double()
    with pytest.raises(dcapm.DcapmError, match="after its call of grid_sampler"):
        dcapm.explain(model, X, method)


def test_a_branch_that_mixes_all_tokens_lies_where_it_rejoins_them():
    model = Laid()
    model.mixing = nn.Linear(24, 24).double()
    model.there = lambda maps: maps + model.mixing(maps.flatten(2)).view_as(maps)
    expected = by_hand(model, model.mixing, lambda v: v.unflatten(2, (4, 6)))
    assert_close(gradcam(model, layer="mixing"), expected)


@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
def test_places_survive_padding_and_upsampling(mode):
    model = Laid(*LAYOUTS["channels last"])
    model.stem = nn.Sequential(
        nn.Conv2d(3, 6, 3, 2, 1, padding_mode=mode),
        nn.Conv2d(6, 6, 3, 1, 1, padding_mode=mode, groups=3),
        nn.AvgPool2d(4),
        nn.Upsample(scale_factor=2),
    ).double()
    assert_close(gradcam(model), by_hand(model, model.layer, model.back))


def test_a_model_that_crops_has_its_map_on_the_crop():
    model, larger = Laid(), functional.pad(X, (24, 0, 0, 16))
    expected = functional.pad(gradcam(model), (24, 0, 0, 16))
    model.register_forward_pre_hook(lambda _, args: args[0][:, :, :16, 24:])
    assert_close(gradcam(model, larger), expected)


def test_geometry_is_measured_once_and_only_where_needed_and_leaves_no_trace(monkeypatch):
    calls, measured = [], geometry._measured
    monkeypatch.setattr(geometry, "_measured", lambda *args: calls.append(1) or measured(*args))
    plain, model = Laid(), Laid(*LAYOUTS["sequence first"])
    state = torch.get_rng_state()
    for method in ("gradcam", "fullgrad"):
        dcapm.explain(plain, X, method)
    assert not calls
    gradcam(model, batch_size=1)
    assert len(calls) == 1 and torch.equal(torch.get_rng_state(), state)
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())


@pytest.mark.parametrize("method", ["gradcam", "fullgrad"])
def test_checkpointed_activations_give_the_same_map(method):
    model = Laid(*LAYOUTS["channels last"])
    model.layer = nn.Sequential(nn.Linear(6, 6), nn.Tanh()).double()
    expected, forward = dcapm.explain(model, X, method).attribution, model.forward
    model.forward = lambda x: checkpoint(forward, x, use_reentrant=False)
    assert_close(dcapm.explain(model, X, method).attribution, expected)


@pytest.mark.parametrize("wrapper", ["scripted", "exported"])
def test_a_wrapper_that_hides_the_layers_is_named(wrapper):
    model = nn.Sequential(nn.Conv2d(3, 2, 4, 4), nn.Flatten(), nn.Linear(48, 2)).double().eval()
    if wrapper == "scripted":
        hidden = torch.jit.script(model)
    else:
        hidden = torch.export.export(model, (X[:1],)).module()
        hidden.eval = lambda: hidden  # which it forbids
    captum = {"attributor": "LayerGradCam", "layer": "0"}
    for method, options in (("gradcam", {}), ("fullgrad", {}), ("captum", captum)):
        with pytest.raises(dcapm.DcapmError, match=r"hides them\. Pass the original"):
            dcapm.explain(hidden, X[:1], method, **options)


@pytest.mark.parametrize("method", ["gradcam", "dga"])
def test_only_the_measured_checkpoints_keep_their_rows(method):
    same, other = (
        load_method(method, "picture", {}, checkpoint=name).revision
        for name in ("timm/resnet18.tv_in1k", "timm/swin_tiny_patch4_window7_224.ms_in1k")
    )
    assert same == 1 < other


OBLONG, SQUARE = (128, 192), (224, 224)
SIZED = {"img_size": OBLONG}
THIN = {**SIZED, "depth": 2}
ANY_SIZE = """
resnet10t resnetv2_18 seresnet18 ecaresnet26t resnest14d skresnet18 res2net50_48w_2s densenet121
dla34 regnety_002 efficientnet_b0 tf_efficientnet_lite0 mixnet_s mobilenetv3_small_050
mobilenetv4_conv_small ghostnet_050 repvgg_a0 nf_regnet_b0 hrnet_w18_small convnext_atto
convnextv2_atto inception_next_atto focalnet_tiny_srf poolformer_s12 caformer_s18 mambaout_femto
edgenext_xx_small fastvit_t8 repvit_m0_9 efficientvit_b0 pvt_v2_b0 twins_pcpvt_small twins_svt_small
davit_tiny mobilevit_xxs mobilevitv2_050 xcit_nano_12_p16_224 tiny_vit_5m_224 nextvit_small
"""
ONE_SIZE = """
convit_tiny nest_tiny levit_128s efficientformer_l1 visformer_tiny gcvit_xxtiny volo_d1_224
tnt_s_patch16_224
"""
TIMM = {
    **{name: (OBLONG, {}) for name in ANY_SIZE.split()},
    "vit_tiny_patch16_224": (OBLONG, THIN),
    "vit_small_patch14_reg4_dinov2": ((112, 168), {"img_size": (112, 168), "depth": 2}),
    "vit_base_patch16_siglip_224": (OBLONG, THIN),
    "deit_tiny_distilled_patch16_224": (OBLONG, THIN),
    "beit_base_patch16_224": (OBLONG, THIN),
    "eva02_tiny_patch14_224": ((112, 168), {"img_size": (112, 168), "depth": 2}),
    "pit_ti_distilled_224": (OBLONG, SIZED),
    "coat_lite_tiny": (OBLONG, SIZED),
    "swin_tiny_patch4_window7_224": (OBLONG, {**SIZED, "depths": (2, 2, 2, 2), "embed_dim": 24}),
    "swinv2_tiny_window8_256": (OBLONG, {**SIZED, "depths": (2, 2, 2, 2), "embed_dim": 24}),
    "maxvit_pico_rw_256": (OBLONG, SIZED),
    "coatnet_nano_rw_224": (OBLONG, SIZED),
    "mvitv2_tiny": (OBLONG, SIZED),
    "mixer_s16_224": (OBLONG, SIZED),
    "resmlp_12_224": (OBLONG, SIZED),
    "gmlp_ti16_224": (OBLONG, SIZED),
    "sequencer2d_s": ((112, 168), {}),
    "cait_xxs24_224": (SQUARE, {"depth": 2}),
    **{name: (SQUARE, {}) for name in ONE_SIZE.split()},
    "crossvit_tiny_240": ((240, 240), {}),
    "hiera_tiny_224": (SQUARE, {}),
    "eca_halonext26ts": ((256, 256), {}),
}
VIT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
VIT |= {"intermediate_size": 40, "image_size": OBLONG, "patch_size": 16}
SWIN = {"embed_dim": 20, "depths": [2, 2], "num_heads": [2, 2], "image_size": OBLONG}
HUGGING_FACE = {
    **dict.fromkeys(["vit", "beit", "data2vec-vision", "ijepa"], VIT),
    "deit": VIT | {"architectures": ["DeiTForImageClassificationWithTeacher"]},
    **dict.fromkeys(["dinov2", "dinov2_with_registers"], VIT | {"image_size": 128}),
    **dict.fromkeys(["swin", "swinv2"], SWIN),
    **{name: {"depths": [1] * 4} for name in ["resnet", "convnext", "convnextv2", "poolformer"]},
    **{name: {} for name in ["mobilevit", "mobilenet_v2", "segformer", "pvt_v2"]},
    "cvt": {"depth": [1, 2, 3]},
    "focalnet": {"depths": [1] * 4},
}


def readings(values, size):
    """By convention and shape alone: maps, channels last, or rows of patches after extra tokens."""
    height, width = size
    grids = {(height // stride, width // stride) for stride in (7, 8, 14, 16, 32)}
    grids |= {(4, 4), (14, 14), (20, 20)} if height == width else {(4, 6), (15, 23)}
    if values.ndim == 4 and values.shape[1] == 1:  # a single window
        yield from (lambda v, f=f: f(v[:, 0]) for f in readings(values[:, 0], size))
    for grid in grids:
        if values.shape[2:] == grid:
            yield lambda v: v
        if values.ndim == 4 and values.shape[1:3] == grid:
            yield lambda v: v.permute(0, 3, 1, 2)
        if values.ndim == 3 and 0 <= (skip := values.shape[1] - grid[0] * grid[1]) <= 5:
            yield lambda v, skip=skip, grid=grid: v[:, skip:].mT.unflatten(2, grid)


def assert_on_the_true_grid(model, size):
    """The default map is the Grad-CAM of one of the layers, with its layout known beforehand."""
    for name, weight in model.eval().named_parameters():
        if not weight.any() and "bias" not in name:  # branches that start switched off
            weight.data.normal_(0, 0.3)
    x, kept = torch.randn(2, 3, *size), []
    norms = [m for m in model.modules() if isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d)]
    for norm in norms:  # or untrained activations die out
        norm.train().momentum = 1.0
    with torch.no_grad():
        model(torch.randn(4, 3, *size))
    result = dcapm.explain(model.eval(), x, "gradcam")

    def keep(module, args, output):
        kept.extend(v for v in (*args, output) if torch.is_tensor(v) and v.requires_grad)

    with watching(model.modules(), after=keep):
        output = model(x)
    score = getattr(output, "logits", output).gather(1, result.target[:, None])[:, 0]
    assert_close(result.score_start, score, rtol=1e-4, atol=1e-5)
    assert result.attribution.std((2, 3)).max() > 0.01
    gradients = torch.autograd.grad(score.sum(), kept, allow_unused=True)
    assert any(
        torch.allclose(cam(read(values), read(gradient), size), result.attribution, atol=2e-3)
        for values, gradient in zip(kept[::-1], gradients[::-1], strict=True)
        if gradient is not None and len(values) == 2
        for read in readings(values, size)
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", TIMM)
def test_timm_families(name):
    import timm

    size, options = TIMM[name]
    assert_on_the_true_grid(timm.create_model(name, num_classes=10, **options), size)


@pytest.mark.slow
@pytest.mark.parametrize("name", HUGGING_FACE)
def test_hugging_face_architectures(name):
    from transformers import AutoConfig, AutoModelForImageClassification

    config = AutoConfig.for_model(name, num_labels=10, **HUGGING_FACE[name])
    assert_on_the_true_grid(AutoModelForImageClassification.from_config(config), OBLONG)
