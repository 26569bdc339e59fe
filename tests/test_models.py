"""Loading and fine-tuning models."""

import json
import os

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from dcapm.data import Dataset
from dcapm.models.labels import imagenet_classes, match_classes, numbers, tally
from dcapm.report.summary import group_accuracy
from tests.conftest import save_photo
from tests.networks import Awkward

QUICK = ["method=saliency", "metric=none", "samples=2"]


def training_record(tmp_path):
    (path,) = (tmp_path / "cache" / "checkpoints").glob("*.safetensors")
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["training"]), load_file(path)


@pytest.fixture
def flowers(tmp_path, timm_folder):
    """Five classes that their colour gives away."""
    colours = [(190, 0, 0), (0, 190, 0), (0, 0, 190), (190, 190, 0), (0, 190, 190)]
    for name, colour in zip(
        ("daisy", "dandelion", "rose", "sunflower", "tulip"), colours, strict=True
    ):
        for number in range(16):
            save_photo(tmp_path / "data" / "flowers" / name / f"{number}.png", number, colour)
    model = ["model=timm", f"model.checkpoint={timm_folder}"]
    return ["dataset=flowers", f"data_dir={tmp_path}/data", *model, *QUICK]


def test_quick_trains_the_head_once(run, flowers, results, tmp_path):
    command = [*flowers, "dataset.training.lr=0.3", "dataset.training.epochs=60"]
    assert "Training flowers-timm on 72 samples" in run(*command)
    record, tensors = training_record(tmp_path)
    assert (record["accuracy"], record["validation"]) == (1, 8)
    assert set(tensors) == {"fc.weight", "fc.bias"}
    again = run(*command)
    assert "Training" not in again and "2 stored already" in again
    assert "Validation accuracy 1.0000" in again
    assert results()["predicted"].equals(results()["label"])
    save_photo(tmp_path / "data" / "flowers" / "rose" / "new.png")
    assert "Training" in run(*command)


def test_a_small_head_gets_a_rate_that_trains_it(run, flowers, tmp_path):
    run(*flowers, "dataset.training.epochs=60")
    record, tensors = training_record(tmp_path)
    assert record["recipe"]["lr"] == float(f"{5 / tensors['fc.weight'].shape[1]:.1g}")
    assert record["accuracy"] == 1


@pytest.mark.parametrize("native", [True, False])
def test_training_uses_bfloat16_where_it_is_native(run, flowers, tmp_path, monkeypatch, native):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    run(*flowers, "scale=published", "dataset.training.epochs=1")
    record, tensors = training_record(tmp_path)
    assert record["recipe"].get("precision") == ("mixed" if native else None)
    assert {t.dtype for t in tensors.values() if t.is_floating_point()} == {torch.float32}


def test_paper_trains_the_whole_network(run, flowers, timm_folder, tmp_path):
    run(*flowers, "scale=paper", "dataset.training.lr=0.01", "dataset.training.epochs=15")
    record, tensors = training_record(tmp_path)
    assert record["accuracy"] == 1
    first = next(iter(before := load_file(timm_folder / "model.safetensors")))
    assert set(tensors) == set(before) and not torch.equal(tensors[first], before[first])


def test_a_text_model_is_trained_by_the_same_loop(run, bert_folder, tmp_path):
    import pandas as pd

    (tmp_path / "imdb").mkdir()
    for split in ("train", "test"):
        table = pd.DataFrame({"text": ["a bad film", "good"] * 16, "label": [0, 1] * 16})
        table.to_parquet(tmp_path / "imdb" / f"{split}.parquet")
    model = ["model=bert_base", f"model.checkpoint={bert_folder}"]
    recipe = ["dataset.training.lr=0.02", "dataset.training.epochs=20"]
    assert "Validation accuracy 1.0000" in run(
        "dataset=imdb", f"data_dir={tmp_path}", *model, *recipe, *QUICK
    )


@pytest.mark.parametrize(("name", "least"), [("twomoons", 0.9), ("circles", 0.995)])
@pytest.mark.parametrize(
    "seed", [42, *(pytest.param(s, marks=pytest.mark.slow) for s in range(20))]
)
def test_the_toy_network_reaches_the_papers_accuracy(run, tmp_path, name, least, seed):
    run(f"dataset={name}", f"seed={seed}", *QUICK)
    record, tensors = training_record(tmp_path)
    assert record["accuracy"] >= least
    assert [tuple(tensors[f"{n}.weight"].shape) for n in (0, 2, 4)] == [(4, 3), (4, 4), (2, 4)]


def test_a_hugging_face_vision_transformer_in_a_folder(run, small, results, tmp_path):
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor

    from dcapm.models import huggingface

    shape = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
    ViTForImageClassification(ViTConfig(**shape, image_size=32)).save_pretrained(tmp_path / "vit")
    size = {"height": 32, "width": 32}
    processor = ViTImageProcessor(size=size, image_mean=[0.1, 0.2, 0.3], image_std=[0.5, 0.4, 0.25])
    processor.save_pretrained(tmp_path / "vit")
    encoder = huggingface.load(
        "picture", None, checkpoint=str(tmp_path / "vit"), max_tokens=9
    ).encoder
    assert encoder.normalisation.mean == pytest.approx([0.1, 0.2, 0.3], abs=1e-5)
    assert encoder.normalisation.std == pytest.approx([0.5, 0.4, 0.25], abs=1e-5)
    command = [
        *small[:2],
        "model=huggingface",
        f"model.checkpoint={tmp_path}/vit",
        "metric=entropy",
    ]
    run(*command, "method=gradcam")
    assert results()["entropy"].notna().any()
    assert "needs a convolutional network" in run(*command, "method=fullgrad", code=1)


def test_a_checkpoint_without_a_head_is_refused(run, bert_folder, tmp_path):
    from transformers import AutoModel, AutoTokenizer

    for kind in (AutoModel, AutoTokenizer):
        kind.from_pretrained(bert_folder).save_pretrained(tmp_path / "bare")
    (tmp_path / "t.csv").write_text("text\na good film\n")
    command = ["dataset=csv", f"dataset.path={tmp_path}/t.csv", f"model.checkpoint={tmp_path}/bare"]
    assert "is no classifier" in run(*command, code=1)


def test_pickled_code_in_a_weights_file_is_not_run(run, small, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(Trap(), tmp_path / "trap.pt")
    assert "never run" in run(*small, f"model.weights={tmp_path}/trap.pt", code=1)
    assert not (tmp_path / "ran").exists()
    torch.save({"state_dict": torch.nn.DataParallel(Awkward()).state_dict()}, tmp_path / "good.pt")
    assert "2 ok" in run(*small, *QUICK, f"model.weights={tmp_path}/good.pt")


@pytest.mark.parametrize(
    ("ours", "models", "expected"),
    [
        (
            ["n01443537", "tench", "Great_White_Shark", "unicorn"],
            imagenet_classes(),
            [1, 0, 2, None],
        ),
        (["cats", "dogs"], numbers(2), [0, 1]),
        (["a", "b"], ["cat", "dog"], [None, None]),
        (["0", "1"], ["NEGATIVE", "POSITIVE"], [0, 1]),
        (["1", "2"], ["NEGATIVE", "POSITIVE"], [None, None]),
    ],
)
def test_a_users_classes_are_matched_only_where_that_is_safe(ours, models, expected):
    assert match_classes(Dataset([], ours, numbered=False), models) == expected


def test_the_constant_answer_on_waterbirds():
    from dcapm.data.waterbirds import GROUPS, SHARES

    sizes = zip(GROUPS, (0, 0, 1, 1), (2255, 2255, 642, 642), strict=True)
    counts = tally((group, label, 0) for group, label, size in sizes for _ in range(size))
    assert [right / size for right, size, _ in counts.values()] == [1, 1, 0, 0]
    assert group_accuracy(counts, SHARES)[-1].strip() == (
        "Worst group 0.0000; weighted by the official training shares 0.7679; "
        "a constant answer 0.7784"
    )


def test_resnet18_on_real_imagenet_photos(run, real_data, results):
    data = f"data_dir={real_data('imagenet')}"
    run("dataset=imagenet", data, "model=resnet18", "method=centre", "metric=none", "samples=200")
    assert (results()["predicted"] == results()["label"]).mean() > 0.62
