"""What we assume of other libraries and systems, held to what they do."""

import io
import os
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from timm.models._hub import save_for_hf
from torch import nn
from torch.testing import assert_close

import dcapm
from dcapm.data import Dataset, Item
from dcapm.models import checkpoints, huggingface, training
from dcapm.models import timm as from_timm
from tests.conftest import ROOT
from tests.networks import Linear

CPU = torch.device("cpu")
SQUARE = {"height": 32, "width": 32}
VIT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
VIT |= {"patch_size": 8, "image_size": 32, "initializer_range": 0.5}
SCALED = {"size": SQUARE, "image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.4, 0.25]}
PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), dtype=np.uint8))


def png(picture):
    picture.save(file := io.BytesIO(), "png")
    return file.getvalue()


def built(name, **config):
    kind = getattr(transformers, name)
    return kind(kind.config_class(**config)).eval()


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return lambda classes=None, kind="picture": huggingface.load(
        kind, classes, checkpoint=str(folder), max_tokens=9
    )


def timm_saved(folder, name, side=32, **arguments):
    network = timm.create_model(name, num_classes=3, **arguments).eval()
    network.pretrained_cfg["input_size"] = (arguments.get("in_chans", 3), side, side)
    network.pretrained_cfg["interpolation"] = "bicubic"
    save_for_hf(network, folder, model_args=arguments, safe_serialization=True)
    return network


@pytest.mark.parametrize(
    ("name", "options", "channels"),
    [
        ("MobileViT", {"size": {"shortest_edge": 32}, "crop_size": SQUARE}, 3),  # BGR
        ("PPLCNet", SCALED | {"resize_short": 32, "crop_size": SQUARE}, 3),  # and a mean for each
        ("EfficientNet", SCALED | {"rescale_offset": True}, 3),  # divides by std twice
        ("ViT", SCALED | {"do_rescale": False}, 3),
        ("ViT", SCALED | {"do_resize": False}, 3),
        ("ViT", {"size": SQUARE, "image_mean": [0.4], "image_std": [0.2]}, 1),
    ],
)
def test_a_photo_gives_the_logits_that_its_processor_leads_to(tmp_path, name, options, channels):
    network = built("ViTForImageClassification", **VIT, num_channels=channels)
    processor = getattr(transformers, f"{name}ImageProcessor")(**options)
    model = saved(tmp_path, network, processor)()
    photo = PHOTO if channels == 3 else PHOTO.convert("L")
    expected = network(**processor(photo, return_tensors="pt")).logits[0, 1]
    inputs, scaling = model.encoder(png(photo)).inputs, model.encoder.normalisation
    found = dcapm.explain(model.network, inputs[None], "saliency", 1).score_start[0]
    assert_close(found, expected, atol=2e-3, rtol=0)

    true_colours = torch.tensor(np.array(photo.convert("RGB"))).permute(2, 0, 1) / 255
    assert_close(scaling.undo(inputs), true_colours)
    black = model.encoder(png(Image.new("RGB", (8, 8)))).inputs
    assert_close(model.encoder.reference(None).expand_as(black), black)


def test_the_order_of_channels_is_in_the_fingerprint(tmp_path):
    network, found = built("ViTForImageClassification", **VIT), set()
    for flip in (True, False):
        options = {"size": SQUARE, "crop_size": SQUARE, "do_flip_channel_order": flip}
        processor = transformers.MobileViTImageProcessor(**options)
        found.add(saved(tmp_path, network, processor)().fingerprint)
    assert len(found) == 2


@pytest.mark.parametrize(
    "step",
    [lambda x: x.flip(3), lambda x: x**3, lambda x: (x - x.mean()) / x.std(), torch.zeros_like],
)
def test_a_processor_that_we_cannot_match_is_refused(tmp_path, monkeypatch, step):
    processor = transformers.ViTImageProcessor(size=SQUARE)
    load = saved(tmp_path, built("ViTForImageClassification", **VIT))

    def odd(*given, **options):
        return {"pixel_values": step(processor(*given, **options)["pixel_values"])}

    monkeypatch.setattr(transformers.AutoImageProcessor, "from_pretrained", lambda *_, **__: odd)
    with pytest.raises(dcapm.DcapmError, match=r"cannot prepare pictures.*model=module"):
        load()


def test_a_timm_checkpoint_keeps_its_resampling_under_transformers(tmp_path):
    timm_saved(tmp_path, "test_resnet")
    assert saved(tmp_path)().encoder.interpolation == "bicubic"


def test_a_timm_network_of_grey_pictures_gets_them(tmp_path):
    network = timm_saved(tmp_path, "test_vit", in_chans=1, img_size=32)
    model = from_timm.load("picture", None, checkpoint=str(tmp_path), size=None)
    grey = torch.tensor(np.array(PHOTO.convert("L")))[None, None] / 255
    found = model.network.eval()(model.encoder(png(PHOTO)).inputs[None])
    assert_close(found, network(grey * 2 - 1), atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("resnet18", "resnet18"),
        ("timm/a", "hf-hub:timm/a"),
        ("hf-hub:timm/a", "hf-hub:timm/a"),
        ("hf_hub:timm/a@main", "hf_hub:timm/a@main"),
        ("local-dir:a/b", "local-dir:a/b"),
        ("local-dir:~/a", f"local-dir:{os.path.expanduser('~/a')}"),
    ],
)
def test_a_timm_name_gets_one_prefix(monkeypatch, given, expected):
    network, asked = timm.create_model("test_resnet"), []
    monkeypatch.setattr(timm, "create_model", lambda name, **_: asked.append(name) or network)
    from_timm.pretrained(given, None)
    assert asked == [expected]


def head_trained(build, contents):
    """The model, and the layers that changed. The classes alternate; the last batch has one row."""
    items = [Item(str(n), lambda n=n: contents[n % len(contents)], n % 2) for n in range(9)]
    dataset = Dataset(items, ["a", "b"], training=lambda: items)
    numbers = {"epochs": 25, "batch_size": 4, "lr": 0.05, "weight_decay": 0.1, "restarts": 1}
    recipe = training.Recipe(layers="head", examples=None, validation=None, seed=0, **numbers)
    torch.manual_seed(0)
    before = build(dataset.classes).network.state_dict()
    model = checkpoints.fine_tuned(build, dataset, recipe, CPU, "model")
    after = model.network.state_dict()
    changed = {name for name in after if not torch.equal(before[name], after[name])}
    assert changed == set(load_file(model.training["checkpoint"]))
    assert model.training["accuracy"] == 1
    return model, {name.rpartition(".")[0] for name in changed}


COLOURS = [png(Image.new("RGB", (8, 8), colour)) for colour in ("red", "blue")]


@pytest.mark.parametrize(
    ("name", "arguments", "heads"),
    [
        ("deit_tiny_distilled_patch16_224", {"depth": 1}, {"head", "head_dist"}),
        ("levit_128s", {"depth": (1, 1, 1)}, {"head.linear", "head_dist.linear"}),
        ("efficientformer_l1", {"depths": (1, 1, 1, 1)}, {"head", "head_dist"}),
        ("dla46_c", {}, {"fc"}),  # a convolution
    ],
)
def test_only_the_heads_of_a_timm_network_are_trained(tmp_path, name, arguments, heads):
    network = timm_saved(tmp_path, name, 224 if arguments else 32, **arguments)
    for norm in network.modules():  # or an untrained body gives every picture the same features
        norm.momentum = 1.0
    network.train()(torch.randn(4, 3, 1, 1).expand(4, *network.pretrained_cfg["input_size"]))
    save_for_hf(network, tmp_path, model_args=arguments, safe_serialization=True)

    def build(classes):
        return from_timm.load("picture", classes, checkpoint=f"local-dir:{tmp_path}", size=None)

    assert head_trained(build, COLOURS)[1] == heads


def test_two_heads_are_fitted_on_features_computed_once(tmp_path, monkeypatch):
    network = built("DeiTForImageClassificationWithTeacher", **VIT, num_labels=3)
    build, passes = saved(tmp_path, network, transformers.ViTImageProcessor(size=SQUARE)), []
    forward = type(network).forward
    monkeypatch.setattr(type(network), "forward", lambda *a: passes.append(1) or forward(*a))
    assert head_trained(build, COLOURS)[1] == {"cls_classifier", "distillation_classifier"}
    assert len(passes) < 10


def test_a_head_with_a_batch_norm_is_trained_on_a_last_batch_of_one(tmp_path):
    shape = {"image_size": 64, "hidden_sizes": [16] * 3, "depths": [1] * 3, "key_dim": [4] * 3}
    network = built("LevitForImageClassification", **shape, initializer_range=0.3, num_labels=3)
    build = saved(tmp_path, network, transformers.ViTImageProcessor(size=64))
    assert head_trained(build, COLOURS)[1] == {"classifier.batch_norm", "classifier.linear"}


@pytest.mark.parametrize(
    ("name", "more", "heads"),
    [
        ("Bert", {"intermediate_size": 8}, {"classifier"}),
        (
            "DistilBert",
            {"hidden_dim": 8, "seq_classif_dropout": 0},
            {"classifier", "pre_classifier"},
        ),
        ("GPT2", {}, {"score"}),
    ],
)
def test_all_that_a_text_checkpoint_lacks_is_trained(tmp_path, bert_folder, name, more, heads):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "pad_token_id": 0}
    body = built(f"{name}Model", **shape, **more, vocab_size=20, initializer_range=0.4)
    load = saved(tmp_path, body, transformers.AutoTokenizer.from_pretrained(bert_folder))
    _, changed = head_trained(lambda classes: load(classes, "text"), ["a bad film", "good"])
    assert {name.rpartition(".")[2] for name in changed} == heads


def test_a_checkpoint_of_two_heads_is_keyed_by_the_weights_under_them(tmp_path):
    def base():
        timm_saved(tmp_path, "deit_tiny_distilled_patch16_224", 224, depth=1)
        return checkpoints._base(
            from_timm.load("picture", "ab", checkpoint=str(tmp_path), size=None)
        )

    assert base() != base()


class Scaled(nn.Linear):
    """Its initialiser knows nothing of `gain`."""

    def __init__(self):
        super().__init__(5, 3)
        self.gain = nn.Parameter(torch.rand(3))

    def forward(self, x):
        return super().forward(x) * self.gain


@pytest.mark.parametrize(
    "make",
    [
        lambda: transformers.pytorch_utils.Conv1D(3, 5),
        lambda: Linear(torch.randn(3, 5)),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(5, 3)),
        Scaled,
    ],
)
def test_randomisation_reaches_every_weight(make):
    model, seen = make().double(), []

    def weights_of(network):
        return [w.detach().clone() for w in network.parameters() if w.any()]

    def spy(model, inputs, target):
        seen[:] = weights_of(model)
        return inputs

    before, x = weights_of(model), torch.randn(1, 5).double()
    dcapm.evaluate(model, x, dcapm.explain(model, x, spy), "randomisation")
    for old, new, kept in zip(before, seen, weights_of(model), strict=True):
        assert (old != new).all() and 0.1 < new.norm() / old.norm() < 10
        assert torch.equal(old, kept)


@pytest.fixture
def on_a_table(tmp_path, home):
    """Arguments for a network whose logits are a row's first two values."""
    save_file({"weight": torch.eye(2, 3), "bias": torch.zeros(2)}, tmp_path / "w.safetensors")
    (tmp_path / "net.py").write_text("import torch\ndef make(): return torch.nn.Linear(3, 2)")
    model = ["model=module", "model.factory=net:make"]
    job = ["dataset=twomoons", "method=saliency", "metric=none", "samples=2", "target=1"]
    return [*job, *model, f"model.weights={tmp_path}/w.safetensors"]


def test_a_table_is_scaled_by_what_the_user_gives_and_by_nothing_else(run, on_a_table, tmp_path):
    def scores(out, *given):
        run(*on_a_table, *given, out=out)
        return dcapm.load_results(tmp_path / out)["score_start"].to_numpy()

    plain = scores("plain")
    assert scores("same", "model.mean=[0]", "model.std=[1]") == pytest.approx(plain)
    assert scores("mean", "model.mean=[3]") == pytest.approx(plain - 3)
    both = scores("both", "model.mean=[1,2,3]", "model.std=[5,4,8]")
    assert both == pytest.approx((plain - 2) / 4)
    assert len(set(scores("plain", "model.mean=[3]"))) == 4  # the first rows are not served again


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("model.mean=[1,2]", "one value, or 3"),
        ("model.size=64", "model.size is for pictures"),
        ("model.interpolation=bicubic", "model.interpolation is for pictures"),
    ],
)
def test_an_option_that_does_not_fit_a_table_is_refused(run, on_a_table, option, message):
    assert message in run(*on_a_table, option, code=1)


@pytest.mark.parametrize(
    "words",
    [
        "DefaultCPUAllocator: not enough memory: you tried to allocate 113246208 bytes.",
        "bad allocation",
        "Invalid buffer size: 19.45 GB",
    ],
)
def test_memory_is_known_to_have_run_out_on_windows_and_apple_gpus(words):
    class Cramped(Linear):
        def forward(self, x):
            if len(x) > 2:
                raise RuntimeError(words)
            return super().forward(x)

    weights, x = torch.randn(2, 5).double(), torch.randn(4, 5).double()
    assert_close(dcapm.explain(Cramped(weights), x, "ig", 1).attribution, weights[1] * x)


def test_arrows_are_written_to_a_file_whatever_its_code_page():
    script = "from dcapm import cli; cli._dispatch = lambda _: print('↑↓'); cli.main()"
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=env, capture_output=True)
    assert done.stdout.decode("utf-8").strip() == "↑↓", done.stderr
