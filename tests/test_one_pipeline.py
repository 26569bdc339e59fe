"""For every method and kind of input, Python and the runner give the same rows."""

import pandas as pd
import pytest
from safetensors.torch import save_file

import dcapm
from dcapm.cli.arguments import compose
from dcapm.models.training import encoded
from dcapm.run import runner
from dcapm.run.prepare import prepare
from tests.networks import mlp
from tests.test_contracts import METHODS
from tests.test_own import gradient_times_input
from tests.vits import Patches


def table_network():
    return mlp(60).float()


@pytest.fixture
def setups(small, bert_folder, tmp_path):
    texts = {"text": ["a good film !", "bad , bad film . a bad film", "good ? a bad film"]}
    pd.DataFrame(texts).assign(label="positive").to_csv(tmp_path / "t.csv", index=False)
    save_file(table_network().state_dict(), tmp_path / "mlp.safetensors")
    table = ["dataset=planted_table", "model=module", f"model.factory={__name__}:table_network"]
    text = ["dataset=csv", f"dataset.path={tmp_path}/t.csv", f"model.checkpoint={bert_folder}"]
    return {
        "picture": small,
        "text": [*text, "model.max_tokens=12"],
        "table": [*table, f"model.weights={tmp_path}/mlp.safetensors"],
    }


KINDS = ("picture", "text", "table")  # of the runner's datasets
CASES = [(name, kind) for name, kind in METHODS if kind in KINDS] + [("own", k) for k in KINDS]


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_python_and_the_runner_give_the_same_rows(setups, tmp_path, name, kind):
    words = [*setups[kind], f"method={name}", "metric=all", "scale=smoke", "samples=3"]
    words += ["method.function=tests.test_own:gradient_times_input"] * (name == "own")
    if (name, kind) == ("libra_fullgrad", "picture"):
        save_file(Patches().state_dict(), tmp_path / "weights.safetensors")
        words = [word.replace("networks:Awkward", "vits:Patches") for word in words]
    job = prepare(compose([*words, f"output_dir={tmp_path}/out"]), {})
    runner.run(job)
    stored, items = dcapm.load_results(tmp_path / "out"), list(job.items.values())

    inputs, attention, special, _ = encoded(job.model, items)
    options = {k: v for k, v in job.method.options.items() if k != "function"}
    options |= {"reference": job.pool} if job.method.needs_pool else {}
    planted, normalisation = job.batch(), job.model.encoder.normalisation
    table = dcapm.compare(
        job.model.network,
        inputs,
        {name: (gradient_times_input if name == "own" else name, options)},
        {metric.name: metric.options for metric in job.spec.metrics},
        reference=job.reference,
        attention_mask=attention,
        special_tokens_mask=special,
        labels=[job.label(item) for item in items],
        normalisation=(normalisation.mean, normalisation.std) if kind == "picture" else None,
        output=job.net.output,
        filler=planted.filler,
        redrawn=planted.redrawn,
    )
    columns = table.rows.columns.drop(["input", "note", "function"], errors="ignore")
    assert {"status", "steps", "score_end", "diffid", "randomisation", "missing"} <= set(columns)
    if kind == "table":  # a built-in dataset, whose rows stay ok with their gap
        table.rows["status"] = table.rows["status"].replace("incomplete", "ok")
    ours, theirs = (rows[columns].fillna(-1) for rows in (table.rows, stored))
    pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, rtol=1e-4, atol=1e-7)


def test_compare_gives_the_table_of_the_command(run, small, tmp_path):
    words = [*small, "method=ig,dcapm_plus,gradcam", "metric=[diffid,entropy]"]
    run("-m", *words)
    run("table", *words)
    job = prepare(compose([*small, f"output_dir={tmp_path}/out"]), {})
    methods, metrics = ["ig", "dcapm_plus", "gradcam"], ["diffid", "entropy"]
    table = dcapm.compare(
        job.model.network, job.batch().inputs, methods, metrics, reference=job.reference
    )
    table.save(tmp_path / "t.csv")
    files = (tmp_path / "t.csv", tmp_path / "out/tables/sweep.csv")
    pd.testing.assert_frame_equal(*(pd.read_csv(f).drop(columns="block") for f in files), rtol=1e-4)
