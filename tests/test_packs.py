"""Packed maps and scores, runs that keep only rows, and what shards and tables read."""

import os
import shutil
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import torch
from dcapm.experiments.common.samples import stored_importance

import dcapm
from dcapm.batch import maps
from dcapm.cli.arguments import compose
from dcapm.data import folder
from dcapm.run import runner
from dcapm.run.prepare import prepare
from dcapm.store import Store, packs, rows
from dcapm.store.maps import Shelf
from dcapm.study import stored, sweep
from scripts import bench_store
from tests.conftest import save_photo

QUICK = ["method=saliency", "metric=entropy"]


@pytest.fixture
def opened(tmp_path):
    def anew(repairs=True):
        found = packs.Packs(Store(tmp_path, repairs), tmp_path / "packs", ".bin")
        found.refresh()
        return found

    return anew


def content(number):
    return f"{number:04}".encode() * 25


def holds(found, count):
    return all(found.read(str(number)) == [content(number)] for number in range(count))


def test_entries_that_come_one_by_one_end_in_few_files_that_zip_reads(opened, tmp_path):
    writer = opened()
    writer.add({"0": content(0)})
    early = opened()
    for number in range(1, 256 + 2 * 16 + 3):
        writer.add({str(number): content(number)})
    archives = [zipfile.ZipFile(path) for path in tmp_path.glob("packs/*")]
    assert sorted(len(each.namelist()) for each in archives) == [1, 1, 1, 16, 16, 256]
    assert not any(each.testzip() for each in archives)
    assert holds(opened(), 291) and holds(early, 291)


def test_a_full_pack_is_left_alone(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(packs, "FULL", 500)
    writer = opened()
    for number in range(100):
        writer.add({str(number): content(number)})
    assert len(list(tmp_path.glob("packs/*"))) == 100 / 5 and holds(opened(), 100)


def test_writers_that_merge_each_others_packs_lose_nothing(opened):
    def write(first):
        own = opened()
        for number in range(first, 120, 4):
            own.add({str(number): content(number)})
            assert own.read(str(first)) == [content(first)]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert holds(opened(), 120)


@pytest.mark.parametrize("step", ["os.fsync", "pathlib.Path.unlink"])
def test_a_merge_that_is_cut_short_loses_and_doubles_nothing(opened, monkeypatch, step):
    def stop(path, **_):
        if not str(path).endswith(".partial"):
            raise KeyboardInterrupt

    writer = opened()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(step, stop)
        for number in range(16):
            writer.add({str(number): content(number)})
    assert holds(opened(), 16)
    opened().add({"16": content(16)})
    assert holds(opened(), 17)


def test_no_wrong_bit_gives_wrong_content_and_one_in_an_entry_costs_only_that(opened, tmp_path):
    opened().add({"0": content(0), "1": content(1)})
    (path,) = tmp_path.glob("packs/*")
    whole = path.read_bytes()

    def flip(place):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])

    for place in range(len(whole)):
        flip(place)
        try:
            assert holds(opened(repairs=False), 2)
        except dcapm.DcapmError as error:
            assert f"{path} is damaged" in str(error)
    flip(whole.index(content(0)))
    assert opened().read("0") == [] and opened().read("1") == [content(1)]
    assert path.with_name(f".{path.name}.damaged").exists() and not path.exists()


@pytest.mark.parametrize("tokens", [0, 4, 128])
def test_padding_takes_no_room_and_comes_back(tmp_path, tokens):
    values = torch.zeros(1, 128, 768)
    values[:, :tokens] = torch.randn(tokens, 768)
    values[:, 1] = 0
    Shelf(Store(tmp_path), "how").save_maps({"key": (maps(values, torch.ones(1)), 1.0)})
    (path,) = tmp_path.glob("attributions/how/*")
    assert path.stat().st_size < max(tokens, 1) * 768 * 4 + 1000
    row = {"status": "ok", "attribution": "key", "procedure": "how", "power": 1}
    assert torch.equal(dcapm.load_attribution(row, tmp_path), values[0])


def test_a_run_without_maps_has_the_same_rows_and_repeats_at_no_cost(
    run, small, results, work, tmp_path, home
):
    run(*small, *QUICK, out="kept")
    command, _ = [*small, *QUICK, "keep_maps=false"], work()
    assert "so there is no sheet or page" in run(*command)
    assert set(os.listdir("out")) == {"rows", "runs", "samples", "probes", "logs", ".lock"}
    same = results().columns.drop(["seconds", "record"])
    pd.testing.assert_frame_equal(results()[same], dcapm.load_results("kept")[same])
    assert work() == (5, 5) and "5 stored already" in run(*command) and work() == (0, 0)
    assert "keep_maps=false" in run("runs")
    assert "Saliency" in run("table", *command)
    with pytest.raises(dcapm.DcapmError, match="keep_maps=true"):
        dcapm.load_attribution(results().iloc[0], "out")
    assert "Drop keep_maps=false" in run("export", *command, code=1)

    save_photo(tmp_path / "photos" / "new.png", 50)
    run(*command)
    assert work() == (1, 1) and set(results()["dataset_size"]) == {6}
    assert list(results()["position"]) == list(range(6))
    assert "6 rows have no stored map" in run(*command, "metric=[entropy,diffid]")
    assert work() == (6, 6) and results()[["entropy", "diffid"]].notna().all().all()
    run(*small, *QUICK)
    assert work() == (6, 0) and dcapm.load_attribution(results().iloc[0], "out").any()


def test_a_run_removes_the_half_written_files_that_no_writer_can_still_have(small, tmp_path):
    job = prepare(compose([*small, *QUICK, f"output_dir={tmp_path}/out"]), {})
    old, recent, mine = f".{'a' * 32}.partial", f".{'b' * 32}.partial", ".mine.partial"
    places = [tmp_path / "out" / p for p in ("rows", f"attributions/{job.identity.procedure}")]
    for place in places:
        place.mkdir(parents=True)
        for name, hours in ((old, 25), (recent, 23), (mine, 25)):
            (place / name).touch()
            os.utime(place / name, (time.time() - 3600 * hours,) * 2)
    runner.run(job)
    assert [{p.name for p in place.glob(".*")} for place in places] == [{recent, mine}] * 2


def test_a_figure_explains_again_what_its_run_did_not_keep(small, tmp_path):
    found = []
    for keep in ("true", "false"):
        words = [*small, *QUICK, "target=1", f"keep_maps={keep}", f"output_dir={tmp_path}/{keep}"]
        runner.run(job := prepare(compose([*words, "method.power=2"]), {}))
        found.append(stored_importance(job, job.batch()))
    assert found[0].any(1).all()
    torch.testing.assert_close(found[1], found[0], rtol=1e-3, atol=1e-12)


def test_a_shard_reads_another_shards_photo_only_once_it_has_changed(
    small, results, tmp_path, monkeypatch
):
    read, seen, loaded = folder.read_picture, set(), {}
    monkeypatch.setattr(folder, "read_picture", lambda path: seen.add(path.name) or read(path))

    def shard(number, *more):
        words = [*small, *QUICK, "shards=2", f"shard={number}", f"output_dir={tmp_path}/out"]
        seen.clear()
        own = {
            row["sample_id"] for row in runner.run(prepare(compose([*words, *more]), loaded)).rows
        }
        return seen - own

    assert [shard(0), shard(1), shard(0), shard(1, "method=centre")] == [set()] * 4
    theirs = results().query("position == 1")["sample_id"].iloc[0]
    save_photo(tmp_path / "photos" / theirs, 99)
    assert [shard(0), shard(0)] == [{theirs}, set()]
    assert list(results().query("outdated")["sample_id"]) == [theirs] * 2


@pytest.mark.parametrize("joined", [False, True])
def test_a_table_of_one_run_reads_no_other(run, tmp_path, monkeypatch, joined):
    runs, out = bench_store.made_up_runs(10), tmp_path / "out"
    bench_store.build(out, runs, bench_store.made_up_rows(runs[0], 7))
    if joined:
        table = rows.read_table(Store(out), out.glob("rows/*"))
        shutil.rmtree(out / "rows")
        rows.write_table(out / "rows" / "rows.parquet", table)
    tables, named, as_run = [], [], sweep.stored_run
    monkeypatch.setattr(
        stored, "read_table", lambda *a: tables.append(rows.read_table(*a)) or tables[-1]
    )
    monkeypatch.setattr(sweep, "stored_run", lambda *a: named.append(a[1]) or as_run(*a))
    run("table", "method=ig", "seed=1")
    assert set(pd.read_csv(out / "tables/sweep.csv")["n"]) == {7} and len(named) == 1
    (scored,) = [table for table in tables if "scores" in table.column_names]
    assert scored["run"].to_pylist() == named * 7 and scored["seed"].to_pylist() == [1] * 7
    assert "diffid" not in scored.column_names
    assert "No such run has seed=5. Stored: " in run("table", "method=ig", "seed=5", code=1)
