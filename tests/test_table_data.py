"""A user's table: reading it, training on it, and explaining it by its columns."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from torch import nn

import dcapm
from dcapm.cli.arguments import compose
from dcapm.data import table
from dcapm.data.registry import dataset_loader
from dcapm.errors import DcapmError
from dcapm.options import read_conf
from dcapm.run.prepare import prepare

pytestmark = pytest.mark.usefixtures("home")
TABLE = ["dataset=table", "dataset.path=t.csv", "dataset.label_column=y"]
OWN = ["model=module", "model.factory=tests.test_table_data:linear", "model.weights=w.safetensors"]


def linear():
    network = nn.Linear(2, 1)
    network.load_state_dict({"weight": torch.tensor([[2.0, -3.0]]), "bias": torch.tensor([50.0])})
    return network


def opened(text=None, **options):
    if text is not None:
        Path("t.csv").write_text(text, "utf-8")
    conf = {k: v for k, v in read_conf("dataset/table").items() if k != "defaults"}
    return dataset_loader(conf | {"path": "t.csv", "label_column": "y"} | options, None)()


def rows_of(dataset):
    return [[*item.read(), item.value] for item in dataset.items]


def maps_of(rows):
    return torch.stack([dcapm.load_attribution(row, "out") for _, row in rows.iterrows()])


@pytest.mark.parametrize(
    "text",
    [
        "Pay,Town,y\n1234.5,Bonn,0.25\n-2,,1.125\n",
        "\ufeffsep=;\nReport\n\nPay;Town;y\r\n1.234,5;Bonn;0,25\r\n-2;NA;1,125\r\n;;\r\n",
        'Pay,Town,y\n"$1,234.50", bonn ,25%\n($2.00),#N/A,112.5%\nTotal,,1.375\n',
        "\tPay\tTown\ty\n0\t1\u202f234,5 €\tBONN\t2,5E-01\n1\t\u22122\t-\t1,125\n",
    ],
)
@pytest.mark.parametrize("label", ["y", None])
def test_a_spreadsheets_file_gives_the_clean_rows(text, label):
    found = opened(text, label_column=label)
    assert found.header[:2] == [("Pay", False), ("Town", True)]
    assert [row[:3] for row in rows_of(found)] == [[1234.5, "bonn", 0.25], [-2, None, 1.125]]


def test_an_ambiguous_number_follows_the_file_or_the_user_and_is_never_guessed():
    with pytest.raises(DcapmError, match=r"line 3, column 'a': '1,234' may be 1234 or 1\.234"):
        opened("a;y\n5;1\n1,234;0\n")
    assert rows_of(opened(decimal="comma"))[1][0] == 1.234
    assert rows_of(opened(decimal="point"))[1][0] == 1234
    assert rows_of(opened("a;y\n1.234;0,5\n"))[0] == [1234, 0.5]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,y\n1,0\n<5,1\n2,0\n", {}, "line 3, column 'a': '<5' is not a number"),
        ("a;y\n0.5;0\n0,5;1\n", {}, "'0,5' is not a number with a decimal point"),
        ("a,A,y\n1,2,3\n", {}, "two columns called 'a'"),
        ("age,y\n1,2\n", {"drop": ["agee"]}, "Did you mean 'age'"),
        ("a,y\n1,cat\n", {"task": "number"}, "line 2, column 'y': 'cat' is not a number"),
        ("a,y\n", {}, "no rows"),
    ],
)
def test_a_fault_in_the_file_is_named(text, options, message):
    with pytest.raises(DcapmError, match=re.escape(message)):
        opened(text, **options)


def test_ids_and_free_text_are_left_out_unless_they_are_chosen():
    lines = [f"{n + 7},{n * n},note {n},{n**3},{n % 3},{n % 2}\n" for n in range(12)]
    found = opened("k,UserId,text,paid,zip,y\n" + "".join(lines), categorical=["zip"])
    assert found.header == [("paid", False), ("zip", True)] and found.classes == ["0", "1"]
    assert [note.split("'")[1] for note in found.notes] == ["k", "UserId", "text"]
    assert rows_of(opened(columns=["paid", "k"], task="number"))[3] == [27, 10, 1]


def test_parquet_keeps_its_types_and_too_large_a_table_is_refused(monkeypatch):
    frame = pd.DataFrame({"a": [1.234, None], "b": pd.Categorical([7, 8]), "y": [1.125, 2]})
    frame.to_parquet("t.parquet")
    frame.to_csv("t.csv")
    assert rows_of(opened(path="t.parquet")) == [[1.234, "7", 1.125], [None, "8", 2]]
    monkeypatch.setattr(table, "MOST_CELLS", 5)
    for path in ("t.csv", "t.parquet"):
        with pytest.raises(DcapmError, match="more than 5 cells"):
            opened(path=path)


def test_the_network_is_as_good_as_linear_regression_on_diabetes(run, results):
    load_diabetes(as_frame=True, scaled=False).frame.rename(columns={"target": "y"}).to_csv("t.csv")
    said = run(*TABLE, "method=ig", "metric=none", "samples=2")
    data = opened()
    seen, held = (
        np.array([[*i.read(), i.value] for i in p]) for p in (data.training(), data.held_out)
    )
    assert len({*map(tuple, seen), *map(tuple, held)}) == len(seen) + len(held) == 442
    best = LinearRegression().fit(seen[:, :-1], seen[:, -1]).score(held[:, :-1], held[:, -1])
    assert float(re.search(r"R squared (\S+) \(n=88", said)[1]) == pytest.approx(best, abs=0.03)
    # In the label's units: the average row is predicted near the average label.
    assert results()["score_end"].tolist() == pytest.approx([152, 152], abs=15)


def test_a_category_is_one_feature_whatever_its_place_among_the_others(run, results):
    random, colours = np.random.default_rng(0), ["blue", "green", "red"] * 40
    frame = pd.DataFrame({"Noise": random.normal(size=120), "Colour": colours, "y": colours})
    frame.assign(Noise=frame["Noise"].mask(frame.index % 7 == 0)).to_csv("t.csv", index=False)
    words = [*TABLE, "samples=3", "dataset.training.epochs=10"]
    said = run("-m", *words, "method=ig,dcapm,dcapm_plus,eg", "metric=[diffid,deletion]")
    assert "Validation accuracy 1.0000 (n=24" in said
    rows = results()
    found = maps_of(rows)
    assert found.shape == (12, 2) and (found[:, 1] > 3 * found[:, 0].abs()).all()
    assert (rows["diffid"] > 0.25).all()
    record = json.loads(Path(f"out/runs/{rows['record'][0]}.json").read_text())
    assert record["dataset"]["columns"] == ["Noise", "Colour"]

    job = prepare(compose(words), {})
    batch, encoder = job.batch(), job.model.encoder
    assert encoder.tokens(encoder.probe()) == ["Noise", "Colour"]
    # Removed, every colour is the same even mix of the three.
    removed = batch.without(torch.tensor([[False, True]] * 3)).inputs
    assert torch.equal(removed[:, 0], batch.inputs[:, 0])
    assert torch.allclose(removed[:, 1], batch.inputs[:, 1].mean(0), atol=1e-6)
    ablation = prepare(compose([*words, "method=captum", "method.attributor=FeatureAblation"]), {})
    fall = job.net.score(batch) - job.net.score(batch, removed)
    assert torch.allclose(ablation.method.explain(job.net, batch).attribution[:, 1], fall, 1e-4)


def test_an_own_network_has_its_closed_form_map_before_and_after_an_edit(run, results):
    save_file(linear().state_dict(), "w.safetensors")
    for last, expected in (("5,6", [[-4, 6], [4, -6]]), ("9,2", [[-8, 0], [8, 0]])):
        Path("t.csv").write_text(f"a,y,b\n1,0.5,2\n{last.replace(',', ',1.5,')}\n3,2.5,\n")
        said = run(*TABLE, *OWN, "method=ig", "metric=none", code=1)
        assert "FAILED 3: column 'b' has no value" in said
        current = results().query("not outdated and status != 'failed'")
        assert torch.allclose(maps_of(current), torch.tensor(expected).float(), atol=1e-4)
    Path("t.csv").write_text("a,b,y\n1,red,2\n")
    assert "'b' holds categories" in run(*TABLE, *OWN, code=1)


def test_an_edited_label_trains_anew_and_outdates_the_rows(run, results):
    for first in (0.5, 9.5):
        lines = [f"{n / 2},{n / 4}\n" for n in range(19)]
        Path("t.csv").write_text("".join(["a,y\n", f"3.5,{first}\n" * 3, *lines]))
        assert "Training" in run(*TABLE, "method=saliency", "metric=none", "scale=smoke")
    assert results().groupby("run")["outdated"].all().sort_values().tolist() == [False, True]


FRAME = pd.DataFrame({"age": [1, 4], "ill": [True, False]}, index=["ann", "bob"])


def test_a_frame_names_its_features_and_its_reference_is_matched_by_name():
    reference = pd.Series({"ill": 0.5, "other": 9, "age": 2})
    result = dcapm.explain(linear(), FRAME, "ig", reference=reference)
    assert result.tokens == [["age", "ill"]] * 2
    assert torch.allclose(result.attribution, torch.tensor([[-2, -1.5], [4, 1.5]]))
    drawn = dcapm.explain(linear(), FRAME, "eg", reference=pd.DataFrame([reference] * 2))
    assert torch.allclose(drawn.attribution, result.attribution)
    assert dcapm.evaluate(linear(), FRAME, result, "completeness")["completeness"].max() < 1e-4
    both = dcapm.compare(linear(), FRAME, {"a": "ig", "b": result}, "deletion", reference=reference)
    assert both.rows["deletion"].tolist() == pytest.approx([50.625, 54.625] * 2)


@pytest.mark.parametrize(
    ("frame", "reference", "message"),
    [
        (FRAME.assign(age=[1, None]), None, "Row bob, column 'age' of inputs is nan"),
        (FRAME.assign(ill=pd.Categorical([0, 1])), None, "'ill' of inputs holds category"),
        (FRAME, FRAME[["age"]], "'ill' is not among age"),
    ],
)
def test_a_fault_in_a_frame_is_named(frame, reference, message):
    with pytest.raises(DcapmError, match=message):
        dcapm.explain(linear(), frame, "ig", reference=reference)
