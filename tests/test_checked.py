"""Wrapped models, their outputs, a map's promise, and what `evaluate` is given."""

import copy
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import dcapm
from dcapm import classifier
from tests.networks import Function, Linear

X = torch.rand(3, 3, 8, 10, generator=torch.Generator().manual_seed(0))
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Pair = namedtuple("Pair", "features scores")


def network():
    torch.manual_seed(1)
    body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten())
    return nn.Sequential(body, nn.Linear(192, 3)).eval()


class Around(nn.Module):
    def __init__(self, call):
        super().__init__()
        self.inner, self.call = network(), call

    def forward(self, x):
        return self.call(self.inner, x)


def in_inference_mode():
    with torch.inference_mode():
        return network()


def partly_compiled():
    model = network()
    model[0] = torch.compile(model[0], backend="eager")
    return model


WRAPPED = {
    "compiled": lambda: torch.compile(network(), backend="eager"),
    "partly compiled": partly_compiled,
    "parallel": lambda: nn.DataParallel(network()),
    "inference mode": in_inference_mode,
    "checkpointed": lambda: Around(lambda m, x: m[1](checkpoint(m[0], x, use_reentrant=False))),
    "reentrant": lambda: Around(lambda m, x: m[1](checkpoint(m[0], x, use_reentrant=True))),
    "dict": lambda: Around(lambda m, x: {"features": m[0](x), "logits": m(x)}),
    "unnamed": lambda: Around(lambda m, x: {"out": m(x), "loss": m(x).sum()}),
    "tuple": lambda: Around(lambda m, x: (m[1](h := m[0](x)), h)),
    "features first": lambda: Around(lambda m, x: Pair(h := m[0](x), m[1](h))),
    "with softmax": lambda: Around(lambda m, x: [(z := m(x)).softmax(1), z]),
}
HIDDEN = {
    "scripted": lambda: torch.jit.script(network()),
    "traced": lambda: torch.jit.trace(network(), X),
    "exported": lambda: torch.export.export(network(), (X[:2],)),
    "its module": lambda: torch.export.export(network(), (X[:2],)).module(),
    "dynamic": lambda: torch.export.export(
        network(), (X,), dynamic_shapes=({0: torch.export.Dim("n")},)
    ).module(),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRAPPED | HIDDEN)
def test_a_wrapped_model_gives_the_plain_ones_maps(name, monkeypatch):
    monkeypatch.setattr(classifier, "WORTH_A_COPY", 0)
    model = (WRAPPED | HIDDEN)[name]()
    for method in ("ig", "saliency", "dcapm_plus", *["gradcam", "fullgrad"] * (name in WRAPPED)):
        # A layer that is hidden, or called twice, takes no credit.
        unseen = method == "dcapm_plus" and name in (*HIDDEN, "dict", "unnamed")
        result = dcapm.explain(model, X, method)
        plain = dcapm.explain(network(), X, method, **{"layers": 0} if unseen else {})
        assert_close(result.attribution, plain.attribution, rtol=1e-3, atol=1e-4)
    assert dcapm.evaluate(model, X, plain, "diffid")["diffid"].notna().all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", HIDDEN)
def test_a_method_that_needs_hidden_layers_says_so(name):
    with pytest.raises(dcapm.DcapmError, match="layers"):
        dcapm.explain(HIDDEN[name](), X, "gradcam")


def test_a_model_that_merges_weights_in_eval_is_left_as_it_was():
    class Lora(nn.Linear):
        merged = False

        def train(self, mode=True):
            if self.merged == mode:
                self.weight.data += -0.1 if mode else 0.1
                self.merged = not mode
            return super().train(mode)

        def forward(self, x):
            return functional.linear(x, self.weight + 0.1 * (not self.merged))

    model, x = nn.Sequential(Lora(4, 2)), torch.rand(1, 4)
    before = model[0].weight.clone()
    assert_close(dcapm.explain(model, x, "ig", 0).attribution, (x * (before[0] + 0.1)).detach())
    assert torch.equal(model[0].weight, before) and model[0].training and not model[0].merged


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x: m(x).sigmoid(), "probabilities"),
        (lambda m, x: m(x).half().softmax(1).float(), "probabilities"),
        (lambda m, x: m(x).bfloat16().log_softmax(1), "probabilities"),
        (lambda m, x: m(x).sigmoid().clamp(1e-6, 1).view(-1, 3), "probabilities"),
        (lambda m, x: (m(x), m(x * 2)), "several outputs"),
        (lambda m, x: m(functional.dropout(x, 0.2)), "random in eval mode"),
        (lambda m, x: m(x) + np.random.default_rng().random(), "random in eval mode"),
    ],
)
@pytest.mark.parametrize("method", ["saliency", "ig"])
def test_outputs_that_are_not_what_we_take_them_for_are_refused(call, message, method):
    with pytest.raises(dcapm.DcapmError, match=message):
        dcapm.explain(Around(call), X, method)


def test_a_short_call_on_a_large_model_notices_dropout_too(monkeypatch):
    monkeypatch.setattr(classifier, "WORTH_A_COPY", 0)
    with pytest.raises(dcapm.DcapmError, match="random in eval mode"):
        dcapm.explain(Around(lambda m, x: m(functional.dropout(x, 0.2))), X, "saliency")


def test_logits_that_happen_to_lie_between_0_and_1_are_logits():
    assert dcapm.explain(Around(lambda m, x: m(x) / 100 + 0.3), X, "ig").status == ["ok"] * 3


@pytest.mark.parametrize(
    ("output", "read"),
    [
        (None, lambda z: z.softmax(0)[0]),
        ("sigmoid", lambda z: z[0].sigmoid()),
        ("value", lambda z: z[0]),
    ],
)
def test_metrics_read_what_the_outputs_are(output, read):
    model, x = Linear([[2.0, 1], [0, -1]]), torch.ones(1, 2).double()
    result = dcapm.explain(model, x, "ig", 0, output=output)
    (curve,) = dcapm.evaluate(model, x, result, {"deletion": {"steps": 2}})["deletion_curve"]
    assert curve == pytest.approx(
        [read(torch.tensor(z)).item() for z in ([3.0, -1], [1.0, -1], [0.0, 0])]
    )


def test_probabilities_are_explained_as_they_are_if_the_user_says_so():
    model = Around(lambda m, x: m(x).sigmoid())
    result = dcapm.explain(model, X, "ig", 0, output="value")
    assert_close(result.score_start, model(X)[:, 0].detach())


@pytest.mark.parametrize(
    ("problem", "competing"), [(None, True), ("multi_label_classification", False)]
)
def test_a_config_says_whether_classes_compete(problem, competing):
    from tests.networks import tiny_bert

    model, ids = tiny_bert().eval(), torch.tensor([[5, 6, 7]])
    model.config.problem_type, logits = problem, model(ids).logits[0].detach()
    found = dcapm.explain(model, ids, "dcapm_plus", 0).score_start[0]
    assert_close(found, logits[0] - competing * logits[1])


def test_the_runner_centres_a_users_network_only_where_classes_compete(run, small, results):
    for output in ("null", "softmax", "sigmoid"):
        run(*small, "method=dcapm_plus", "metric=deletion", "samples=1", f"output={output}")
    run(*small, "method=saliency", "metric=none", "samples=1")
    rows = results()
    logit, ours = rows["score_start"].iloc[-1], rows[:3]
    assert np.isclose(ours["score_start"], logit).sum() == 2 and ours["deletion"].nunique() == 3
    assert not rows["outdated"].any()


def steep(x):
    return torch.tanh(x[:, 0] * (x[:, 1] - 0.37)) + x[:, 1]


@pytest.mark.parametrize(("method", "first"), [("ig", 50), ("guided_ig", 200)])
def test_only_the_samples_that_miss_their_sum_get_more_steps(method, first):
    x = torch.tensor([[1.0, 1], [400, 1], [2, 1]]).double()
    options = {"reference": x * torch.tensor([1, 0])}
    result = dcapm.explain(Function(steep), x, method, **options)
    assert result.status == ["ok"] * 3 and (result.gap <= 0.05).all()
    assert result.steps[0] == result.steps[2] == first < result.steps[1]
    assert_close(
        result.attribution.sum(1), steep(x) - steep(options["reference"]), rtol=0.05, atol=0
    )
    fixed = dcapm.explain(Function(steep), x, method, steps=20, **options)
    assert fixed.steps.tolist() == [20] * 3 and fixed.status[1] == "incomplete"
    assert dcapm.evaluate(Function(steep), x, fixed, "completeness")["completeness"][1] > 0.05


def test_a_jump_that_no_number_of_steps_shows_is_named():
    model = Function(lambda x: x[:, 0].round() + x[:, 1])
    result = dcapm.explain(model, torch.tensor([[3.0, 1]]), "ig", power=2)
    assert (result.status, result.steps[0], result.gap[0]) == (
        ["incomplete"],
        800,
        pytest.approx(0.75),
    )
    assert "by 75%" in result.note[0] and "dcapm_plus" in result.note[0]


def test_a_built_in_dataset_keeps_its_rows_ok_and_stores_their_gap(run, small_model, results):
    run(*small_model, "method=ig", "method.steps=1", "metric=completeness")
    rows = results()
    assert set(rows["status"]) == {"ok"} and rows["gap"].max() > 0.05
    assert list(rows["gap"]) == pytest.approx(list(rows["completeness"]), rel=1e-4)


def test_an_empty_map_says_why_and_what_to_use():
    result = dcapm.explain(Function(lambda x: x.sum(1) - 9), torch.ones(1, 3))
    assert result.status == ["empty"] and "below zero" in result.note[0]
    assert "dcapm_plus" in result.note[0]


@pytest.mark.parametrize("method", ["ig", "dcapm_plus"])
def test_evaluate_scores_only_what_was_explained(method):
    model, other = network(), network()
    result = dcapm.explain(model, X, method, output="softmax")
    other[1].weight.data *= 1.01
    for arguments, message in (
        ((model, X.flip(0)), "not in their order"),
        ((model, X + 0.01), "not the inputs"),
        ((other, X), "does not give the scores"),
    ):
        with pytest.raises(dcapm.DcapmError, match=message):
            dcapm.evaluate(*arguments, result)
    assert len(dcapm.evaluate(copy.deepcopy(model).double(), X.double(), result, "diffid")) == 3


@pytest.mark.parametrize("method", ["dcapm", "gradcam", "eg", "dcapm_plus"])
def test_a_model_of_channels_last_pictures_gets_their_maps(method):
    model, last = Around(lambda m, x: m(x.permute(0, 3, 1, 2)) + 3), X.permute(0, 2, 3, 1)
    plain = Around(lambda m, x: m(x) + 3)
    colour = torch.tensor([0.1, 0.2, 0.3])
    ends = (last.flip(0), X.flip(0)) if method == "eg" else (colour, colour.view(3, 1, 1))
    ours = dcapm.explain(model, last, method, None, ends[0])
    theirs = dcapm.explain(plain, X, method, None, ends[1])
    assert_close(ours.attribution.permute(0, 3, 1, 2), theirs.attribution, rtol=1e-3, atol=1e-6)
    scores = (
        dcapm.evaluate(*each, ["diffid", "entropy"])
        for each in ((model, last, ours), (plain, X, theirs))
    )
    pd.testing.assert_frame_equal(*scores, atol=1e-4)
    assert ours.plot(0).axes[1].images[0].get_array().shape == (8, 10, 3)


def test_channels_last_pictures_for_a_model_of_the_usual_kind_are_refused():
    with pytest.raises(dcapm.DcapmError, match=r"permute\(0, 3, 1, 2\)"):
        dcapm.explain(network(), X.permute(0, 2, 3, 1), "ig")


def test_many_channels_and_one_column_are_what_the_convolution_takes_them_for():
    model = nn.Sequential(nn.Conv2d(6, 2, (5, 1)), nn.Flatten())
    assert dcapm.explain(model, torch.rand(1, 6, 5, 1), "centre").attribution.shape == (1, 1, 5, 1)


def normalised(pictures, mean, std):
    return (pictures - torch.tensor(mean).view(-1, 1, 1)) / torch.tensor(std).view(-1, 1, 1)


@pytest.mark.parametrize(
    ("inputs", "normalisation"),
    [(X, IMAGENET), (X * 255, IMAGENET), (normalised(X, *IMAGENET), ([0.5], [0.5]))],
)
def test_pictures_that_contradict_their_normalisation_are_refused(inputs, normalisation):
    with pytest.raises(dcapm.DcapmError, match="normalisation="):
        dcapm.explain(network(), inputs, "saliency", normalisation=normalisation)


@pytest.mark.parametrize("pictures", [X, X / 5, X + 0.1 * torch.randn(X.shape), X * 0 + 0.6])
def test_dark_flat_and_noisy_pictures_do_not(pictures):
    inputs = normalised(pictures, *IMAGENET)
    assert dcapm.explain(network(), inputs, "saliency", normalisation=IMAGENET).status == ["ok"] * 3
