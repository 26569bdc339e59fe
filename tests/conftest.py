import importlib
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image
from safetensors.torch import save_file

import dcapm
from dcapm import cli
from dcapm.run.runner import _Work
from dcapm.store.writer import Writer
from tests.networks import Awkward, tiny_bert

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
REAL_DATA = os.environ.get("DCAPM_DATA")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    torch.manual_seed(0)
    monkeypatch.setenv("DCAPM_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("DCAPM_DATA", raising=False)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "arrow")


@pytest.fixture
def real_data():
    def folder(name):
        if not REAL_DATA or not Path(REAL_DATA, name).is_dir():
            pytest.skip(f"needs $DCAPM_DATA/{name}")
        return Path(REAL_DATA)

    return folder


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """The real command line, in this process, writing to tmp_path/out."""

    def command(*arguments, code=0, out="out"):
        monkeypatch.setenv("HYDRA_FULL_ERROR", "0")
        monkeypatch.setattr(sys, "argv", ["dcapm", *arguments, f"output_dir={tmp_path}/{out}"])
        try:
            cli.main()
            exit_code = 0
        except SystemExit as stop:
            exit_code = stop.code
        text = "".join(capsys.readouterr())
        if isinstance(exit_code, str):
            exit_code, text = 1, text + exit_code
        assert exit_code == code, text
        assert "Traceback" not in text
        return text

    return command


@pytest.fixture
def results(tmp_path):
    return lambda: dcapm.load_results(tmp_path / "out")


def save_photo(path, seed=0, colour=None):
    pixels = np.random.default_rng(seed).integers(0, 256, (20, 24, 3), dtype=np.uint8)
    if colour is not None:
        pixels = pixels // 4 + np.array(colour, np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


@pytest.fixture
def small_model(tmp_path):
    """Arguments for a user's own small network."""
    save_file(Awkward().state_dict(), tmp_path / "weights.safetensors")
    return [
        "model=module",
        "model.factory=tests.networks:Awkward",
        f"model.weights={tmp_path}/weights.safetensors",
        "model.size=16",
    ]


@pytest.fixture
def small(tmp_path, small_model):
    """Arguments for that network on a folder of five pictures."""
    for number in range(5):
        save_photo(tmp_path / "photos" / f"{number}.png", number)
    return ["dataset=folder", f"dataset.path={tmp_path}/photos", *small_model]


@pytest.fixture(scope="session")
def timm_folder(tmp_path_factory):
    """A very small timm checkpoint on disk."""
    import timm
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("timm")
    network = timm.create_model("test_resnet", num_classes=3)
    network.pretrained_cfg["input_size"] = (3, 32, 32)
    save_for_hf(network, folder, safe_serialization=True)
    return folder


@pytest.fixture(scope="session")
def bert_folder(tmp_path_factory):
    """A very small text classifier on disk."""
    from transformers import BertTokenizer

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("bert")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"!?.,<>", "a", "good", "bad", "film"]
    BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(folder)
    tiny_bert(len(words)).save_pretrained(folder)
    return folder


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A working folder for a user's modules. Calling it forgets them, as a new process would."""

    def forget():
        for name, module in list(sys.modules.items()):
            if str(vars(module).get("__file__") if module else "").startswith(str(tmp_path)):
                del sys.modules[name]
        importlib.invalidate_caches()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("dcapm.report.sheet.save_sheet", lambda *_: None)
    yield forget
    forget()


@pytest.fixture
def work(monkeypatch):
    """Counts the maps and the scores that the runner computes."""
    counts = {"maps": 0, "scores": 0}
    save, keep = Writer.maps, _Work.keep

    def saving(self, keys, found, seconds):
        counts["maps"] += int((~found.failed).sum())
        return save(self, keys, found, seconds)

    def keeping(self, metric, case, scores):
        counts["scores"] += len(scores)
        return keep(self, metric, case, scores)

    monkeypatch.setattr(Writer, "maps", saving)
    monkeypatch.setattr(_Work, "keep", keeping)

    def since_last_time():
        found = tuple(counts.values())
        counts.update(maps=0, scores=0)
        return found

    return since_last_time
