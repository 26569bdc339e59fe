"""The examples in the README and the docs run, from a built wheel too."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pandas as pd
import pytest
import torch
from matplotlib import pyplot
from packaging.requirements import Requirement
from PIL import Image
from safetensors.torch import save_file
from skimage.data import chelsea
from sklearn.datasets import load_diabetes

import dcapm
from dcapm import cli
from dcapm.run import prepare
from dcapm.run.config import read_config
from dcapm.run.provenance import environment
from tests.conftest import REAL_DATA, ROOT
from tests.networks import Awkward

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]


def blocks(page, language="py(?:thon)?"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def commands(page):
    """The arguments of each call of dcapm in a page's shell blocks."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    calls = (re.match(r"(?:python run\.py|dcapm)( .*|$)", line) for line in lines)
    return [shlex.split(call[1], comments=True) for call in calls if call]


# Two pages add files to the package, and are tested on a wheel that holds those.
OTHER_PAGES = [page for page in PAGES if page not in ("docs/extending.md", "docs/tables.md")]
LARGE = "docs/any-model.md"
RUNS = [
    pytest.param(words, id=" ".join(words)[:60])
    for page in OTHER_PAGES
    for words in commands(page)
    if not set(words) & set(cli.COMMANDS)
]


def local(words):
    """Without what needs a cluster or several GPUs."""
    return [word for word in words if not word.startswith(("hydra", "device=cuda"))]


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """A working folder with the files that the examples take a reader to have."""
    monkeypatch.chdir(tmp_path)
    for folder in ("my_photos", "photos"):
        (tmp_path / folder).mkdir()
        Image.fromarray(chelsea()).save(tmp_path / folder / "cat.jpg")
    (tmp_path / "reviews.csv").write_text("review\nA fine film.\nDull.\n")
    load_diabetes(as_frame=True).frame.to_csv(tmp_path / "diabetes.csv", index=False)
    save_file(torch.nn.Linear(10, 1).state_dict(), tmp_path / "regressor.safetensors")
    (tmp_path / "my_package").mkdir()
    (tmp_path / "my_package" / "nets.py").write_text(
        "from tests.networks import Awkward\ndef Net(): return Awkward(classes=2)\n"
        "import torch\ndef Regressor(): return torch.nn.Linear(10, 1)\n"
    )
    save_file(Awkward(classes=2).state_dict(), tmp_path / "net.safetensors")
    yield tmp_path
    pyplot.close("all")


@pytest.mark.parametrize("last", [1, pytest.param(None, marks=pytest.mark.slow)])
def test_the_examples_of_other_outputs_run(last, workplace):
    """All but the first need large models."""
    Image.fromarray(chelsea()).save("cat_and_dog.jpg")
    names = {}
    for code in blocks(LARGE)[:last]:
        exec(code, names)
        assert set(names["result"].status) == {"ok"}
        assert Image.open(re.search(r'savefig\("(.*?)"', code)[1]).width > 300


@pytest.mark.parametrize("page", [page for page in OTHER_PAGES if blocks(page) and page != LARGE])
def test_the_python_examples_run(page, workplace, run, small):
    run(*small, "method=saliency", "metric=diffid", "samples=2")
    (workplace / "out").rename(workplace / "outputs")
    names = {"dcapm": dcapm, "model": Awkward(), "inputs": torch.rand(2, 3, 16, 16)}
    names["my_function"] = lambda model, inputs, target: inputs
    for code in blocks(page):
        exec(code, names)
        assert set(names["result"].status) == {"ok"} if "result" in names else len(names["rows"])
    for picture in re.findall(r'savefig\("(.*?)"', "".join(blocks(page))):
        assert Image.open(picture).width > 400


@pytest.mark.parametrize("words", RUNS)
def test_every_job_of_a_documented_command_passes_its_checks(words, run, monkeypatch):
    class Checked(Exception):
        """The job got as far as opening its dataset."""

    def stop():
        raise Checked

    def check(values):
        with pytest.raises(Checked):
            prepare.prepare(read_config(values), {})
        jobs.append(values)

    jobs, loader = [], prepare.dataset_loader
    monkeypatch.setattr(prepare, "dataset_loader", lambda *given: loader(*given) and stop)
    monkeypatch.setattr("dcapm.cli.launch._run", check)
    run(*local(words))
    assert jobs or "--help" in words


@pytest.mark.slow
@pytest.mark.parametrize("words", RUNS)
def test_a_documented_command_runs_at_the_smallest_scale(words, run, workplace, results):
    own = {"dataset=demo", "dataset=folder", "dataset=csv", "dataset=table"}
    if not REAL_DATA and any(word.startswith("dataset=") and word not in own for word in words):
        pytest.skip("needs $DCAPM_DATA")
    run(*local(words), "scale=smoke", "samples=2", f"data_dir={REAL_DATA or 'null'}")
    assert "--help" in words or set(results()["status"]) <= {"ok", "empty"}


@pytest.mark.parametrize("words", [w for p in PAGES for w in commands(p) if w[:1] == ["tables"]])
def test_a_documented_call_for_tables_is_understood(words, run):
    assert "dcapm dataset=" in run(*words, "--dry-run") or "--measures" in words


def test_the_documented_sweep_is_listed_tabulated_and_plotted(run, small_model, tmp_path):
    found = commands("docs/running.md")
    sweep, listing, table = found[found.index(["runs"]) - 1 :][:3]
    run(*sweep, *small_model, "method.lr=0.2")
    assert len(run(*listing).splitlines()) == 1 + 3
    run(*table)
    assert {path.suffix for path in (tmp_path / "out" / "tables").iterdir()} >= {".tex", ".png"}


def test_the_constraints_pin_every_dependency_within_its_range():
    lines = (ROOT / "constraints.txt").read_text().lower().replace("_", "-").splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for needed in map(Requirement, project["dependencies"]):
        assert pins[needed.name] in needed.specifier


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The unpacked wheel, with the method and the artefact that the docs add."""
    source, installed = map(tmp_path_factory.mktemp, ("source", "installed"))
    for name in ("dcapm", "conf", "experiments"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    (source / "dcapm/methods/dimmed.py").write_text(blocks("docs/extending.md")[-1])
    (source / "conf/method/dimmed.yaml").write_text(blocks("docs/extending.md", "yaml")[0])
    (source / "experiments/ig_steps.py").write_text(blocks("docs/tables.md")[0])
    build = "from setuptools.build_meta import build_wheel; build_wheel('.')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("*.whl"))) as wheel:
        wheel.extractall(installed)
    shutil.copytree(ROOT / "tests", installed / "tests")  # for the small network
    return installed


def test_the_wheel_holds_its_data_files(installed):
    assert (installed / "dcapm/py.typed").exists()
    published = {path.name for path in ROOT.glob("experiments/published/*/*")}
    assert {path.name for path in installed.glob("dcapm/experiments/published/*/*")} == published


def test_a_new_method_is_two_files_and_the_wheel_runs_outside_the_checkout(installed, small):
    *_, sweep, table = commands("docs/extending.md")
    code = f"""
import sys, torch, dcapm, dcapm.cli
from tests.networks import Function
for sys.argv[1:] in {[[*sweep, *small, "samples=2"], table]}:
    dcapm.cli.main()
print(list(dcapm.load_results()["copies"].dropna()))
x = torch.tensor([[1.0, 2.0]])
print(dcapm.explain(Function(lambda x: (x**2).sum(1)), x, "dimmed", copies=2).attribution.tolist())
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=installed, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-2:] == ["[10.0, 10.0]", "[[1.5, 3.0]]"], done.stderr
    assert "dimmed" in (installed / "outputs/tables/dimmed.tex").read_text()


@pytest.fixture(scope="module")
def tried(installed, tmp_path_factory):
    """An empty folder in which the first part of docs/extending.md has run, on the wheel."""
    folder = tmp_path_factory.mktemp("empty")
    mine, *examples, _ = blocks("docs/extending.md")
    (folder / "mine.py").write_text(mine)
    save_file(Awkward().state_dict(), folder / "net.safetensors")
    small = ["model=module", "model.factory=tests.networks:Awkward", "model.size=16"]
    calls = [[*w, *small, "model.weights=net.safetensors"] for w in commands("docs/extending.md")]
    code = f"""
import sys, torch, dcapm.cli
from tests.networks import Awkward
assert dcapm.__file__.startswith({str(installed)!r})
for sys.argv[1:] in {calls[:-2]}:
    dcapm.cli.main()
model, inputs = Awkward(), torch.rand(6, 3, 16, 16)
{"".join(examples)}
"""
    env = os.environ | {"PYTHONPATH": str(installed)}
    done = subprocess.run(
        [sys.executable, "-P", "-c", code], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return folder


def test_a_function_reaches_a_table_by_both_routes(tried):
    for name, ours in (("table.tex", "Mine"), ("outputs/tables/mine.tex", "dimmed")):
        rows = re.findall(r"^\{\}(.*?) &", (tried / name).read_text(), re.MULTILINE)
        assert rows == ["Method", ours, "DCAPM", "IG", "Grad-CAM"]
    assert "peak_share" in set(pd.read_csv(tried / "outputs/tables/peaks.csv")["score"])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_both_tables_compile(tried):
    body = r"\begin{document}\input{table}\input{outputs/tables/mine}\end{document}"
    (tried / "all.tex").write_text(r"\documentclass{article}\usepackage{booktabs,graphicx}" + body)
    command = ["pdflatex", "-interaction=nonstopmode", "all.tex"]
    done = subprocess.run(command, cwd=tried, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout


def test_the_code_has_one_hash_in_a_checkout_and_in_its_wheel(installed):
    code = "import torch, dcapm.run.provenance as p; print(p.environment(torch.device('cpu')))"
    source = installed.with_name(installed.name.replace("installed", "source"))
    checkout, wheel = (
        subprocess.run([sys.executable, "-c", code], cwd=cwd, capture_output=True, text=True).stdout
        for cwd in (source, installed)
    )
    assert checkout == wheel and "'captum': '" in wheel
    assert environment(torch.device("cpu"))["code"] not in wheel  # which has two more files


@pytest.mark.slow
def test_a_new_artefact_is_one_file(installed, real_data):
    words = [
        "tables",
        "ig_steps",
        "scale=smoke",
        f"data_dir={real_data('flowers')}",
        "output_dir=ig",
    ]
    command = [sys.executable, "-c", "import dcapm.cli; dcapm.cli.main()", *words]
    done = subprocess.run(command, cwd=installed, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "50 steps" in next(installed.glob("ig/report/**/ig_steps.tex")).read_text()
