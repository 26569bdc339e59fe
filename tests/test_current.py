"""A table is of the data, network and code as last run, whatever the store held before."""

import random
import shutil
from pathlib import Path

import pandas as pd
import pytest
from safetensors.torch import save_file
from torch import nn

import dcapm
from dcapm.cli.arguments import compose
from dcapm.hashing import seeded
from dcapm.run.prepare import prepare
from dcapm.study.results import same_samples
from tests.conftest import save_photo

NETWORK = """
from torch import nn
from parts.squash import squash
class Net(nn.Linear):
    def __init__(self):
        super().__init__(192, 2)
    def forward(self, x):
        return super().forward(squash(x.flatten(1)))
"""
SQUASH = """
def squash(x):
    return (float(open("gain.txt").read()) * x).tanh() + {} * (x > 2).all(1, True)
"""
MINE = """
def shifted(model, inputs, target, by=0.0):
    from amount import AMOUNT
    return inputs.abs() + by + AMOUNT + float(open("offset.txt").read())
def total(model, inputs, maps, target):
    return maps.sum() * float(open("unit.txt").read())
"""
MODEL = ["model=module", "model.factory=net:Net", "model.weights=net.safetensors", "model.size=8"]
PHOTOS = ["dataset=folder", "dataset.path=photos", *MODEL, "model.names=[cat,dog]"]
METRICS = ["metric=[diffid,entropy,own]", "metric.own.function=mine:total"]


@pytest.fixture
def project(home, run):
    """The command line, as a new process each time, in a folder of a user's code and photos."""
    Path("parts").mkdir()
    files = {"net.py": NETWORK, "parts/squash.py": SQUASH.format(0), "mine.py": MINE}
    files |= {"amount.py": "AMOUNT = 0", "gain.txt": "1", "offset.txt": "0", "unit.txt": "1"}
    for name, text in files.items():
        Path(name).write_text(text)
    retrain()
    for number in range(6):
        save_photo(Path("photos", ("cat", "dog")[number % 2], f"{number}.png"), number)
    return lambda *words, **options: home() or run(*words, **options)


def retrain():
    save_file(nn.Linear(192, 2).state_dict(), "net.safetensors")


def table(out="out"):
    return pd.read_csv(f"{out}/tables/sweep.csv")


def edit(choice):
    photo, number = choice.choice(sorted(Path("photos").glob("*/*"))), choice.randrange(1, 4)

    def relabel():
        (other := Path("photos", choice.choice(["cat", "dog", "owl"]))).mkdir(exist_ok=True)
        photo.rename(other / photo.name)

    choice.choice(
        [
            lambda: save_photo(photo, 50 + number),
            lambda: save_photo(photo.with_name(f"new{number}.png"), 90 + number),
            photo.unlink,
            relabel,
            retrain,
            lambda: Path("parts/squash.py").write_text(SQUASH.format(number)),
            lambda: Path("amount.py").write_text(f"AMOUNT = {number}"),
            *(
                lambda name=name: Path(f"{name}.txt").write_text(str(number))
                for name in ("gain", "offset", "unit")
            ),
        ]
    )()


SEEDS = [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 60))]


@pytest.mark.parametrize("seed", SEEDS)
def test_after_any_edits_and_runs_the_table_is_that_of_a_fresh_store(project, seed):
    choice = random.Random(seed)
    methods = [["method=saliency"], ["method=eg", "method.references=2"]]
    methods += [["method=own", "method.function=mine:shifted", f"method.by={n}"] for n in (0, 1)]
    options = [[], [], ["model.names=[dog,cat]"], ["metric.diffid.fill=blur"], ["seed=1"]]
    for _ in range(7):
        samples = f"samples={choice.randrange(2, 9)}"
        project(*PHOTOS, *METRICS, *choice.choice(methods), *choice.choice(options), samples)
        for _ in range(choice.randrange(3)):
            edit(choice)
    sweep = ["-m", *PHOTOS, *METRICS, "method=saliency,eg,own", "method.function=mine:shifted"]
    sweep += ["method.by=0,1", f"samples={choice.randrange(2, 9)}"]
    for out in ("out", "fresh"):
        project(*sweep, out=out)
        project("table", *sweep, out=out)
    pd.testing.assert_frame_equal(table(), table("fresh"), rtol=1e-4, atol=1e-6)
    assert table()["row"].nunique() == 4


@pytest.mark.parametrize("seed", SEEDS)
def test_one_run_after_any_edits_leaves_no_stale_row_current_in_another(project, seed):
    choice, first = random.Random(seed), [*PHOTOS, "method=saliency", "metric=[diffid,entropy]"]
    project(*first)
    for _ in range(2):
        edit(choice)
    project(*PHOTOS, "method=centre", "metric=none", "samples=1")
    project(*first, out="fresh")
    columns = ["sample_id", "position", "label", "score_start", "diffid_accuracy", "entropy"]
    kept = dcapm.load_results("out").query("method == 'saliency' and ~outdated")[columns]
    fresh = dcapm.load_results("fresh").set_index("sample_id", drop=False).loc[kept["sample_id"]]
    assert kept.to_csv(index=False, float_format="%.4g") == fresh[columns].to_csv(
        index=False, float_format="%.4g"
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [("parts/squash.py", SQUASH.format(1)), ("gain.txt", "1.01")],
    ids=["a branch that noise does not reach", "no source"],
)
def test_an_edited_network_is_another_network_until_the_edit_is_undone(project, work, name, text):
    command, before = [*PHOTOS, "method=saliency", "metric=entropy"], Path(name).read_text()
    project(*command, "samples=3")
    Path("parts/squash.py").write_text(SQUASH.format(0) + "# a comment\n")
    assert "3 stored already" in project(*command, "samples=3")
    Path(name).write_text(text)
    assert "0 stored already" in project(*command)
    lines = project("runs").splitlines()[1:]
    assert sorted(
        "(3 outdated)" in line and "the network has changed" in line for line in lines
    ) == [False, True]
    assert len({line.split(" dataset=")[0].split()[-1] for line in lines}) == 2  # their weights
    Path(name).write_text(before)
    assert "3 stored already" in project(*command, "samples=3")
    project("table")
    assert list(table()["n"]) == [3] and work()[0] == 3 + 6


@pytest.mark.parametrize(("name", "text"), [("amount.py", "AMOUNT = 1"), ("offset.txt", "1")])
def test_an_edited_function_is_run_again(project, work, name, text):
    command = [*PHOTOS, "method=own", "method.function=mine:shifted", *METRICS]
    project(*command)
    assert "6 stored already" in project(*command) and work() == (6, 18)
    Path("unit.txt").write_text("2")
    project(*command)
    assert work() == (0, 6)
    Path(name).write_text(text)
    project(*command)
    assert work() == (6, 18) and dcapm.load_results("out")["outdated"].sum() == 6


def test_a_function_whose_draws_no_seed_reaches_still_resumes(project):
    Path("wild.py").write_text(
        "import numpy\ndef f(m, x, t): return numpy.random.default_rng().random(x.shape)"
    )
    command = [*PHOTOS, "method=own", "method.function=wild:f", "metric=entropy"]
    project(*command, "samples=2")
    assert "2 stored already" in project(*command)


@pytest.fixture
def texts(run, bert_folder, home):
    def save(name, *rows):
        pd.DataFrame(rows, columns=["text", "label"]).to_csv(name, index=False)

    save("a.csv", *[("a good film" + " !" * n, "positive") for n in range(8)])
    save("b.csv", *[("a bad film" + " ?" * n, "positive") for n in range(8)])
    words = ["dataset=csv", f"model.checkpoint={bert_folder}", "metric=[entropy,diffid]"]
    return lambda *more, **options: run(*more, *words, **options)


def test_replaced_texts_do_not_pair_with_the_old_ones(texts):
    texts("dataset.path=a.csv", "method=saliency")
    shutil.copy("b.csv", "a.csv")
    texts("dataset.path=a.csv", "method=random")
    assert "Left out 8 rows, because the sample has changed" in texts("table")
    assert set(table()["row"]) == {"Random"}


def test_rows_from_two_machines_pair_only_on_the_same_content():
    first = pd.DataFrame({"content": ["a", "b", None, "d"]}, list("1234"))
    second = pd.DataFrame({"content": ["d", "c", "other", "a"]}, list("4321"))
    assert list(same_samples({0: first, 1: second})[1].index) == ["1", "3", "4"]


def test_two_files_are_two_blocks(texts):
    sweep = ["-m", "dataset.path=a.csv,b.csv", "method=saliency,random"]
    texts(*sweep)
    texts("table", *sweep)
    assert [block.split()[-1] for block in table()["block"].unique()] == [
        "dataset.path=a.csv",
        "dataset.path=b.csv",
    ]
    texts("table", "dataset.path=./b.csv")
    assert table()["block"].nunique() == 1


def test_means_are_over_the_data_as_last_run(texts):
    command = ["dataset.path=a.csv", "method=saliency"]
    texts(*command)
    rows = pd.read_csv("a.csv")
    rows.assign(label=["positive"] * 5 + ["negative"] * 3).to_csv("a.csv", index=False)
    texts(*command, "samples=2")
    texts("table")
    assert set(table()["n"]) == {5}
    rows[:2].to_csv("a.csv", index=False)
    texts(*command)
    texts("table")
    stored = dcapm.load_results("out")
    assert set(table()["n"]) == {2} and list(stored["outdated"]) == [False] * 2 + [True] * 6
    assert dcapm.load_attribution(stored.iloc[-1], "out").any()


def test_a_renamed_class_folder_counts_once(project):
    project(*PHOTOS, "method=saliency")
    Path("photos/dog").rename("photos/Dog")
    project(*PHOTOS, "method=saliency")
    project("table", "metric=entropy")
    assert list(table()["n"]) == [6] and len(dcapm.load_results("out")) == 9


@pytest.mark.parametrize(
    ("arguments", "steps"),
    [
        ("method.steps=range(1,4)", [1, 2, 3]),
        ("method.steps=choice(2,5)", [2, 5]),
        ("method=glob(i*) ++method.steps=5", [5]),
        ("model.names=[cat,dog] method.steps=2", [2]),
        ("model.mean=[0.485,0.456,0.406] model.arguments={} method.power=1", [1, 2, 3, 4, 5]),
        ("pool_size=7 hydra/launcher=joblib shards=2 shard=range(2) method.steps=1", [1]),
        ("metric.diffid.fill=blur", [4]),
        ("scale=paper method.steps=3 metric.diffid.fill=mean", [3]),
    ],
)
def test_a_table_reads_its_arguments_as_a_run_does(project, arguments, steps):
    common = [*PHOTOS, "method=ig", "metric=diffid", "metric.diffid.fractions=[0.5]", "samples=2"]
    project("-m", *common, "method.steps=1,2,3,5", out="res, final")
    project(*common, "method.steps=4", "metric.diffid.fill=blur", out="res, final")
    assert not Path("res").exists()
    project("table", *arguments.split(), "metric=steps", out="res, final")
    assert sorted(table("res, final")["mean"]) == steps


def test_a_table_says_what_it_was_asked_for_and_lacks(project):
    project(*PHOTOS, "method=saliency", "metric=entropy")
    assert "Not stored: method=ig." in project("table", "method=saliency,ig")
    assert "Stored: [" in project("table", "model.names=[dog,cat]", code=1)


def test_a_path_with_a_comma_is_one_path_unless_it_may_be_two(project):
    command = ["-m", *PHOTOS, "dataset.path=a,b", "method=centre", "metric=none"]
    shutil.copytree("photos", "a,b")
    assert project(*command).count("Job ") == 1
    for name in "ab":
        shutil.copytree("photos", name)
    assert "names one path, and also several" in project(*command, code=1)


@pytest.mark.parametrize(
    "change",
    [
        "seed=1",
        "target=1",
        "reference=zero",
        "scale=smoke",
        "scale=paper",
        "pool_size=3",
        "samples=1",
        "batch_size=2",
        "shards=2",
        "device=cpu",
        "method=ig",
        "method.power=2",
        "model.size=8",
        "metric.diffid.fill=blur",
        "metric=[diffid,entropy]",
        "dataset.path=photos/cat",
        "dataset.path=./photos/",
    ],
)
@pytest.mark.parametrize("method", ["saliency", "eg"])
def test_settings_and_content_agree_on_what_the_same_run_is(project, method, change):
    words = [*PHOTOS, f"method={method}", "metric=diffid", "pool_size=4"]
    first, second = (prepare(compose([*words, *more]), {}) for more in ([], [change]))
    assert (first.run == second.run) == (first.spec.signature == second.spec.signature)


def test_two_metrics_of_one_name_share_no_column(project):
    Path("other.py").write_text("def total(model, inputs, maps, target): return 1000")
    project(*PHOTOS, "method=saliency", "metric=own", "metric.own.function=mine:total")
    project(*PHOTOS, "method=random", "metric=own", "metric.own.function=other:total")
    assert "Two metrics are called total" in project("table", code=1)
    project("table", "metric=own", "metric.own.function=mine:total")
    assert list(table()["row"]) == ["Saliency"]
    assert "Did you mean 'mine:total'" in project("table", "metric.own.function=mine:totl", code=1)


def test_a_moved_folder_keeps_its_maps(project, work):
    project(*PHOTOS, "method=saliency")
    Path("photos").rename("moved")
    project(*PHOTOS, "dataset.path=moved", "method=saliency")
    assert work()[0] == 6 and dcapm.load_results("out")["weights"].nunique() == 1


def test_an_option_that_is_not_the_default_is_always_in_the_label(project):
    project(*PHOTOS, "method=ig", "method.steps=1", "metric=entropy")
    project("table")
    assert list(table()["row"]) == ["IG steps=1"]


def test_running_one_function_of_an_edited_module_outdates_the_others(project):
    project(*PHOTOS, "method=own", "method.function=mine:shifted", "metric=none")
    Path("amount.py").write_text("AMOUNT = 5")
    project(*PHOTOS, "method=centre", *METRICS)
    assert set(dcapm.load_results("out").query("outdated")["method"]) == {"own"}


def test_rows_are_outdated_with_the_photos_that_they_draw_references_from(project):
    project(*PHOTOS, "method=eg", "method.references=2", "metric=none", "samples=2")
    last = Path(
        "photos", seeded([f"{p.parent.name}/{p.name}" for p in Path().glob("photos/*/*")], 42)[-1]
    )
    save_photo(last, 77)
    project(*PHOTOS, "method=centre", "metric=none", "samples=1")
    assert list(dcapm.load_results("out").query("outdated")["method"]) == ["eg", "eg"]


def test_rows_that_were_copied_here_are_checked_too(project):
    project(*PHOTOS, "method=saliency", "metric=none")
    shutil.rmtree("out/samples")
    for number, photo in enumerate(Path().glob("photos/*/*")):
        save_photo(photo, 20 + number)
    project(*PHOTOS, "method=centre", "metric=none", "samples=1")
    assert dcapm.load_results("out")["outdated"].sum() == 6


def test_a_function_that_fails_on_noise_is_probed_on_a_sample(project):
    Path("picky.py").write_text(
        "def f(m, x, t):\n assert x.min() > -2.2\n return x + int(open('offset.txt').read())"
    )
    command = [*PHOTOS, "method=own", "method.function=picky:f", "metric=none"]
    project(*command)
    Path("offset.txt").write_text("3")
    assert "0 stored already" in project(*command)
