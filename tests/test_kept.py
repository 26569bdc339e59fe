"""Preparation is paid for once, and no change to a model goes unnoticed."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import dcapm
from dcapm import classifier
from dcapm.methods import gradcam
from dcapm.network import accelerate, embeddings, geometry

X = torch.randn(2, 3, 14, 14, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def small_networks_get_copies(monkeypatch):
    monkeypatch.setattr(classifier, "WORTH_A_COPY", 0)


@pytest.fixture
def calls(monkeypatch):
    def count(home, name):
        made, function = [], getattr(home, name)
        monkeypatch.setattr(home, name, lambda *given: made.append(name) or function(*given))
        return made

    return count


def network():
    torch.manual_seed(0)
    first = [nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.LeakyReLU()]
    last = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 3)]
    return nn.Sequential(*first, nn.Conv2d(32, 32, 3, padding=1), nn.Tanh(), *last)


def ig(model, x=X):
    return dcapm.explain(model, x, "ig", 0, steps=2).attribution


def doubled(layer, args, output):
    return 2 * output


def test_an_unchanged_model_is_copied_once_and_gives_the_same_bits(calls):
    copies, model = calls(accelerate, "accelerated"), network()
    first = ig(model)
    ig(model.eval(), X[..., :12])
    assert torch.equal(ig(model.train()), first)
    assert len(copies) == 1


def test_a_short_call_does_not_depend_on_the_calls_before(calls):
    copies, model = calls(accelerate, "accelerated"), network()
    first = dcapm.explain(model, X, "saliency").attribution
    assert not copies
    ig(model)
    assert torch.equal(dcapm.explain(model, X, "saliency").attribution, first)


CHANGES = {
    "a folded weight": lambda m: m[0].weight.data[3, 1, 2].add_(1e-3),
    "a transformed weight": lambda m: m[3].weight.data.numpy().fill(0.01),
    "a shared bias": lambda m: m[3].bias.data.add_(1),
    "a shared weight's data": lambda m: setattr(m[7].weight, "data", torch.ones(3, 32)),
    "another weight": lambda m: setattr(m[7], "weight", nn.Parameter(torch.ones(3, 32))),
    "a buffer": lambda m: m[1].running_var.data.mul_(2),
    "an attribute": lambda m: setattr(m[2], "negative_slope", 0.011),
    "a folded attribute": lambda m: setattr(m[1], "eps", 0.1),
    "a hook": lambda m: m[0].register_forward_hook(doubled),
    "a submodule": lambda m: m.__setitem__(4, nn.Sigmoid()),
    "a forward": lambda m: setattr(m[4], "forward", torch.sin),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed(change):
    before = ig(model := network())
    CHANGES[change](model)
    assert torch.equal(after := ig(model), ig(copy.deepcopy(model)))
    assert not torch.equal(after, before)


def test_a_change_to_a_tied_weight_is_noticed():
    model = network()
    model.insert(5, nn.ConvTranspose2d(32, 32, 3))
    model[5].weight = model[3].weight
    ig(model)
    model[3].weight.data.mul_(2)
    assert_close(ig(model), ig(copy.deepcopy(model)))


def test_a_copy_that_caches_what_it_makes_of_a_weight_is_not_kept():
    from transformers.models.levit.modeling_levit import LevitAttention

    layers = [
        nn.Flatten(),
        nn.Unflatten(1, (4, 147)),
        LevitAttention(147, 4, 1, 2, 2),
        nn.Flatten(),
    ]
    ig(model := nn.Sequential(*layers))
    model.train()[2].attention_biases.data.normal_(0, 3)  # `train` empties the model's own cache
    assert_close(ig(model), ig(copy.deepcopy(model)))


def guided(layer, before, after):
    return (before[0].relu(),) if isinstance(layer, nn.ReLU) else None


def test_a_hook_on_all_modules_is_heeded(monkeypatch):
    monkeypatch.setattr(nn.modules.module, "_global_is_full_backward_hook", None)  # it stays set
    model = network()
    model[2] = nn.ReLU()
    ig(model)
    with nn.modules.module.register_module_full_backward_hook(guided):
        found, expected = ig(model), ig(copy.deepcopy(model).double(), X.double())
    assert (found - expected).norm() < 1e-4 * expected.norm()


class Switched(nn.Module):
    skips = False

    def __init__(self):
        super().__init__()
        self.layers = network()
        self.layers[1].running_mean.fill_(1)

    def forward(self, x):
        x = self.layers[0](x)
        return self.layers[2:](self.layers[1](x) + (x if self.skips else 0))


def test_a_users_code_is_probed_again_since_it_may_read_what_is_not_in_the_model(
    monkeypatch, calls
):
    copies, model = calls(accelerate, "accelerated"), Switched()
    assert torch.equal(ig(model), ig(model)) and len(copies) == 1
    monkeypatch.setattr(Switched, "skips", True)  # now the norm cannot be folded
    assert_close(ig(model), ig(copy.deepcopy(model).double(), X.double()).float())


@pytest.mark.parametrize("holds_itself", [False, True])
def test_nothing_outlives_its_model(holds_itself):
    def explained():
        model = network()
        if holds_itself:
            model[4].register_forward_hook(lambda *given: given[2] * len(model))
        ig(model)
        return [weakref.ref(each) for each in (model, *model.parameters())]

    left = explained()
    gc.collect()
    assert not any(each() is not None for each in left)


def test_only_the_latest_models_keep_their_copies():
    models = [network() for _ in range(accelerate.COPIES.size + 1)]
    for model in models:
        ig(model)
    assert [key for key, _ in accelerate.COPIES.entries] == list(map(id, models[1:]))


def test_geometry_is_measured_once_unless_the_model_changes(calls):
    measures, model = calls(geometry, "_measured"), network()
    model.insert(3, nn.ZeroPad2d((0, 0, 0, 0)))  # whose graph does not show the axes
    first = dcapm.explain(model, X, "gradcam").attribution
    assert torch.equal(dcapm.explain(model, X, "gradcam").attribution, first)
    assert len(measures) == 1
    model[3].padding = (-7, 0, 0, 0)
    assert not dcapm.explain(model, X, "gradcam").attribution[..., :6].any()


def test_a_text_models_embeddings_are_found_once(calls):
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=20, num_hidden_layers=1, **sizes)
    model = transformers.BertForSequenceClassification(config)
    searches, ids = calls(embeddings, "find_routes"), torch.arange(2, 10)[None]
    first = dcapm.explain(model, ids, "saliency").attribution
    assert torch.equal(dcapm.explain(model, ids, "saliency").attribution, first)
    assert len(searches) == 1


class Early(nn.Module):
    """Its last feature map is read before the module that makes it returns."""

    def __init__(self):
        super().__init__()
        self.maps, self.head = Both(), nn.Linear(3, 3)

    def forward(self, x):
        features, pooled = self.maps(x)
        return self.head(features.mean((2, 3))) + pooled


class Both(nn.Module):
    def forward(self, x):
        return (features := x.sin()), features.mean((2, 3))


@pytest.mark.parametrize(("build", "shortened"), [(network, 3), (Early, 0)])
def test_gradcam_starts_its_graph_at_the_feature_map_where_that_changes_nothing(
    calls, build, shortened
):
    again, model, x = calls(gradcam, "_again"), build(), torch.randn(16, 3, 14, 14)
    found = dcapm.explain(model, x, "gradcam", batch_size=4).attribution
    assert len(again) == shortened
    assert_close(found, dcapm.explain(model.double(), x.double(), "gradcam").attribution.float())
