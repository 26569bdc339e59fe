"""What format 1 stored must open in every later release. Never regenerate tests/format1."""

import shutil

import pyarrow.parquet as pq
import pytest
from safetensors.torch import load_file

import dcapm
from dcapm.models import mlp
from dcapm.store import Store
from dcapm.store.maps import read_scores
from tests.conftest import ROOT

STORE = ROOT / "tests" / "format1"


def test_rows_maps_and_scores_of_format_1_open():
    rows = dcapm.load_results(STORE)
    assert list(rows["sample_id"]) == ["326", "936"]
    assert list(rows["diffid_logit"]) == pytest.approx([0.711016, 0.870368], abs=1e-6)
    assert list(rows["method.steps"]) == [4, 4]
    assert rows["missing"].str.startswith("dummy_consistency: no feature").all()
    found = dcapm.load_attribution(rows.iloc[0], STORE)
    assert found.tolist() == pytest.approx([14.3854, 7.3262, 0.1254], abs=1e-4)
    assert len(read_scores(Store(STORE), rows["attribution"][0])) == 2


def test_a_checkpoint_of_format_1_fits_its_network():
    network = mlp.load("table", ["outer", "inner"], width=4).network
    found = network.load_state_dict(
        load_file(next((STORE / "checkpoints").iterdir())), strict=False
    )
    assert found.missing_keys == found.unexpected_keys == []


def test_a_newer_format_is_refused(tmp_path):
    path = next(shutil.copytree(STORE / "rows", tmp_path / "rows").iterdir())
    table = pq.read_table(path)
    pq.write_table(table.drop_columns("format").append_column("format", [[3, 3]]), path)
    with pytest.raises(dcapm.DcapmError, match="needs a newer dcapm"):
        dcapm.load_results(tmp_path)
