"""Input past a limit, runs of ten times the usual size, odd models, and files that carry code."""

import json
import os
import shutil
import struct
import zlib

import pytest
import torch

import dcapm
from dcapm.data.ahead import ahead
from dcapm.methods.registry import load_method
from dcapm.store import writer
from tests.conftest import save_photo
from tests.networks import Awkward
from tests.processes import Command
from tests.test_contracts import METHODS

QUICK = ["method=saliency", "metric=entropy"]
CAP = 600_000_000  # bytes


def blank_png(width, height):
    """One bit per pixel: a few kilobytes that decode to hundreds of megabytes."""
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0),
        b"IDAT": zlib.compress(bytes((1 + (width + 7) // 8) * height)),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks.items()
    )


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def test_pictures_past_the_limits_fail_alone_under_a_memory_cap(small, tmp_path):
    for name, size in {
        "large": (13_000, 13_000),
        "huge": (20_000, 20_000),
        "thin": (10**8, 1),
    }.items():
        (tmp_path / "photos" / f"{name}.png").write_bytes(blank_png(*size))
    sparse(tmp_path / "photos" / "film.tif", 2**33)
    text = Command(tmp_path, *small, *QUICK, "samples=9", memory=CAP).end(1).text
    assert text.count("more than 150,000,000 pixels, or 100,000 along a side") == 3
    assert "film.tif: the file is larger than 1 GiB" in text
    assert "5 ok" in text and "Warning" not in text


@pytest.mark.slow
def test_pictures_at_the_limit_are_explained_in_2_gb(small, tmp_path):
    for name in "abc":
        (tmp_path / "photos" / f"{name}.png").write_bytes(blank_png(15_000, 10_000))
    assert "8 ok" in Command(tmp_path, *small, *QUICK, memory=2 * 10**9).end().text


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("method.mask_size=100000", "between 1 and 1024"),
        ("model.size=100000", "between 8 and 4096"),
    ],
)
def test_sizes_past_the_limits_are_refused_under_a_memory_cap(small, tmp_path, argument, message):
    assert message in Command(tmp_path, *small, argument, memory=CAP).end(1).text


def test_a_csv_past_the_limit_is_refused_under_a_memory_cap(tmp_path):
    sparse(tmp_path / "t.csv", 2**33)
    command = Command(tmp_path, "dataset=csv", f"dataset.path={tmp_path}/t.csv", memory=CAP)
    assert "larger than 1 GiB" in command.end(1).text


@pytest.mark.slow
def test_a_text_of_50_megabytes_is_cut_under_a_memory_cap(bert_folder, tmp_path):
    (tmp_path / "t.csv").write_text("text\n" + "a bad film " * 4_500_000)
    arguments = ["dataset=csv", f"dataset.path={tmp_path}/t.csv", f"model.checkpoint={bert_folder}"]
    text = Command(tmp_path, *arguments, *QUICK, memory=3 * CAP).end().text
    assert "1 cut to its first 128 tokens" in text


@pytest.mark.slow
def test_ten_times_the_samples_take_little_more_memory(small, tmp_path):
    for number in range(5, 5000):
        save_photo(tmp_path / "photos" / f"{number}.png", number)
    arguments = [*small, "model.size=96", "method=saliency", "metric=[entropy,completeness]"]
    usual, large = (
        Command(tmp_path / str(n), *arguments, f"samples={n}").end() for n in (500, 5000)
    )
    assert len(dcapm.load_results(tmp_path / "5000/out")) == large.count("map") == 5000
    assert large.peak_megabytes < usual.peak_megabytes + 100  # the added maps alone are 500


def test_rows_are_not_rewritten_for_every_batch(run, small, monkeypatch):
    save, sizes = writer.save_rows, []
    monkeypatch.setattr(writer, "save_rows", lambda *a: sizes.append(len(a[2])) or save(*a))
    monkeypatch.setattr("dcapm.files.PATIENCE", 600)
    run(*small, *QUICK, "batch_size=1")
    assert sizes == [5]


def test_reading_ahead_keeps_the_order_and_its_distance():
    numbers = iter(range(100))
    squares = ahead(lambda n: n * n, numbers, 5)
    assert [next(squares) for _ in range(3)] == [0, 1, 4]
    assert next(numbers) == 3 + 5


FAULTS = {
    "nan": (lambda z: z * torch.nan, "NaN or infinite"),
    "softmax": (lambda z: z.softmax(1), "Remove its last softmax"),
    "log_softmax": (lambda z: z.log_softmax(1), "Remove its last softmax"),
    "a_table": (lambda z: z[:, None].expand(-1, 2, -1), "a row of outputs per input"),
    "detached": (lambda z: z.detach(), "no gradient"),
    "detached_before_the_head": (
        lambda z: z.detach() * torch.ones(1, requires_grad=True),
        "no gradient",
    ),
}


class Faulty(Awkward):
    def __init__(self, fault):
        super().__init__()
        self.fault = FAULTS[fault][0]

    def forward(self, x):
        return self.fault(super().forward(x))


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("method", [name for name, kind in METHODS if kind == "picture"])
@pytest.mark.parametrize("count", [1, 3])
def test_no_method_gives_a_map_for_a_faulty_model(method, fault, count):
    chosen, x = load_method(method, "picture", {}, "smoke"), torch.rand(count, 3, 8, 8)
    reference = torch.rand(9, 3, 8, 8) if chosen.needs_pool else None
    if method in ("random", "centre", "edges", "contrast") and "detached" in fault:  # no gradient
        assert dcapm.explain(Faulty(fault), x, method).status == ["ok"] * count
        return
    own = {
        "gradcam": "|no feature map that the logit depends on",
        "captum": "|require grad|the graph",
    }
    message = FAULTS[fault][1] + (own.get(method, "") if "detached" in fault else "")
    message += "|needs a transformer" * (method == "libra_fullgrad")
    with pytest.raises(dcapm.DcapmError, match=message):
        dcapm.explain(Faulty(fault), x, method, None, reference, **chosen.options)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_run_stores_no_map_for_a_faulty_model(run, small, tmp_path, fault):
    model = [f"model.factory={__name__}:Faulty", f"+model.arguments.fault='{fault}'"]
    assert FAULTS[fault][1] in run(*small, *model, "scale=smoke", code=1)
    assert not list((tmp_path / "out").glob("attributions/*/*"))


class Trap:
    def __init__(self, mark):
        self.mark = str(mark)

    def __reduce__(self):
        return os.mkdir, (self.mark,)


@pytest.fixture
def texts(tmp_path):
    (tmp_path / "t.csv").write_text("text\na good film\n")
    return ["dataset=csv", f"dataset.path={tmp_path}/t.csv"]


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_a_pickle_in_a_checkpoint_folder_is_not_run(
    run, texts, timm_folder, bert_folder, tmp_path, library
):
    folder = shutil.copytree(timm_folder if library == "timm" else bert_folder, tmp_path / "model")
    (folder / "model.safetensors").unlink()
    torch.save({"weight": Trap(tmp_path / "ran")}, folder / "pytorch_model.bin")
    data = ["model=timm"] if library == "timm" else texts
    text = run(*data, f"model.checkpoint={folder}", code=1)
    assert not (tmp_path / "ran").exists()
    assert "never run" in text


def test_code_that_comes_with_a_checkpoint_is_not_run(run, texts, bert_folder, tmp_path):
    folder = shutil.copytree(bert_folder, tmp_path / "model")
    (folder / "own.py").write_text(f"import os\nos.mkdir({str(tmp_path / 'ran')!r})\n")
    classes = {"AutoConfig": "own.Config", "AutoModelForSequenceClassification": "own.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    assert "custom code" in run(*texts, f"model.checkpoint={folder}", code=1)
    assert not (tmp_path / "ran").exists()
