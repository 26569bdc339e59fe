"""Kills, interrupts, rival processes, bad disks, too little memory and damaged files."""

import os
import random
import re
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import dcapm
from dcapm import files
from dcapm.methods import Method
from dcapm.metrics import Metric
from dcapm.models import training
from tests.conftest import ROOT, save_photo
from tests.processes import Command
from tests.test_datasets import make_flowers

IG = ["method=ig", "method.steps=3", "metric=[entropy,diffid]", "batch_size=2"]
COMPARED = ["run", "sample_id", "status", "attribution", "target", "steps", "entropy", "diffid"]


def stored(folder):
    """The rows, after checking that plain pandas reads them and that each has its map."""
    out = folder / "out"
    if not list(out.glob("rows/*.parquet")):
        return pd.DataFrame(columns=COMPARED)
    rows = dcapm.load_results(out)
    assert len(pd.read_parquet(out / "rows")) == len(rows)
    assert not rows.duplicated(["run", "sample_id"]).any()
    assert all(dcapm.load_attribution(row, out).isfinite().all() for _, row in rows.iterrows())
    return rows[COMPARED]


def assert_same(first, second):
    pd.testing.assert_frame_equal(first, second, rtol=1e-3, atol=1e-5)


@pytest.fixture
def many(small, tmp_path):
    for number in range(5, 24):
        save_photo(tmp_path / "photos" / f"{number}.png", number)
    return [*small, *IG, "samples=24"]


@pytest.fixture
def tuning(tmp_path, timm_folder):
    """Twelve steps on planted photos, twice over. Each epoch draws, and the network normalises."""
    make_flowers(tmp_path / "flowers", plural=False)
    recipe = [f"dataset.training.{each}" for each in ("epochs=4", "batch_size=6", "restarts=2")]
    model = ["model=timm", f"model.checkpoint={timm_folder}"]
    return ["dataset=planted", f"data_dir={tmp_path}", *model, *recipe, *IG]


@pytest.mark.parametrize(
    ("kind", "kills"),
    [
        ("run", 1),
        pytest.param("run", 20, marks=pytest.mark.slow),
        pytest.param("sweep", 15, marks=pytest.mark.slow),
        pytest.param("tuning", 15, marks=pytest.mark.slow),
    ],
)
def test_after_a_kill_the_same_command_ends_with_the_same_rows(many, tuning, tmp_path, kind, kills):
    sweep = ["-m", *many, "samples=8", "method.steps=2,3,4"]
    arguments = {"run": many, "sweep": sweep, "tuning": tuning}[kind]
    pause = {"run": 0.04, "sweep": 0.04, "tuning": 0.1}[kind]
    whole = Command(tmp_path / "whole", *arguments, pause=pause)
    start = time.monotonic()
    whole.end()
    seconds, expected, moments = (
        time.monotonic() - start,
        stored(tmp_path / "whole"),
        random.Random(0),
    )
    for number in range(kills):
        folder = tmp_path / str(number)
        first = Command(folder, *arguments, pause=pause)
        time.sleep(seconds * (number + moments.random()) / kills)
        first.kill()
        stored(folder)
        second = Command(folder, *arguments).end()
        assert_same(stored(folder), expected)
        again = {
            k: first.count(k) + second.count(k) - whole.count(k) for k in ("map", "score", "step")
        }
        in_flight = 2 + 2  # samples: the batch being computed, and one being written
        assert 0 <= again["map"] <= in_flight and 0 <= again["score"] <= 2 * in_flight, again
        assert 0 <= again["step"] <= 1 + files.PATIENCE / pause, again
        assert not list(folder.glob("cache/checkpoints/*.unfinished"))


@pytest.mark.parametrize(("layers", "stops"), [("all", (5, 10)), ("head", (2, 9))])
def test_training_that_resumes_gives_the_very_same_weights(
    run, tuning, tmp_path, monkeypatch, layers, stops
):
    command = [*tuning, "metric=none", f"dataset.training.layers={layers}"]
    command += ["dataset.training.agreement=null"] * (layers == "head")
    logits, calls, stop = training._logits, [], None

    def step(*arguments):
        if len(calls) == stop:
            raise KeyboardInterrupt
        calls.append(1)
        return logits(*arguments)

    monkeypatch.setattr(training, "_logits", step)
    monkeypatch.setattr("dcapm.report.sheet.save_sheet", lambda *_: None)
    run(*command)
    (path,), whole = (tmp_path / "cache/checkpoints").glob("*.safetensors"), len(calls)
    expected = {name: tensor.clone() for name, tensor in load_file(path).items()}
    path.unlink()
    calls.clear()
    monkeypatch.setattr(files.Pace, "due", True)
    for more in stops:
        stop = len(calls) + more
        run(*command, code=130)
    stop = None
    assert "from where it stopped" in run(*command)
    assert len(calls) == whole
    torch.testing.assert_close(load_file(path), expected, rtol=0, atol=0)
    path.write_bytes(path.read_bytes()[:-9])
    assert f"{path} is damaged" in run(*command, code=1)


def test_ctrl_c_stops_at_once_and_keeps_what_had_finished(many, tmp_path):
    first = Command(tmp_path, *many, pause=0.05).until("map", 6)
    os.kill(first.process.pid, signal.SIGINT)
    assert "repeat the command" in first.end(130).text
    assert 4 <= len(stored(tmp_path)) <= first.count("map") < 24
    assert first.count("map") + Command(tmp_path, *many).end().count("map") <= 24 + 2
    assert len(stored(tmp_path)) == 24


def test_four_processes_with_overlapping_work_give_the_rows_of_one(many, tmp_path):
    Command(tmp_path / "alone", *many).end()
    parts = [["metric=entropy"], ["metric=diffid"], ["shards=2"], ["samples=9", "batch_size=1"]]
    for command in [Command(tmp_path, *many, *part, pause=0.02) for part in parts]:
        command.end()
    assert_same(stored(tmp_path), stored(tmp_path / "alone"))


@pytest.mark.slow
def test_four_processes_train_one_model(tuning, tmp_path):
    commands = [Command(tmp_path, *tuning, pause=0.05) for _ in range(4)]
    assert sorted(command.end().count("step") for command in commands) == [0, 0, 0, 24]
    assert len(stored(tmp_path)) == 2


def test_a_write_that_fails_is_named_and_spoils_nothing(many, tmp_path):
    Command(tmp_path, *many, "samples=4").end()
    before = stored(tmp_path)
    text = (
        Command(tmp_path, *many, file_size=8000).end(1).text
    )  # a batch's maps fit, and rows do not
    assert f"Could not write {tmp_path}/out/rows/" in text and "File too large" in text
    assert_same(stored(tmp_path), before)
    assert not list(tmp_path.rglob("*.partial"))
    Command(tmp_path, *many).end()
    assert len(stored(tmp_path)) == 24


@pytest.mark.slow
def test_a_full_disk_and_a_read_only_one(many, tmp_path):
    """On a small disk of its own, in a mount namespace, so that it holds for root too."""
    script = """
        mount -t tmpfs -o size=2m none "$DISK" || exit
        go() { "$@" "output_dir=$DISK/out" > "$COPY/$name.txt" 2>&1; echo "$name $?"; }
        keep() { mkdir "$COPY/$name"; cp -r "$DISK/out" "$COPY/$name"; }
        name=first; go "$@" samples=4; keep
        head -c $(( ($(stat -f -c %a "$DISK") - 15) * 4096 )) /dev/zero > "$DISK/ballast"
        name=full; go "$@"; keep
        rm "$DISK/ballast"; mount -o remount,ro "$DISK"
        name=closed; go "$@"
        mount -o remount,rw "$DISK"
        name=last; go "$@"; keep
    """
    (tmp_path / "disk").mkdir()
    env = os.environ | {"DISK": str(tmp_path / "disk"), "COPY": str(tmp_path)}
    command = ["unshare", "-rm", "sh", "-c", script, "sh", sys.executable, "run.py", *many]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    if not done.stdout:
        pytest.skip(f"needs a mount namespace: {done.stderr}")
    assert done.stdout.splitlines() == ["first 0", "full 1", "closed 1", "last 0"]
    for name, cause in (("full", "No space left on device"), ("closed", "Read-only file system")):
        text = (tmp_path / f"{name}.txt").read_text()
        assert cause in text and f"{tmp_path}/disk/out" in text and "Traceback" not in text
    first, full, last = (stored(tmp_path / name) for name in ("first", "full", "last"))
    assert_same(full[:4], first)
    assert_same(last[:4], first)
    assert len(last) == 24


def exhaust_the_cpu():
    torch.empty(2**60, dtype=torch.uint8)


def exhaust_a_gpu():
    raise torch.OutOfMemoryError("CUDA out of memory")


@pytest.mark.parametrize("exhaust", [exhaust_the_cpu, exhaust_a_gpu])
@pytest.mark.parametrize("where", ["method", "metric"])
def test_too_little_memory_shrinks_the_batch(run, many, tmp_path, monkeypatch, where, exhaust):
    stream, score, mapped, room = Method.stream, Metric.score, [], 2

    def streaming(*arguments):
        for batch, found in stream(*arguments):
            if where == "method" and len(mapped) >= 8 and len(batch) > room:
                exhaust()
            mapped.extend(batch.index)
            yield batch, found

    def scoring(metric, case):
        if where == "metric" and metric.name == "diffid" and len(mapped) > 8 and len(case) > room:
            exhaust()
        return score(metric, case)

    monkeypatch.setattr(Method, "stream", streaming)
    monkeypatch.setattr(Metric, "score", scoring)
    monkeypatch.setattr("dcapm.report.sheet.save_sheet", lambda *_: None)
    assert "going on with batch_size=2" in run(*many, "batch_size=8", "samples=20")
    assert sorted(mapped) == list(range(20))
    assert stored(tmp_path).notna().all().all() and len(stored(tmp_path)) == 20
    room = 0
    assert "even for one sample" in run(*many, code=1)
    assert len(stored(tmp_path)) == 20


def test_too_little_memory_for_training_names_the_setting(run, tuning, monkeypatch):
    monkeypatch.setattr(training, "_logits", lambda *_: exhaust_the_cpu())
    assert "Lower dataset.training.batch_size" in run(*tuning, code=1)


def flip_a_bit(path, place):
    data = bytearray(path.read_bytes())
    data[place] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("kind", ["attributions/*", "scores/*", "rows", "runs", "samples"])
def test_one_wrong_bit_in_any_file_is_noticed_and_a_repeat_mends_it(
    run, small, results, tmp_path, kind
):
    def everything():
        rows = results().drop(columns="seconds")
        return rows, dcapm.load_attribution(rows.iloc[0], out).tolist()

    run(*small, *IG, "samples=1")
    out = tmp_path / "out"
    before, (path,) = everything(), out.glob(f"{kind}/*")
    data = path.read_bytes()
    digit = re.search(rb'(?<="entropy": )\d|(?<="seed": )\d|$', data).start()
    place = {"attributions/*": 1000, "rows": data.find(b"folder"), "samples": data.find(b"png")}
    flip_a_bit(path, place.get(kind, digit))
    if kind == "scores/*":  # rows are rebuilt from them
        next(out.glob("rows/*")).unlink()
    else:
        with pytest.raises(dcapm.DcapmError, match=f"{path.name} is damaged"):
            everything()
    assert f"{path} is damaged" in run(*small, *IG, "samples=1")
    pd.testing.assert_frame_equal(everything()[0], before[0])
    assert everything()[1] == before[1] and path.with_name(f".{path.name}.damaged").exists()


@pytest.mark.parametrize("content", [b"", b"\0" * 50, b"[]", b'{"format": 1}'])
def test_damaged_scores_are_computed_again(run, small, results, tmp_path, content):
    run(*small, *IG, "samples=1")
    before, (path,) = results()["diffid"], (tmp_path / "out").glob("scores/*/*")
    path.write_bytes(content)
    next((tmp_path / "out").glob("rows/*")).unlink()
    assert run(*small, *IG, "samples=1").count(f"{path} is damaged") == 1
    assert results()["diffid"].equals(before)


def test_a_changed_picture_of_a_public_dataset_outdates_its_row(
    run, small_model, results, tmp_path
):
    make_flowers(tmp_path / "flowers", plural=False)
    command = ["dataset=flowers", f"data_dir={tmp_path}", *small_model, *IG]
    run(*command)
    save_photo(tmp_path / "flowers" / results()["sample_id"][1], seed=99)
    run(*command, "samples=1")
    assert list(results()["outdated_because"][:2]) == ["", "the sample has changed"]
