"""A user's function as a method or a metric, maps from another tool, and `compare`."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import dcapm
from dcapm.features import KINDS
from tests.networks import Awkward, Linear
from tests.test_contracts import Problem


def gradient_times_input(model, inputs, target, factor=1):
    point = inputs.clone().requires_grad_()
    model(point).gather(1, target[:, None]).sum().backward()
    return factor * inputs * point.grad


def total(model, inputs, maps, target, offset=0):
    return maps.flatten(1).sum(1) + offset


@pytest.mark.parametrize("kind", KINDS)
def test_a_function_gives_the_maps_and_scores_of_the_built_in_method(kind):
    problem = Problem(kind, "input_x_gradient")
    built_in, problem.method = problem.explain(), gradient_times_input
    with problem.untouched():
        ours = problem.explain()
        scores = problem.evaluate(ours, "all")
    assert_close(ours.attribution, built_in.attribution)
    assert_close(problem.explain(factor=3).attribution, 3 * built_in.attribution)
    pd.testing.assert_frame_equal(scores, problem.evaluate(built_in, "all"), rtol=1e-6)
    assert ours.plot().get_suptitle() == "gradient_times_input"


@pytest.mark.parametrize("kind", KINDS)
def test_a_function_that_draws_and_scales_does_not_depend_on_the_batch(kind):
    def noisy(model, inputs, target):
        found = inputs * torch.randn_like(inputs) * np.random.rand()
        return found / found.abs().max()

    problem = Problem(kind, "saliency")
    problem.method = noisy
    together, alone = problem.explain().attribution, problem.explain(1).attribution[0]
    assert_close(together[1, : len(alone)], alone)
    assert not torch.equal(together, problem.explain(seed=1).attribution)


def test_a_function_may_hook_layers_and_leave_a_mess():
    def cam(model, inputs, target):
        seen = []
        model.stem.register_forward_hook(lambda *found: seen.append(found[2]))
        score = model(inputs.mul_(1))[0, target]
        (gradient,) = torch.autograd.grad(score, seen[0])
        model.zero_grad()
        return (
            (gradient.mean((2, 3), keepdim=True) * seen[0]).sum(1).relu().squeeze().detach().numpy()
        )

    problem = Problem("picture", "gradcam")
    problem.model.stem.weight.grad = torch.ones_like(problem.model.stem.weight)
    expected, hooks = problem.explain(layer="stem").attribution, problem.model.stem._forward_hooks
    found = dcapm.explain(problem.model, problem.inputs, cam).attribution
    assert_close(found / found.amax((2, 3), keepdim=True), expected)
    assert not hooks and problem.model.stem.weight.grad.all()


def test_a_function_gets_the_reference_if_it_asks():
    model, x = Linear(torch.eye(3)), torch.rand(2, 3).double()
    found = dcapm.explain(model, x, lambda m, x, t, reference: x - reference, reference=0.25)
    assert_close(found.attribution, x - 0.25)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda model, inputs: inputs, {}, r"cannot be called as \(model, inputs, target"),
        (gradient_times_input, {"fator": 2}, "unexpected keyword argument 'fator'"),
        (lambda m, x, t: None, {}, "must be a tensor, not a NoneType"),
        (
            lambda m, x, t: x[..., :4, :4],
            {},
            r"\(1, 3, 8, 8\) or \(1, 1, 8, 8\), not \(1, 3, 4, 4\)",
        ),
        (lambda m, x, t: x.permute(0, 2, 3, 1), {}, "must have shape"),
        (lambda m, x, t: x / 0, {}, "NaN or infinite"),
        (lambda m, x, t, power=1: x, {"power": 2}, "Rename"),
    ],
)
def test_a_function_that_does_not_fit_is_refused(function, options, message):
    with pytest.raises(dcapm.DcapmError, match=message):
        dcapm.explain(Awkward(), torch.rand(2, 3, 8, 8), function, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_a_tensor_is_scored_as_its_result_is_unless_it_must_be_explained_again(kind):
    problem = Problem(kind, "input_x_gradient")
    result = problem.explain()
    masks = {"attention_mask": result.extras["attention_mask"]}
    maps = result.attribution + (
        kind == "text" and ~masks["attention_mask"][..., None]
    )  # junk on padding
    metrics = ["diffid", "insertion", "entropy", "completeness", "dummy_consistency"]
    ours = dcapm.evaluate(problem.model, problem.inputs, result, metrics)
    theirs = dcapm.evaluate(problem.model, problem.inputs, maps.numpy(), metrics, **masks)
    pd.testing.assert_frame_equal(theirs[metrics[:-1]], ours[metrics[:-1]])
    assert theirs["dummy_consistency"].isna().all()
    assert theirs["missing"].str.contains("dummy_consistency: it must explain again").all()


def test_a_tensor_is_scored_for_its_target():
    model, x = Linear([[1.0, 2, 3], [-1, 0, 5]]), torch.ones(1, 3).double()
    maps = model.weights[:1].detach()
    gaps = [
        dcapm.evaluate(model, x, maps, "completeness", target=t)["completeness"][0] for t in (0, 1)
    ]
    assert gaps == [0, 0.5]
    assert dcapm.evaluate(model, x, maps * np.nan, "entropy")["status"][0] == "failed"
    with pytest.raises(dcapm.DcapmError, match="other classes"):
        dcapm.evaluate(model, x, dcapm.explain(model, x, "ig", 0), target=1)


def test_a_function_is_a_metric():
    model, x = Linear([[1.0, 2], [0, 0]]), torch.tensor([[1.0, 1], [2, 3], [0, 0]]).double()
    result = dcapm.explain(model, x, "input_x_gradient", 0)
    metrics = {total: {"offset": 1}, "Plain": total, "None": lambda *_: None, "entropy": {}}
    scores = dcapm.evaluate(model, x, result, metrics)
    assert scores[["total", "Plain"]][:2].values.tolist() == [[4, 3], [9, 8]]
    assert scores["missing"][0] == "None: the function gave no finite number"
    assert "total: the map is empty" in scores["missing"][2]
    for wrong, message in (
        (lambda m, x, maps, t: maps, "one number per input"),
        ([total, partial(total, offset=1)], "column 'total' already"),
        ({"precision": total}, "another name"),
    ):
        with pytest.raises(dcapm.DcapmError, match=message):
            dcapm.evaluate(model, x, result, wrong)


def test_compare_pairs_every_kind_of_entry_and_names_the_winner(tmp_path):
    weights = torch.rand(1, 12).repeat(2, 1) * torch.tensor([[1], [-1]])
    model, x = Linear(weights), torch.rand(10, 12).double()
    exact = x * weights[0]
    methods = {
        "Half & <half>": (gradient_times_input, {"factor": 0.5}),
        "IG": "ig",
        "EG": ("eg", {"reference": x.flip(0) * 2, "references": 2, "power": 2}),
        "=Theirs": exact / 4,
        "Result": dcapm.explain(model, x, "random"),
    }
    table = dcapm.compare(
        model, x, methods, {"completeness": {}, total: {"higher_is_better": True}}
    )
    gaps = table.rows.pivot(index="input", columns="method", values="completeness")
    assert gaps.shape == (10, 5)
    assert list(gaps[["Half & <half>", "IG", "=Theirs"]].mean()) == pytest.approx([0.5, 0, 0.75])
    for suffix in ("csv", "md", "html", "tex"):
        table.save(tmp_path / f"t.{suffix}", caption="50% of #1", compact=True)
    data = pd.read_csv(tmp_path / "t.csv")
    assert data.query("best")[["score", "row"]].values.tolist() == [
        ["completeness", "IG"],
        ["total", "Result"],
    ]
    assert "'=Theirs" in set(data["row"]) and "<half>" not in (tmp_path / "t.html").read_text(
        "utf-8"
    )
    tex = (tmp_path / "t.tex").read_text()
    assert r"\caption{50\% of \#1. Means" in tex and "n = 10." in tex and tex.count("mathbf") == 2
    with pytest.raises(dcapm.DcapmError, match="Unknown format 'pdf'"):
        table.save(tmp_path / "t.pdf")


def test_a_compact_table_keeps_its_caveats_and_its_smaller_counts(tmp_path):
    x = torch.rand(3, 3, 8, 8)
    some = x * torch.tensor([0, 1, 1]).view(3, 1, 1, 1)
    methods = {"DGA": ("dga", {"steps": 2}), "Some": some}
    dcapm.compare(Awkward(), x, methods, "paper").save(tmp_path / "t.tex", compact=True)
    tex = (tmp_path / "t.tex").read_text()
    assert "DGA is reimplemented, unverified" in tex and "$n{=}2$" in tex and "& -- &" in tex


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({}, "Give each method a label"),
        ([torch.ones(2, 3)], "Give each method a label"),
        (["ig", "sailency"], "Did you mean 'saliency'"),
        ({"Theirs": torch.ones(3, 3)}, r"Theirs: The maps must have shape \(2, 3\)"),
    ],
)
def test_compare_names_what_is_wrong(methods, message):
    with pytest.raises(dcapm.DcapmError, match=message):
        dcapm.compare(Linear(torch.eye(3)), torch.rand(2, 3).double(), methods, "entropy")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("method=own", "add method.function=package.module:name"),
        ("method=own method.function=nowhere:f", "No module named 'nowhere'"),
        ("method=own method.function=math:pi", "it is a float"),
        ("metric=own", "add metric.own.function=package.module:name"),
        ("method=ig method.function=math:sin", "It belongs to another choice"),
    ],
)
def test_a_wrong_function_is_named_before_any_model_loads(run, monkeypatch, arguments, message):
    monkeypatch.setattr("timm.create_model", lambda *_, **__: pytest.fail("a model was loaded"))
    assert message in run(*arguments.split(), code=1)


def test_a_function_may_keep_an_object_that_its_hook_feeds():
    seen = []

    def kept(model, inputs, target):
        if not seen:
            model.stem.register_forward_hook(lambda *found: seen.append(found[2].sum(1)))
            model.discarded.register_backward_hook(lambda *_: None)
        model(inputs)
        return seen[-1]

    model, x = Awkward().eval(), torch.rand(3, 3, 8, 8)
    found = dcapm.explain(model, x, kept, batch_size=1).attribution
    assert not model.stem._forward_hooks and model.discarded.register_full_backward_hook(print)
    assert_close(found[:, 0], model.stem(x).sum(1).detach())


def test_a_functions_options_reach_it_as_they_are():
    def mine(model, inputs, target, reference=0, name="", table=None, batch_size=0):
        return inputs * 0 + reference + len(name) + len(table or ()) + batch_size

    model, x = Linear(torch.eye(3)), torch.rand(1, 3).double()
    options = {"name": "ab", "table": {"default": 1, "other": 2}}
    assert dcapm.explain(model, x, partial(mine, reference=5), **options).attribution[0, 0] == 9
    with pytest.raises(dcapm.DcapmError, match="batch_size is an argument of explain, and also"):
        dcapm.explain(model, x, mine, batch_size=4)
    rows = dcapm.compare(model, x, {"A": (mine, {"batch_size": 2})}, [total]).rows
    assert rows["total"][0] == 6


def test_compare_scores_all_under_one_reference_and_counts_a_failure():
    model, x = Awkward(), torch.rand(2, 3, 8, 8)
    methods = {"a": dcapm.explain(model, x, "saliency", reference=-3.0), "b": "saliency"}
    methods |= {"c": ("ig", {"reference": -3.0}), "d": lambda model, inputs, target: inputs / 0}
    rows = dcapm.compare(model, x, methods, ["non_sensitivity", "dummy_consistency"]).rows
    scores = rows.set_index("method")[["non_sensitivity", "dummy_consistency"]]
    assert scores.loc["a"].values.tolist() == scores.loc["b"].values.tolist()
    assert rows["score_end"][4] == pytest.approx(
        model.eval()(x * 0 - 3)[0, rows["target"][4]].item()
    )
    assert list(rows["status"][-2:]) == ["failed"] * 2
