"""The judges with a known answer: their metrics, their datasets and the two picture controls."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from scipy import ndimage, stats
from timm.models._hub import save_for_hf
from torch.testing import assert_close
from transformers import BertTokenizer

import dcapm
from dcapm.cli.arguments import compose
from dcapm.data import Words, grid, mixed, shortcut
from dcapm.data._imagenet_labels import class_numbers
from dcapm.data.pictures import decode
from dcapm.metrics.registry import load_metrics
from dcapm.models.encoders import TextEncoder
from dcapm.regions import sides
from dcapm.run.identity import specify
from dcapm.run.prepare import prepare
from tests.networks import Awkward, Function, Linear, mlp, tiny_bert

SUM = Function(lambda x: x.flatten(1).sum(1))


def scores(model, x, maps, metric, options=None, target=0, **more):
    return dcapm.evaluate(model, x, maps, {metric: options}, target=target, **more)


def rows(*values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize("ranking", ["magnitude", "signed"])
def test_diffid_on_patches_equals_a_loop(ranking):
    model, (x, a) = Awkward().double().eval(), torch.randn(2, 1, 3, 10, 7).double()
    boxes = [
        np.s_[..., top : top + 4, left : left + 4] for top in (0, 4, 8) for left in (0, 4)
    ]  # the last row and column are cut off
    boxes.sort(key=lambda box: (a if ranking == "signed" else a.abs())[box].sum())

    def without(removed):
        gone = torch.zeros_like(x, dtype=torch.bool)
        for box in removed:
            gone[box] = True
        return model(torch.where(gone, x[~gone].mean(), x)).softmax(1)[0, 0].item()

    expected = np.mean([without(boxes[:n]) - without(boxes[-n:]) for n in (1, 4)])
    options = {"patch": 4, "fractions": [0.3, 0.7]}
    found = scores(model, x, a, "diffid", options | {"ranking": ranking})
    assert found["diffid"][0] == pytest.approx(expected)
    named = scores(model, x, a, "patch_diffid", options)["patch_diffid"][0]
    assert (named == found["diffid"][0]) == (ranking == "signed")


def test_signed_diffid_on_a_value_tells_a_rise_from_a_fall():
    x, model = rows([3, 1, -2, -4]), Linear([[1, 1, 1, 1]])
    found = [scores(model, x, a, "patch_diffid", {"fractions": [0.5]}) for a in (x, -x)]
    assert [each["patch_diffid"][0] for each in found] == [4 - -6, -6 - 4]


def test_diffids_later_options_count_only_where_they_are_set():
    plain, told, patched = (
        load_metrics({"diffid": options}, "picture")[0]
        for options in ({}, {"patch": 1, "ranking": "magnitude"}, {"patch": 16})
    )
    assert list(plain.options) == ["fill", "fractions"]
    assert told == plain and not plain.varied
    assert patched.varied and patched.options == plain.options | {"patch": 16}


def test_single_deletion_equals_a_loop_over_cells():
    model, (x, a) = Awkward().double().eval(), torch.randn(2, 1, 3, 8, 12).double()
    sums, falls = [], []
    for top, left in itertools.product(range(0, 8, 2), range(0, 12, 3)):
        less = x.clone()
        less[box := np.s_[..., top : top + 2, left : left + 3]] = 0
        sums.append(a[box].sum().item())
        falls.append([(f(model(x)) - f(model(less)))[0, 0].item() for f in (torch.clone, soft)])
    found = scores(model, x, a, "single_deletion", reference=-1.0).iloc[0]
    expected = [stats.spearmanr(sums, each).statistic for each in zip(*falls, strict=True)]
    assert [found.single_deletion, found.single_deletion_probability] == pytest.approx(expected)


def soft(logits):
    return logits.softmax(1)


def test_single_deletion_removes_tokens_but_no_special_one():
    model, ids = tiny_bert().double().eval(), torch.randint(5, 30, (1, 7))
    vectors = model.get_input_embeddings()(ids).detach()
    each_gone = vectors * (1 - torch.eye(7))[..., None]
    fall = (model(ids).logits - model(inputs_embeds=each_gone).logits)[None, :, 0].detach()
    special = torch.arange(7)[None] == 0
    for sign in (1, -1):
        a = (sign * fall).masked_fill(special, 99)
        found = scores(model, ids, a, "single_deletion", reference=0, special_tokens_mask=special)
        assert found["single_deletion"][0] == pytest.approx(sign)


def test_single_deletion_is_missing_for_a_flat_map():
    found = scores(SUM, rows([1, 2, 3]), rows([1, 1, 1]), "single_deletion")
    assert found["single_deletion"].isna().all() and "tie" in found["missing"][0]


def test_localisation_and_signs_by_hand():
    a = rows([3, 1, 2, -5], [-1, -2, -3, -4], [1, 2, 3, 4], [1, 2, 3, 4])
    region = torch.tensor([[1, 1, 0, -1], [1, 0, 0, -1], [0, 0, -1, 1], [0, 0, 0, 0]])
    table = dcapm.compare(SUM, a, {"a": a}, ["localisation", "signs"], target=0, region=region)
    expected = {
        "localisation": [4 / 6, np.nan, 0.4, np.nan],
        "localisation_rank": [0.5, 1, 1, np.nan],
        "signs": [1, 0, 0, np.nan],
        "signs_for": [1, 0, 1, np.nan],
        "signs_against": [1, 1, 0, np.nan],
    }
    pd.testing.assert_frame_equal(table.rows[list(expected)], pd.DataFrame(expected))
    assert "no positive value" in table.rows["missing"][1]


def test_sharpening_raises_localisation_by_mass_and_not_by_rank():
    x, region = torch.rand(1, 3, 6, 6), torch.arange(36).view(1, 6, 6) < 9
    a = torch.rand(1, 6, 6) + region / 2
    plain, sharp = (scores(SUM, x, a**n, "localisation", region=region).iloc[0] for n in (1, 4))
    assert plain.localisation == pytest.approx(a[region].sum() / a.sum())
    assert sharp.localisation > plain.localisation
    assert sharp.localisation_rank == plain.localisation_rank


@pytest.mark.parametrize(
    ("region", "message"),
    [(None, "dataset=grid.*region="), (rows([0.5, 1]), "1 or true"), (rows([1, 0, 0]), "shape")],
)
def test_a_lacking_or_wrong_region_is_refused(region, message):
    with pytest.raises(dcapm.DcapmError, match=message):
        scores(SUM, rows([1, 2]), rows([1, 2]), "localisation", region=region)


def by_permutations(f, x, reference):
    values, orders = torch.zeros_like(x), list(itertools.permutations(range(len(x))))
    for order in orders:
        point = reference.clone()
        for feature in order:
            before, point[feature] = f(point[None]).item(), x[feature]
            values[feature] += (f(point[None]).item() - before) / len(orders)
    return values


@pytest.mark.parametrize("method", ["ig", "dcapm_plus"])
def test_shapley_error_is_against_the_mean_over_all_orders_of_the_score_explained(method):
    model, (x, reference) = mlp(4), 2 * torch.randn(2, 1, 4).double()
    result = dcapm.explain(model, x, method, 1, reference, output="softmax")

    def score(x):
        rivals = 2 * (model(x)[:, ::2] / 2).logsumexp(1)
        return model(x)[:, 1] - rivals * (method == "dcapm_plus")

    exact = by_permutations(score, x[0], reference[0])
    found = dcapm.evaluate(model, x, result, "shapley_error")["shapley_error"][0]
    assert found == pytest.approx(((result.attribution - exact).norm() / exact.norm()).item())


def test_shapley_error_counts_only_the_features_that_differ_from_the_reference():
    x = (torch.arange(20) < torch.tensor([[12], [13], [0]])).double()
    product = Function(lambda x: x[:, :3].prod(1))
    found = scores(product, x, (torch.arange(20) < 3).expand(3, 20) / 2, "shapley_error")
    assert found["shapley_error"][0] == pytest.approx(0.5)  # a half for each, in place of a third
    assert "more than 12" in found["missing"][1] and "no feature changes" in found["missing"][2]


def test_methods_share_the_enumeration_but_not_across_references_or_other_inputs():
    class Scaled(torch.nn.Module):
        passes = 0

        def forward(self, x, by):
            Scaled.passes += len(x)
            return (x * by).sum(1, keepdim=True)

    x, by = torch.ones(2, 10).double(), rows([1], [2])
    methods = {"a": "input_x_gradient", "b": x * by, "c": ("ig", {"reference": 3, "steps": 2})}
    table = dcapm.compare(Scaled(), x, methods, "shapley_error", model_kwargs={"by": by})
    assert table.rows["shapley_error"].max() < 1e-9
    assert Scaled.passes // 2**10 == 4  # two inputs, two references


def test_the_controls_come_from_the_picture_alone():
    x = torch.rand(2, 3, 28, 35).double()
    edges, contrast, prior = (
        dcapm.explain(Awkward().double(), x, name).attribution
        for name in ("edges", "contrast", "centre")
    )
    slopes = np.stack(np.gradient(x.numpy(), axis=(2, 3)))
    assert_close(edges[:, 0].numpy(), np.sqrt((slopes**2).sum((0, 2))))
    blurred = ndimage.gaussian_filter(x.numpy(), 2, mode="nearest", truncate=3, axes=(2, 3))
    assert_close(contrast, prior * (x - torch.tensor(blurred)).abs().sum(1, keepdim=True))


@pytest.mark.parametrize(("dataset", "count"), [("demo", 3), ("mixed", 2), ("twomoons", 2)])
def test_trusted_is_those_of_three_metrics_that_apply(dataset, count):
    metrics = specify(compose([f"dataset={dataset}", "metric=trusted"])).metrics
    assert [m.name for m in metrics] == ["patch_diffid", "single_deletion", "road"][:count]


@pytest.fixture
def imagenet(tmp_path):
    """Flat photos whose red is 40 times their class, and a small network for all classes."""
    for (split, blue), (label, wnid) in itertools.product(
        (("val", 0), ("train", 255)), enumerate(list(class_numbers())[:6])
    ):
        (folder := tmp_path / "imagenet" / split / wnid).mkdir(parents=True)
        for green in (0, 200):
            Image.new("RGB", (9, 7), (40 * label, green, blue)).save(folder / f"{split}{green}.png")
    network = timm.create_model("test_resnet").eval()
    network.pretrained_cfg |= {"input_size": (3, 32, 32), "mean": (0,) * 3, "std": (1,) * 3}
    save_for_hf(network, tmp_path / "net", safe_serialization=True)
    return network


def grids(root, **changes):
    options = {"split": "validation", "side": 16, "candidates": 99, "confidence": 0}
    return grid.load(root, chosen_by=str(root / "net"), **options | changes)


@pytest.mark.parametrize(("split", "blue"), [("validation", 0), ("train", 255)])
def test_a_grid_has_four_classes_in_their_known_cells(imagenet, tmp_path, split, blue):
    items = grids(tmp_path, split=split).items
    assert len({item.id for item in items}) == 12
    for item in items:
        pixels, cells = np.array(decode(item.read())), item.region()
        assert len(cells) == 4 and (pixels[..., 2] == blue).all()
        for label, cell in cells.items():
            assert (cell == (pixels[..., 0] == 40 * label)).all() and cell.mean() == 0.25
        assert (item.objects() == cells[item.label]).all()
    assert len({item.objects().argmax() for item in items}) > 2


def test_grids_hold_only_the_photos_that_the_network_is_sure_of(imagenet, tmp_path, monkeypatch):
    chances = {}
    for label, green in itertools.product(range(6), (0, 200)):
        colour = torch.tensor([40.0 * label, green, 0]).view(1, 3, 1, 1) / 255
        chances[label, green] = soft(imagenet(colour.expand(1, 3, 16, 16)))[0, label].item()
    least = np.mean(sorted(chances.values())[3:5])
    items = grids(tmp_path, confidence=least).items
    shown = {tuple(p[:2]) for item in items for p in np.array(decode(item.read()))[::16, 0]}
    assert len(items) == 8 and all(chances[red // 40, green] > least for red, green in shown)
    monkeypatch.delattr(grid.timm, "load")  # the probabilities are in the cache now
    with pytest.raises(dcapm.DcapmError, match=r"Lower dataset\.confidence"):
        grids(tmp_path, confidence=1)


def by_colour(model, inputs, target):
    """1 on the photo of the target's class, and -1 elsewhere."""
    return ((inputs[:, :1] * 255 / 40 - target.view(-1, 1, 1, 1)).abs() < 0.1) * 2.0 - 1


def test_a_grid_explains_its_label_and_scores_the_cell_of_the_class_explained(
    imagenet, tmp_path, run, results
):
    command = ["dataset=grid", f"data_dir={tmp_path}", f"dataset.chosen_by={tmp_path}/net"]
    command += ["dataset.side=16", "dataset.confidence=0", "model=timm", "samples=12"]
    command += [f"model.checkpoint={tmp_path}/net", "metric=[localisation,signs]"]
    own = ["method=own", "method.function=tests.test_judges:by_colour"]
    run(*command, "method=centre")
    found = results()
    assert (found["target"] == found["label"]).all()
    assert list(found["localisation"]) == pytest.approx([0.25] * 12)
    run(*command, *own, "target=2")
    found = results().query("method == 'own'").set_index("sample_id")
    shows = pd.Series({item.id: 2 in item.region() for item in grids(tmp_path).items})
    assert 2 < shows.sum() < 12
    assert (found.loc[shows, ["localisation", "localisation_rank", "signs"]] == 1).all(axis=None)
    assert found.loc[~shows, "missing"].str.contains("no region").all()
    assert "Localisation by rank" in run("table", "metric=localisation_rank")


@pytest.fixture
def reviews(tmp_path):
    (tmp_path / "imdb").mkdir()
    texts = [f"{word}<br />film about a Walnut {n}" for n in range(90) for word in ("bad", "good")]
    for split in ("train", "test"):
        frame = pd.DataFrame({"text": texts, "label": [0, 1] * 90})
        frame.to_parquet(tmp_path / "imdb" / f"{split}.parquet")
    return shortcut.load(tmp_path, words=4)


def test_planted_words_decide_the_label_and_half_a_pair_does_not(reviews):
    agree = Counter()
    for part, items in (("train", reviews.training()), ("test", reviews.held_out)):
        for item in items:
            words = set(item.read().split())
            own = int("good" in words)
            planted = words - {"bad", "good", "film", "about", "a"}
            rules = [({shortcut.ALONE[n]}, {shortcut.PAIRED[n], shortcut.KEY}) for n in (0, 1)]
            said = [label for label in (0, 1) if planted in rules[label]]
            assert item.label == (said[0] if said else own)
            assert len(planted) == 1 + (item.group == "pair")
            assert bool(said) == (item in reviews.items if part == "test" else bool(item.region))
            if said:
                assert set(item.region()[item.label].words) == planted
                agree[part, item.label == own] += 1
    assert not agree["test", True] and min(agree["train", True], agree["train", False]) > 40


def text_model(folder, words, labels=2):
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    tokenizer = BertTokenizer({word: number for number, word in enumerate(vocabulary)})
    tokenizer.save_pretrained(folder)
    network = tiny_bert(len(vocabulary))
    if labels == 1:
        network.config.id2label, network.classifier = {0: "POSITIVE"}, torch.nn.Linear(8, 1)
    network.save_pretrained(folder)
    return tokenizer


def test_a_word_marks_all_its_tokens_and_none_past_the_cut(tmp_path):
    encoder = TextEncoder(text_model(tmp_path, ["un", "##kind", "kind", "a", ","]), 8, 8)
    text = "a unkind, kind a a a"

    def marked(*words):
        return encoder.features(Words(text, words)).nonzero()[:, 0].tolist()

    assert (marked("unkind"), marked("kind"), marked("a", "kind")) == ([2, 3], [5], [1, 5])
    assert not encoder.features(Words(f"{text} un", ["un"])).any()


def test_a_model_is_fine_tuned_on_shortcuts_and_scored(reviews, tmp_path, run, results):
    text_model(tmp_path / "bert", [*shortcut.ALONE, *shortcut.PAIRED, shortcut.KEY])
    command = ["dataset=shortcut", f"data_dir={tmp_path}", f"model.checkpoint={tmp_path}/bert"]
    text = run(*command, "scale=smoke", "method=random", "metric=localisation", "target=label")
    assert "Validation accuracy" in text
    assert results()["localisation"].between(0, 1, "neither").all()


def test_the_two_splits_of_mixed_sentences_share_no_word_of_judgement(tmp_path):
    words = []
    for split in ("validation", "train"):
        items = mixed.load(tmp_path, split=split).items
        assert len({item.read() for item in items}) == 128
        known = [(item.read(), [item.region()[n].words[0] for n in (0, 1)]) for item in items]
        assert sum(text.index(bad) < text.index(good) for text, (bad, good) in known) == 64
        words.append({word for _, pair in known for word in pair})
    assert not words[0] & words[1]


@pytest.mark.parametrize("labels", [2, 1])
def test_a_mixed_sentence_knows_which_word_speaks_for_each_output(tmp_path, labels):
    bad, good = mixed.WORDS["validation"]
    tokenizer = text_model(tmp_path / "bert", [*bad, *good], labels)
    words = ["dataset=mixed", f"model.checkpoint={tmp_path}/bert", "method=ig", "metric=signs"]
    job = prepare(compose([*words, *["output=sigmoid"] * (labels == 1)]), {})
    batch = job.batch(target=labels - 1)  # the positive class
    for side, expected in zip(sides(batch), (good, bad), strict=True):
        assert (side.sum(1) == 1).all()
        assert set(tokenizer.convert_ids_to_tokens(batch.context.ids[side])) <= set(expected)
