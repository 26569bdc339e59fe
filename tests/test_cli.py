"""Help, mistakes in a command, the list of runs, and what a repeated command spares."""

import shlex

import pytest

import dcapm
from dcapm.cli import COMMANDS
from dcapm.cli.arguments import compose
from dcapm.options import GROUPS, choices
from tests.conftest import save_photo

CHEAP = ("method=saliency", "metric=entropy", "samples=2")


def test_help_names_every_choice_and_command_and_the_chosen_options(run):
    words = run("method=ig", "--help").replace(",", " ").split()
    assert {name for group in GROUPS for name in choices(group)} | set(COMMANDS) <= set(words)
    assert "samples=8" in words
    assert any(word.startswith("method.steps=") for word in words)
    assert dcapm.__version__ in run("--version")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tabels", "Did you mean 'tables'"),
        ("method=ig flowers", "typed as key=value"),
        ("method=ig,dcapm", "Add -m"),
        ("metric=road,diffid", "'metric=[a,b]'"),
        ("+metric=road", "without the +"),
        ("+samples=3", "takes no +"),
        ("+dataset.size=3", "this dataset takes none"),
        ("method=ig method.tau=0.2", "belongs to another choice"),
        ("method=captum method.arguments.n=2", "write +method.arguments.n="),
    ],
)
def test_a_mistake_gets_its_remedy(run, arguments, message):
    assert message in run(*arguments.split(), code=1)


def test_a_sweep_says_which_job_each_summary_belongs_to(run, small):
    second = run("-m", "seed=1,2", *small, *CHEAP).split("Job 2: ")[1]
    assert second.startswith("seed=2 ") and second.count("stored already") == 1


def test_a_config_composes_in_this_process():
    config = compose(["dataset=flowers", "scale=paper", "output_dir=é (1), b"])
    assert (config.model["name"], config.samples, config.output_dir) == ("vgg16", 500, "é (1), b")
    with pytest.raises(dcapm.DcapmError, match="Did you mean 'samples'"):
        compose(["sampels=1"])


def test_the_listed_settings_repeat_each_run(run, small, tmp_path):
    assert "No runs are stored" in run("runs")
    run(*small, *CHEAP, "seed=7", "method.power=2")
    (tmp_path / "photos" / "5.png").write_bytes(b"no picture")
    run(*small, "method=ig", "method.steps=2", "metric=diffid", "metric.diffid.fill=blur", code=1)
    _, ig, saliency = run("runs").splitlines()
    assert ig.split()[1] == "6" and "1 failed" in ig and ig.endswith("'metric=[diffid]'")
    assert {"method.steps=2", "metric.diffid.fill=blur"} <= set(ig.split()) and "seed=" not in ig
    name, samples, _, *settings = shlex.split(saliency)
    (tmp_path / "photos" / "5.png").unlink()
    again = run(*settings, f"samples={samples}")
    assert "2 stored already" in again and name in again

    for record in (tmp_path / "out" / "runs").iterdir():
        record.unlink()
    assert run("runs").count("its record or a choice is gone") == 2


def test_a_sheet_is_drawn_again_only_if_it_is_outdated_or_damaged(run, small, tmp_path):
    def sheet():
        run(*small, *CHEAP)
        (path,) = (tmp_path / "out" / "sheets").glob("*.png")
        return path, path.stat().st_mtime_ns, path.read_bytes()

    path, _, drawn = first = sheet()
    assert sheet() == first
    path.write_bytes(drawn[:-500])
    assert sheet()[2] == drawn
    for number in range(5):
        save_photo(tmp_path / "photos" / f"{number}.png", 9 + number)
    assert sheet()[2] != drawn


def test_a_list_replaces_a_default_that_depends_on_the_scale(run, small, results):
    run("-m", *small, "method=saliency", "metric=diffid", "metric.diffid.fractions=[0.5],[0.2,0.4]")
    assert {tuple(value) for value in results()["diffid.fractions"]} == {(0.5,), (0.2, 0.4)}
