"""The docs' examples run, from a built wheel too."""

import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.conftest import ROOT


def blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("code", blocks("docs/python.md"), ids=["pictures", "texts"])
def test_the_python_examples_run(code):
    names = {}
    exec(code, names)
    assert set(names["result"].status) == {"ok"}


def test_a_new_method_is_two_files_and_the_wheel_runs_outside_the_checkout(tmp_path, small):
    source, installed = tmp_path / "source", tmp_path / "installed"
    for name in ("dcapm", "conf", "experiments"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    (source / "dcapm/methods/dimmed.py").write_text(blocks("docs/extending.md")[0])
    (source / "conf/method/dimmed.yaml").write_text(blocks("docs/extending.md", "yaml")[0])
    build = "from setuptools.build_meta import build_wheel; build_wheel('.')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("*.whl"))) as wheel:
        wheel.extractall(installed)
    shutil.copytree(ROOT / "tests", installed / "tests")  # for the small network
    code = """
import torch, dcapm, dcapm.cli
from tests.networks import Function
dcapm.cli.main()
print(list(dcapm.load_results()["copies"]))
x = torch.tensor([[1.0, 2.0]])
print(dcapm.explain(Function(lambda x: (x**2).sum(1)), x, "dimmed", copies=2).attribution.tolist())
"""
    command = [sys.executable, "-c", code, *small, "method=dimmed", "samples=2"]
    done = subprocess.run(command, cwd=installed, capture_output=True, text=True)
    assert done.stdout.splitlines()[-2:] == ["[10, 10]", "[[1.5, 3.0]]"], done.stderr
