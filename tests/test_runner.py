"""The command line, from a config to rows on disk."""

import json
import subprocess
import sys

import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import dcapm
from dcapm.methods import Method
from dcapm.metrics.registry import load_metrics
from dcapm.options import choices
from tests.conftest import ROOT, save_photo
from tests.networks import Awkward

IG = ["method=ig", "method.steps=3"]


def test_a_run_stores_what_the_python_api_gives(run, small, results, tmp_path):
    text = run(*small, "method.lr=0.1")
    assert "5 of 5 samples (samples=8 is more than there are)" in text
    rows = results().sort_values("sample_id", ignore_index=True)
    assert list(rows["sample_id"]) == [f"{number}.png" for number in range(5)]
    assert set(zip(rows["method"], rows["lr"], rows["mask_size"], strict=True)) == {
        ("dcapm", 0.1, 8)
    }
    assert (rows["seconds"] > 0).all()

    from torchvision.transforms.functional import normalize, to_tensor

    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    photos = (Image.open(tmp_path / "photos" / name) for name in rows["sample_id"])
    x = torch.stack([to_tensor(p.resize((16, 16), Image.BILINEAR)) for p in photos])
    model = Awkward()
    model.load_state_dict(load_file(tmp_path / "weights.safetensors"))
    x, black = normalize(x, mean, std), normalize(0 * x, mean, std)
    result = dcapm.explain(model, x, reference=black, lr=0.1)
    assert list(rows["steps"]) == result.steps.tolist()
    stored = [dcapm.load_attribution(row, tmp_path / "out") for _, row in rows.iterrows()]
    torch.testing.assert_close(torch.stack(stored), result.attribution, rtol=1e-3, atol=1e-10)
    columns = ["diffid", "diffid_logit", "non_sensitivity", "dummy_consistency", "entropy"]
    pd.testing.assert_frame_equal(
        rows[columns], dcapm.evaluate(model, x, result)[columns], rtol=1e-3
    )

    plain = pd.read_parquet(tmp_path / "out" / "rows")
    assert sorted(plain["diffid"]) == sorted(rows["diffid"])
    record = json.loads((tmp_path / "out" / "runs" / f"{rows['record'][0]}.json").read_text())
    assert record["config"]["method"]["lr"] == 0.1
    assert record["environment"]["libraries"]["torch"] in torch.__version__
    assert Image.open(next((tmp_path / "out" / "sheets").glob("*.png"))).width > 800


def test_a_repeat_computes_only_what_is_missing(run, small, results, work):
    run(*small, *IG, "metric=entropy", "samples=2")
    assert work() == (2, 2)
    assert "2 stored already" in run(*small, *IG, "metric=entropy", "samples=2", "batch_size=1")
    assert work() == (0, 0)
    run(*small, *IG, "metric=entropy")
    assert work() == (3, 3)
    run(*small, *IG, "metric=diffid")
    assert work() == (0, 5)
    assert results()[["entropy", "diffid"]].notna().sum().tolist() == [5, 5]
    run(*small, *IG, "metric=[diffid,entropy]", "metric.diffid.fill=blur")
    assert work() == (0, 5)
    run(*small, *IG, "metric=entropy", "method.power=2")
    assert work() == (0, 5)
    rows = results()
    assert list(rows.groupby("run").size()) == [5, 5, 5]
    assert rows.groupby("diffid.fill")["diffid"].mean().nunique() == 2
    assert rows.groupby("power")["entropy"].mean().diff().iloc[1] < 0


def test_no_change_gets_an_old_row(run, small, results, work, tmp_path, monkeypatch):
    command = [*small, *IG, "metric=entropy"]
    run(*command)
    before, _ = results().set_index("sample_id")["entropy"], work()
    save_photo(tmp_path / "photos" / "3.png", seed=99)
    run(*command)
    assert work() == (1, 1)
    assert list(before.index[results().set_index("sample_id")["entropy"] != before]) == ["3.png"]
    for change in ("method.steps=4", "reference=zero", "model.size=20", "target=1", "seed=1"):
        run(*command, change)
        assert work() == (5, 5), change
    save_file(Awkward().state_dict(), tmp_path / "weights.safetensors")
    run(*command)
    assert work() == (5, 5)
    monkeypatch.setattr("dcapm.metrics.entropy.REVISION", 99)
    run(*command)
    assert work() == (0, 5)
    monkeypatch.setattr("dcapm.methods.ig.REVISION", 99)
    run(*command)
    assert work() == (5, 5)


def test_edits_to_a_folder_neither_double_rows_nor_leave_stale_ones(
    run, small, results, work, tmp_path
):
    command = [*small, *IG, "metric=entropy"]
    (tmp_path / "photos" / "broken.png").touch()
    run(*command, code=1)
    (tmp_path / "photos" / "broken.png").unlink()
    save_photo(tmp_path / "photos" / "new.png", seed=50)
    run(*command)
    assert (results().query("~outdated")["entropy"].count(), work()) == (6, (6, 6))
    last = results().query("~outdated")["sample_id"].iloc[-1]
    save_photo(tmp_path / "photos" / last, seed=51)
    run(*command, "samples=2")
    assert set(results().query("outdated")["sample_id"]) == {"broken.png", last}


def test_new_class_names_refresh_the_rows(run, small_model, results, tmp_path):
    save_photo(tmp_path / "mes données (1)" / "cat" / "a.png")
    command = ["dataset=folder", f"dataset.path={tmp_path}/mes données (1)", *small_model, *IG]
    for names, label in (("[cat,b,c,d]", 0), ("[a,b,cat,d]", 2)):
        run(*command, f"model.names={names}")
        assert list(results()["label"]) == [label]


def test_a_run_inside_the_photo_folder_does_not_explain_its_sheets(run, small, results, tmp_path):
    for metric in ("diffid", "[diffid,insertion]"):
        assert "of 5 samples" in run(
            *small, f"dataset.path={tmp_path}", *IG, "scale=smoke", f"metric={metric}"
        )
    assert len(results()) == 2


def test_rows_of_an_older_revision_are_flagged(run, small, results, monkeypatch):
    run(*small, *IG, "metric=none")
    assert not results()["outdated"].any()
    monkeypatch.setattr("dcapm.methods.ig.REVISION", 99)
    assert results()["outdated"].all()


def test_an_interrupted_run_keeps_what_had_finished(run, small, results, work, monkeypatch):
    stream = Method.stream

    def interrupted(*arguments):
        parts = stream(*arguments)
        yield next(parts)
        yield next(parts)
        raise KeyboardInterrupt

    command = [*small, *IG, "metric=entropy", "batch_size=1"]
    with monkeypatch.context() as patch:
        patch.setattr(Method, "stream", interrupted)
        assert "repeat the command" in run(*command, code=130)
    assert (len(results()), work()) == (2, (2, 2))
    run(*command)
    assert (len(results()), work()) == (5, (3, 3))


def test_a_broken_picture_is_a_failed_row_until_it_is_repaired(run, small, results, tmp_path):
    path = tmp_path / "photos" / "2.png"
    path.write_bytes(path.read_bytes()[:200])
    assert "FAILED 2.png: the picture is damaged" in run(*small, *IG, code=1)
    rows = results().set_index("sample_id")
    assert list(rows.index[rows["status"] == "failed"]) == ["2.png"] and len(rows) == 5
    assert pd.isna(rows.loc["2.png", "diffid"])
    save_photo(path)
    run(*small, *IG)
    assert results()["diffid"].count() == 5


def test_a_sample_on_which_the_model_gives_nan_fails_alone(
    run, small, results, tmp_path, monkeypatch
):
    Image.new("RGB", (8, 8), "white").save(tmp_path / "photos" / "2.png")
    forward = Awkward.forward
    monkeypatch.setattr(
        Awkward, "forward", lambda m, x: forward(m, x * (2 - x.mean((1, 2, 3), True)).sqrt())
    )
    assert "FAILED 2.png: the model's logit" in run(*small, "method.lr=0.2", code=1)
    assert results()["status"].value_counts().to_dict() == {"ok": 4, "failed": 1}


def test_damaged_files_are_named_and_rebuilt(run, small, results, work, tmp_path):
    run(*small, *IG, "metric=entropy")
    before, _ = results()["entropy"], work()
    rows = next((tmp_path / "out" / "rows").glob("*.parquet"))
    rows.write_bytes(b"PAR1")
    with pytest.raises(dcapm.DcapmError, match=f"{rows.name} is damaged"):
        results()
    rows.unlink()
    (pack,) = (tmp_path / "out").glob("attributions/*/*.zip")
    pack.write_bytes(b"cut")
    assert "computed again" in run(*small, *IG, "metric=entropy")
    assert work() == (5, 0)
    assert results()["entropy"].equals(before)
    (pack,) = (tmp_path / "out").glob("attributions/*/*.zip")
    pack.write_bytes(pack.read_bytes()[:500] + b"cut" + pack.read_bytes()[503:])
    run(*small, *IG, "metric=entropy")
    assert work() == (1, 0)


def test_every_method_and_metric_runs_in_one_sweep(run, small, results, monkeypatch):
    monkeypatch.setattr("dcapm.report.sheet.save_sheet", lambda *_: None)
    methods = "method=glob(*,exclude=libra_fullgrad)"  # which needs a transformer
    text = run("-m", *small, methods, "metric=all", "scale=smoke")
    assert "dga (reimplemented, unverified)" in text
    rows = results()
    expected = set(choices("method")) - {"libra_fullgrad"}
    assert rows.groupby("method").size().to_dict() == dict.fromkeys(expected, 2)
    assert rows[[metric.name for metric in load_metrics("all", "picture")]].notna().any().all()


def test_a_sweep_goes_on_and_lists_every_failure(run, small, results):
    text = run(*small, "-m", "method=ig", "method.steps=0,2,-1", "metric=none", code=1)
    listed = text[text.index("Failed jobs (2)") :]
    assert "method.steps=0" in listed and "method.steps=-1" in listed
    assert set(results()["method.steps"]) == {2}


def test_overlapping_processes_and_shards_give_the_rows_of_one_run(run, small, results, tmp_path):
    run(*small, *IG)
    command = [sys.executable, "run.py", *small, *IG, f"output_dir={tmp_path}/shared"]
    parts = (["shards=2"], ["shards=2", "shard=1"], ["samples=2", "batch_size=1"])
    workers = [
        subprocess.Popen(command + part, cwd=ROOT, stdout=subprocess.DEVNULL) for part in parts
    ]
    assert [worker.wait() for worker in workers] == [0, 0, 0]
    columns = ["run", "sample_id", "attribution", "diffid", "entropy"]
    merged = dcapm.load_results(tmp_path / "shared")
    pd.testing.assert_frame_equal(merged[columns], results()[columns], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("method=dcamp", "Did you mean 'dcapm'"),
        ("-m metric=entropy,difid", "Did you mean 'diffid'"),
        ("sample=3", "Did you mean 'samples'"),
        ("method.mask_sise=3", "Did you mean 'method.mask_size'"),
        ("+method.mask_sise=3", "Did you mean 'mask_size'"),
        ("+sed=3", "Did you mean 'seed'"),
        ("samples=0", "samples must be at least 1"),
        ("scale=quik", "Did you mean 'quick'"),
        ("method.tau=2", "between 0 and 1"),
        ("dataset=imdb model=vgg16", "These models do: bert,"),
        ("dataset=circles method=gradcam", "eg, guided_ig, ig,"),
        ("dataset=imdb method=gradcam", "does not apply to a text"),
        ("dataset=imdb metric=road", "These metrics do"),
        ("dataset=folder", "dataset.path needs a value"),
        ("dataset=folder dataset.path=/no/such", "no file or folder /no/such"),
        ("device=cuda:99", "device=cuda:99 cannot be used"),
        ("target=label", "has no labels"),
        ("shard=1", "below shards=1"),
    ],
)
def test_a_bad_config_is_refused_before_any_model_loads(run, monkeypatch, arguments, message):
    monkeypatch.setattr("timm.create_model", lambda *_, **__: pytest.fail("a model was loaded"))
    assert message in run(*arguments.split(), code=1)


def test_target_picks_the_label_or_a_named_class(run, small_model, results, tmp_path):
    for number, name in enumerate(("Dog", "cat", "unicorn")):
        save_photo(tmp_path / "pets" / name / "a.png", number)
    command = ["dataset=folder", f"dataset.path={tmp_path}/pets", *small_model, *IG, "metric=none"]
    command.append("model.names=[bird,cat,dog,fish]")
    assert "no class unicorn" in run(*command, "target=fish")
    assert "FAILED unicorn/a.png" in run(*command, "target=label", code=1)
    targets = results().set_index(["target_rule", "sample_id"])["target"].dropna()
    assert targets["label"].to_dict() == {"Dog/a.png": 2, "cat/a.png": 1}
    assert set(targets["3"]) == {3}
    assert "Did you mean 'fish'" in run(*command, "target=fisch", code=1)


def test_odd_texts_get_sensible_rows_and_stay_text_on_the_page(run, bert_folder, results, tmp_path):
    texts = ["a good film", "\N{SOFT HYPHEN}", "?!...", "a bad film " * 50_000]
    labels = ["Positive", "negative", "<script>", "negative"]
    pd.DataFrame({"text": texts, "label": labels}).to_csv(tmp_path / "reviews.csv", index=False)
    command = [
        "dataset=csv",
        f"dataset.path={tmp_path}/reviews.csv",
        f"model.checkpoint={bert_folder}",
    ]
    assert "1 cut to its first 128 tokens" in run(*command, *IG, "metric=all")
    rows = results()
    assert list(rows["status"].replace("incomplete", "ok")) == ["ok", "empty", "ok", "ok"]
    assert list(rows["label"].fillna(-1)) == [1, 0, -1, 0]
    assert list(rows["diffid"].isna()) == [False, True, False, False]
    assert "the map is empty" in rows["missing"][1]
    page = next((tmp_path / "out" / "sheets").glob("*.html")).read_text()
    assert ">good</span>" in page and "&lt;script&gt;" in page and "<script>" not in page


def test_texts_are_batched_by_length(run, bert_folder, tmp_path, monkeypatch):
    from dcapm.network.embeddings import OnEmbeddings

    pd.DataFrame({"text": ["a " * n for n in (1, 30, 1, 30, 1, 30)]}).to_csv(tmp_path / "t.csv")
    masks, logits = [], OnEmbeddings._logits

    def watched(self, context, points):
        if points is not None and points.requires_grad:
            masks.append(context.mask)
        return logits(self, context, points)

    monkeypatch.setattr(OnEmbeddings, "_logits", watched)
    command = ["dataset=csv", f"dataset.path={tmp_path}/t.csv", f"model.checkpoint={bert_folder}"]
    run(*command, "method=saliency", "metric=none", "batch_size=3")
    assert {(3, 3), (3, 32)} == {tuple(mask.shape) for mask in masks}
    assert all(mask.all() for mask in masks)
