"""Each kind of output, target and input, against closed forms and the model's own numbers."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import dcapm
from dcapm.features import blur
from dcapm.metrics.road import impute
from tests.conftest import save_photo
from tests.networks import Awkward, Linear, convolutional, tiny_bert

W = torch.tensor([[3, -2, 1, 0, 0.5, -4], [1, 1, -3, 0, 2, 0.2], [0, 5, 1, 0, -1, 1]]).double()
X = torch.tensor([[1, 2, -1, 3, 0.5, 1], [2, -1, 1, 1, 3, -0.5], [-1, 1, 2, 2, 1, 3]]).double()
SCALE = torch.tensor([2, -1, 0.5]).double()


class Scaled(Linear):
    def forward(self, x, scale, shift=0.0):
        return super().forward(x) * scale[:, None] + shift


class Flat(Linear):
    def forward(self, x):
        return super().forward(x)[:, 0]


class Field(Linear):
    def forward(self, x):
        return {"field": super().forward(x)[:, :, None].expand(-1, -1, 4), "other": x}


# A model, the arguments that say what to explain, and that number's weights.
LINEAR = {
    "regression": (Flat(W), {}, W[0]),
    "binary": (Linear(W[:1]), {"output": "sigmoid"}, W[0]),
    "multi-label": (Linear(W), {"output": "sigmoid", "target": 1}, W[1]),
    "against": (Linear(W), {"output": "softmax", "target": 0, "against": 2}, W[0] - W[2]),
    "against each": (Linear(W), {"target": 0, "against": [1, 2, 1]}, W[0] - W[[1, 2, 1]]),
    "function": (
        Field(W),
        {"target": lambda out: out["field"][:, 1:].sum((1, 2))},
        4 * W[1:].sum(0),
    ),
    "further input": (
        Scaled(W),
        {
            "output": "value",
            "target": 2,
            "model_kwargs": {"scale": pd.Series(SCALE.numpy(), [7, 8, 9]), "shift": 7.0},
        },
        SCALE[:, None] * W[2],
    ),
}


@pytest.mark.parametrize("case", LINEAR)
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("ig", {}),
        ("guided_ig", {}),
        ("input_x_gradient", {}),
        ("dcapm_plus", {}),
        ("eg", {"reference": torch.zeros(4, 6).double()}),
        ("captum", {"attributor": "FeatureAblation"}),
    ],
)
def test_a_linear_model_has_its_terms_as_the_map(case, method, options):
    model, arguments, weights = LINEAR[case]
    result = dcapm.explain(model, X, method, batch_size=2, **arguments, **options)
    assert_close(result.attribution, weights * X, atol=1e-6, rtol=1e-6)
    if method != "captum" and not result.score_end.isnan().any():
        assert_close(result.score_start - result.score_end, (weights * X).sum(1))


@pytest.mark.parametrize("case", LINEAR)
def test_the_exact_map_beats_a_random_one(case):
    model, arguments, weights = LINEAR[case]
    inputs, exact = X / 8, weights * X / 8
    metrics = ["diffid", "deletion", "insertion"]
    ours, noise = (
        dcapm.evaluate(model, inputs, maps, metrics, **arguments)
        for maps in (exact, torch.randn(3, 6))
    )
    assert (ours["diffid"] > 0).all() and ours["diffid"].mean() > noise["diffid"].mean()
    assert (ours["deletion"] <= noise["deletion"] + 1e-12).all()
    assert (ours["insertion"] >= noise["insertion"] - 1e-12).all()
    assert (ours["insertion"] > ours["deletion"]).all()
    assert all("no competing classes" in why for why in ours["missing"])


def test_a_result_remembers_what_it_explains():
    for model, arguments, _ in LINEAR.values():
        result = dcapm.explain(model, X, "ig", **arguments)
        scores = dcapm.evaluate(model, X, result, ["completeness", "randomisation"])
        assert scores["completeness"].max() < 1e-9 and scores["randomisation"].notna().all()


def test_dcapm_walks_a_sigmoids_logit_to_zero_from_either_side():
    up, down = (
        dcapm.explain(Linear(sign * W[:1]), X[1:2], output="sigmoid", weighting="path")
        for sign in (1, -1)
    )
    paper = dcapm.explain(Linear(W), X[1:2], target=0, weighting="path")
    assert_close(up.attribution, paper.attribution)
    assert_close(down.attribution, -up.attribution)
    assert down.score_start == -12.5 and down.score_end > -12.5 and down.status == ["ok"]


@pytest.mark.parametrize(("unit", "offset"), [(1e-6, 0), (1e5, -1e9), (-3, 2)])
def test_dcapm_on_a_value_ignores_its_unit_and_offset(unit, offset):
    plain, other = (dcapm.explain(Flat(W * u, o), X) for u, o in ((1, 0), (unit, offset)))
    assert plain.status == ["ok"] * 3 and torch.equal(plain.steps, other.steps)
    assert_close(other.attribution / unit, plain.attribution)
    assert_close(other.score_start, X @ W[0] * unit + offset)
    assert (plain.attribution * (X @ W[0])[:, None] >= 0).all()


def test_the_default_target_is_the_likeliest_other_class():
    assert (X @ W.T).argmax(1).tolist() == [2, 0, 2]
    assert dcapm.explain(Linear(W), X, "saliency", against=2).target.tolist() == [1, 0, 1]


def test_classes_go_by_the_models_names():
    import timm

    model, ids = tiny_bert(), torch.randint(5, 30, (2, 6))
    result = dcapm.explain(model, ids, "saliency", ["positive", 0], against=["NEGATIVE", "pos"])
    logits = model.eval()(ids).logits.detach()
    assert_close(result.score_start, (logits[:, 1] - logits[:, 0]) * torch.tensor([1, -1]))
    pictures = torch.rand(1, 3, 32, 32)
    assert (
        dcapm.explain(timm.create_model("test_resnet"), pictures, "saliency", "pug").target == 254
    )


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (Linear(W), {"target": "cat"}, "does not name its classes"),
        (Linear(W), {"target": 1, "against": 1}, "the same class"),
        (Linear(W), {"against": 3}, "against holds 3"),
        (Linear(W), {"target": lambda out: out[0, 1]}, "one number per input"),
        (Linear(W), {"target": lambda out: out[:, 1] - out[:, 1].mean()}, "other inputs"),
        (Linear(W), {"target": lambda out: out[:, 1] * SCALE[: len(out)]}, "other inputs"),
        (Linear(W), {"target": lambda out: out[:, 1], "against": 0}, "against= is for classes"),
        (Scaled(W), {"model_kwargs": {"scale": SCALE, "shift": SCALE}}, "first axis of length 1"),
        (Linear(W[:1]), {"output": "softmax"}, "always 1"),
        (Linear(W), {"mask_size": 4}, "mask_size does not apply to a table"),
        (Linear(W), {"share_tokens": True}, "does not apply to a table"),
        (Linear(W), {"normalisation": ([0], [1])}, "does not apply to a table"),
        (Linear(W), {"kind": "volume"}, "A volume has 5 dimensions"),
        (
            Scaled(W),
            {"method": "lpi", "reference": X, "model_kwargs": {"scale": SCALE}},
            "no scale",
        ),
    ],
)
def test_what_cannot_be_meant_is_refused(model, arguments, message):
    with pytest.raises(dcapm.DcapmError, match=message):
        dcapm.explain(model, X, **arguments)


class Dimmed(Awkward):
    def forward(self, x, light):
        return super().forward(x * light[:, None, None, None])


@pytest.mark.parametrize("method", ["dcapm", "gradcam", "fullgrad", "agi", "dga", "smoothgrad"])
def test_a_further_input_follows_its_picture(method):
    model, inputs = Dimmed().double(), torch.rand(3, 3, 12, 10).double()
    few = {"dcapm": {"max_steps": 6}, "agi": {"steps": 2}, "dga": {"steps": 2}}.get(method, {})

    def maps(rows):
        light = {"light": SCALE.abs()[rows]}
        return dcapm.explain(model, inputs[rows], method, model_kwargs=light, batch_size=2, **few)

    together = maps([0, 1, 2])
    assert_close(together.attribution, torch.cat([maps([row]).attribution for row in range(3)]))
    assert_close(together.score_start, model.eval()(inputs, SCALE.abs()).detach().amax(1))


def test_arrays_and_half_precision_give_the_tensors_map():
    expected = dcapm.explain(Linear(W), X, "ig").attribution
    backwards = np.array(X.numpy()[::-1], ">f8")[::-1]
    assert_close(
        dcapm.explain(Linear(W), backwards, "ig", reference=np.zeros(6)).attribution, expected
    )
    for half in (X.half(), X.bfloat16(), X.numpy().astype("float16")):
        assert_close(dcapm.explain(Linear(W), half, "ig").attribution, expected.float())


def language_model(**changes):
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "vocab_size": 20, "initializer_range": 0.4}
    return hf.GPT2LMHeadModel(
        hf.GPT2Config(**sizes | changes, bos_token_id=0, eos_token_id=0)
    ).eval()


@pytest.mark.parametrize("left", [False, True])
def test_a_language_model_is_read_after_each_texts_last_token(left):
    model, texts = language_model().double(), [[3, 9, 4, 7, 5], [8, 2]]
    ids = torch.tensor([texts[0], [0] * 3 * left + texts[1] + [0] * 3 * (not left)])
    own = torch.stack([model(torch.tensor([text])).logits[0, -1].detach() for text in texts])
    result = dcapm.explain(model, {"input_ids": ids, "attention_mask": (ids > 0).long()}, "ig")
    assert torch.equal(result.target, own.argmax(1)) and result.status == ["ok", "ok"]
    assert_close(result.score_start, own.amax(1))
    assert torch.equal(result.attribution.any(2), ids > 0)
    place = dcapm.explain(model, ids[:1], "saliency", lambda out: out.logits[:, 2, 6])
    assert place.attribution[0].any(1).tolist() == [True] * 3 + [False] * 2


def third_less_first(outputs):
    return outputs[:, 2] - outputs[:, 0]


def test_the_runner_sets_a_class_against_another_or_takes_a_function(run, small, results, tmp_path):
    words = [*small, "method=input_x_gradient", "metric=diffid", "samples=3"]
    for more in (["target=2"], ["target=0"], ["target=2", "against=0"]):
        run(*words, *more)
    run(*words, "target_function=tests.test_any_output:third_less_first")
    rows = results()
    assert rows["run"].nunique() == 4 and rows["attribution"].nunique() == 12
    rows["aim"] = rows["target_name"] + rows["missing"].str.contains("competing").map(
        {True: "-", False: ""}
    )
    scores = rows.pivot(index="sample_id", columns="aim", values="score_start")
    for aim in ("2-", "third_less_first-"):
        assert list(scores[aim]) == pytest.approx(list(scores["2"] - scores["0"]), abs=1e-5)
    assert not rows["outdated"].any() and "no class" not in "".join(rows["note"])
    run("table")
    assert pd.read_csv(tmp_path / "out/tables/sweep.csv")["block"].nunique() == 3
    assert "needs a target" in run(*words, "against=0", code=1)


def test_the_runner_explains_a_language_models_next_token(run, results, bert_folder, tmp_path):
    tokenizer, model = hf.AutoTokenizer.from_pretrained(bert_folder), language_model(vocab_size=15)
    for each in (tokenizer, model):
        each.save_pretrained(tmp_path / "model")
    (tmp_path / "t.csv").write_text("text\na good film\nbad\n")
    words = ["dataset=csv", f"dataset.path={tmp_path}/t.csv", f"model.checkpoint={tmp_path}/model"]
    run(*words, "method=ig", "model.max_tokens=8", "metric=diffid", "target=film")
    own = [
        model(tokenizer(t, return_tensors="pt").input_ids).logits[0, -1, 14].item()
        for t in ("a good film", "bad")
    ]
    assert list(results()["score_start"]) == pytest.approx(own, abs=1e-5)
    assert set(results()["target_name"]) == {"'film'"}


@pytest.mark.parametrize("shape", [(40,), (6, 8, 10)])
def test_gradcam_on_signals_and_volumes_is_captums(shape):
    from captum.attr import LayerGradCam

    model, inputs = convolutional(len(shape)).eval(), torch.randn(3, 2, *shape).double()
    model[-1].weight.data.abs_()
    heat = LayerGradCam(model, model[5]).attribute(inputs, 1, relu_attributions=True).detach()
    heat = heat / heat.amax(tuple(range(1, heat.ndim)), keepdim=True)
    expected = functional.interpolate(
        heat, shape, mode="linear" if len(shape) == 1 else "trilinear"
    )
    assert_close(dcapm.explain(model, inputs, "gradcam", 1).attribution, expected)
    assert dcapm.explain(model, inputs, "fullgrad").note == [""] * 3  # its terms sum to the logit


def test_three_dimensions_are_a_signal_only_if_a_convolution_takes_them_so():
    class Turned(nn.Sequential):
        def forward(self, x):
            return super().forward(x.transpose(1, 2))

    inputs = torch.rand(2, 40, 2).double()
    assert dcapm.explain(Turned(*convolutional(1)), inputs, "saliency").kind == "table"
    assert dcapm.explain(Linear(torch.rand(2, 40, 2)), inputs, "saliency").kind == "table"
    told = dcapm.explain(Linear(torch.rand(2, 2, 40)), inputs.mT, "dcapm_plus", kind="signal")
    assert told.attribution.shape == (2, 1, 40)


@pytest.mark.parametrize("shape", [(300,), (30, 20, 25)])
def test_blur_and_filling_work_along_every_axis(shape):
    from scipy.ndimage import gaussian_filter

    values, sigma = torch.rand(1, 1, *shape).double(), 16 * min(shape) / 224
    expected = gaussian_filter(values[0, 0], sigma, mode="nearest", radius=int(np.ceil(3 * sigma)))
    assert_close(blur(values)[0, 0], torch.from_numpy(expected))
    ramp = sum(torch.meshgrid(*map(torch.arange, shape), indexing="ij")).double()[None, None]
    hole = functional.pad(torch.ones(1, 1, *(n - 10 for n in shape)), (5, 5) * len(shape)) > 0
    assert_close(impute(ramp * ~hole, hole), ramp)


def test_a_picture_names_both_classes_and_shows_only_signs_that_are_the_features():
    model, inputs = Awkward(), torch.rand(1, 3, 12, 12)
    for method, signed in (("saliency", None), ("dcapm_plus", True)):
        result = dcapm.explain(model, inputs, method, 0, against=1)
        (shown,) = result._shown(None, "abc", None)[1]
        assert (shown.target, shown.signed) == ("a against b", signed)


def one_logit():
    return Awkward(classes=1)


@pytest.mark.parametrize(("bias", "accuracy"), [(-50, "0.2500"), (50, "0.7500")])
def test_one_logit_says_yes_above_zero(run, tmp_path, bias, accuracy):
    for number, label in enumerate(["cat", "dog", "dog", "dog"]):
        save_photo(tmp_path / "pets" / label / f"{number}.png", number)
    save_file(
        one_logit().state_dict() | {"head.bias": torch.tensor([bias * 1.0])},
        tmp_path / "w.safetensors",
    )
    words = ["dataset=folder", f"dataset.path={tmp_path}/pets", "model=module", "model.size=16"]
    words += [f"model.factory={__name__}:one_logit", f"model.weights={tmp_path}/w.safetensors"]
    for names in ([], ["model.names=[dog]"]):
        text = run(*words, *names, "output=sigmoid", "method=saliency", "metric=none")
        assert f"Accuracy on these samples {accuracy}" in text
    for page in (tmp_path / "out" / "pages").glob("*.html"):
        assert page.read_text().count("mistaken for dog" if bias > 0 else "mistaken for cat") == (
            1 if bias > 0 else 3
        )


def test_a_sound_without_a_channel_axis_is_a_signal():
    config = hf.Wav2Vec2Config(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8,
        conv_dim=(4, 4), conv_stride=(2, 2), conv_kernel=(3, 3), num_conv_pos_embedding_groups=2,
        num_conv_pos_embeddings=4, classifier_proj_size=4,
    )  # fmt: skip
    model = hf.Wav2Vec2ForSequenceClassification(config).eval()
    sound = {"input_values": torch.randn(2, 200), "attention_mask": torch.ones(2, 200).long()}
    for method in ("dcapm_plus", "gradcam"):
        result = dcapm.explain(model, sound, method)
        assert (result.kind, result.attribution.shape) == ("signal", (2, 200))
    assert_close(result.score_start, model(**sound).logits.amax(1).detach())
    result = dcapm.explain(model, sound["input_values"], "ig", steps=4, kind="signal")
    assert dcapm.evaluate(model, result.inputs, result, "diffid")["diffid"].notna().all()
    assert result._shown(None, None, None)[1][0].inputs.shape == (1, 200)


def test_gradcam_follows_a_volumes_instance_norm_and_refuses_one_tile_of_two():
    model = convolutional(3)
    model[1], model[2] = nn.InstanceNorm3d(6), nn.PReLU().double()
    model[-1].weight.data.abs_()
    assert (
        dcapm.explain(model, torch.randn(2, 2, 6, 8, 10).double(), "gradcam").status == ["ok"] * 2
    )

    class Tiled(nn.Sequential):
        def forward(self, x):
            return sum(nn.Sequential.forward(self, tile) for tile in x.chunk(2, 3))

    with pytest.raises(dcapm.DcapmError, match="once per tile"):
        dcapm.explain(Tiled(*convolutional(2)), torch.randn(2, 2, 16, 32).double(), "gradcam")
