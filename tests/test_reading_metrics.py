"""Each reading's column against the plain metric with those options, or against NumPy."""

import dataclasses

import numpy as np
import pytest
import torch

import dcapm
from dcapm.metrics import diffid_readings, non_sensitivity_readings
from dcapm.metrics._readings import readings_of
from tests.networks import Awkward


@pytest.fixture
def explained():
    model, inputs = Awkward().double().eval(), torch.rand(3, 3, 40, 30).double()
    return model, inputs, dcapm.explain(model, inputs, "ig", reference=0.0, steps=4)


def test_diffid_readings_are_diffid_with_those_options(explained):
    model, inputs, result = explained
    logits = model(inputs).detach()
    labels = torch.tensor([result.target[0], *logits[1:].argmin(1)])
    found = dcapm.evaluate(*explained, "diffid_readings", labels=labels)
    readings = readings_of("diffid", diffid_readings.CHOICES)
    assert len(readings) == 40
    for name, chosen in readings.items():
        target = labels if chosen["target"] == "label" else result.target
        options = {"diffid": {key: chosen[key] for key in ("fill", "ranking")}}
        maps = result.attribution
        plain = dcapm.evaluate(model, inputs, maps, options, target=target, labels=target)
        logit, probability = (
            each[range(3), target].numpy() for each in (logits, logits.softmax(1))
        )
        expected = {
            "probability": plain["diffid"],
            "probability ratio": plain["diffid"] / probability,
            "logit": plain["diffid_logit"] * logit,
            "logit ratio": plain["diffid_logit"],
            "accuracy": plain["diffid_accuracy"],
        }[chosen["output"]]
        known = expected.notna() | (chosen["output"] != "logit")  # only its ratio needs a sign
        np.testing.assert_allclose(found[name][known], expected[known], atol=1e-12, err_msg=name)
    assert found["diffid_readings"].equals(dcapm.evaluate(*explained, "diffid")["diffid"])


def test_without_a_label_only_its_readings_are_missing(explained):
    row = dcapm.evaluate(*explained, "diffid_readings").iloc[0]
    assert np.isnan(row["diffid:mean,signed,logit,label"]) and "no label" in row["missing"]
    assert np.isfinite(row["diffid:mean,signed,logit,explained"])


def test_non_sensitivity_readings_are_the_metric_with_those_options(explained):
    found = dcapm.evaluate(*explained, {"non_sensitivity_readings": {"most_passes": 1000}})
    for name, chosen in readings_of("non_sensitivity", non_sensitivity_readings.CHOICES).items():
        if chosen["map"] == "scaled" and (chosen["groups"] == 10 or chosen["tolerance"] == 1e-4):
            options = {"groups": chosen["groups"], "eps": chosen["tolerance"]}
            plain = dcapm.evaluate(
                *explained, {"non_sensitivity": options | {"output": chosen["output"]}}
            )
            assert found[name].tolist() == plain["non_sensitivity"].tolist(), name
    sampled = dcapm.evaluate(*explained, "non_sensitivity_readings")
    many = [name for name in found if name.startswith("non_sensitivity:1000")]
    assert found[many].std(axis=None) > 0.1
    assert (sampled[many] - found[many]).abs().mean(axis=None) < 0.05


def test_an_unscaled_map_of_tiny_values_calls_every_group_a_dummy(explained):
    model, inputs, result = explained
    tiny = dataclasses.replace(result, attribution=result.attribution * 1e-12)
    plain, found = (
        dcapm.evaluate(model, inputs, maps, "non_sensitivity_readings") for maps in (result, tiny)
    )
    scaled, unscaled = (f"non_sensitivity:10,1e-05,{how},logit" for how in ("scaled", "unscaled"))
    assert found[scaled].equals(plain[scaled]) and (found[scaled] < 1).all()
    assert (found[unscaled] == 1).all()  # every tenth of the picture moves the logit


def test_dummy_consistency_readings_equal_numpy_and_explain_once_more(explained, monkeypatch):
    model, inputs, result = explained
    calls, explain = [], dcapm.methods.Method.explain
    monkeypatch.setattr(
        "dcapm.methods.Method.explain", lambda *given: calls.append(1) or explain(*given)
    )
    found = dcapm.evaluate(*explained, ["dummy_consistency", "dummy_consistency_readings"]).iloc[0]
    assert len(calls) == 1
    first = result.attribution[0].sum(0).numpy()
    limit = np.quantile(first, 0.1, method="lower")
    reduced = torch.where(torch.tensor(first <= limit), 0, inputs[:1])
    again = dcapm.explain(model, reduced, "ig", result.target[:1], 0.0, steps=4)
    second = again.attribution[0].sum(0).numpy()

    def scaled(values, by, tail=0):
        low, high = np.quantile(by, [tail, 1 - tail], method="lower")
        return (values - low) / (high - low)

    differences = {
        "first range": scaled(first, first) - scaled(second, first),
        "own ranges": scaled(first, first) - scaled(second, second),
        "none": first - second,
    }
    for name, tail in (("clipped", 0), ("clipped at 1%", 0.01), ("clipped at 5%", 0.05)):
        ours, other = (scaled(each, first, tail).clip(0, 1) for each in (first, second))
        differences[name] = ours - other
    for name, difference in differences.items():
        expected = np.mean(difference[first < limit] ** 2)
        assert found[f"dummy_consistency:{name}"] == pytest.approx(expected, rel=1e-6), name
    assert found["dummy_consistency_readings"] == pytest.approx(found["dummy_consistency"])
