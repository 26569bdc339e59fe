"""What every file in conf/method and conf/metric must do. A new one is covered by being added."""

import copy
from contextlib import contextmanager
from functools import partial

import pandas as pd
import pytest
import torch

import dcapm
from dcapm.features import KINDS
from dcapm.methods.registry import load_method
from dcapm.metrics.registry import PLANTED, load_metrics, metric_names
from dcapm.options import choices
from tests.networks import convolutional, mlp, tiny_bert
from tests.vits import network_for

SHAPES = {"signal": (40,), "volume": (6, 7, 8)}
LENGTHS = [16, 13, 14]
any_metrics = partial(load_metrics, known=PLANTED)


def applies(load, name, kind):
    try:
        load(name, kind)
    except dcapm.DcapmError:
        return False
    return True


METHODS = [
    (name, kind)
    for name in choices("method")
    for kind in KINDS
    if applies(lambda name, kind: load_method(name, kind, {}), name, kind)
]
METRICS = [
    (name, kind) for name in metric_names() for kind in KINDS if applies(any_metrics, name, kind)
]


class Problem:
    """A network in train mode, three inputs, and what a method needs to explain them."""

    def __init__(self, kind, method="ig"):
        self.kind, self.method = kind, method
        chosen = load_method(method, kind, {}, "smoke")
        self.options = chosen.options
        if kind == "picture":
            self.model, self.inputs = (
                network_for(method).double(),
                torch.rand(3, 3, 12, 10).double(),
            )
        elif kind in SHAPES:
            self.inputs = torch.rand(3, 2, *SHAPES[kind]).double()
            self.model = convolutional(len(SHAPES[kind]))
        elif kind == "table":
            self.model, self.inputs = mlp(12), torch.randn(3, 12).double()
        else:
            self.model, self.inputs = tiny_bert().double().train(), torch.randint(30, (3, 16))
        self.reference = None
        if chosen.needs_pool:
            self.reference = torch.rand(9, *self.inputs.shape[1:]).double()

    def alone(self, row):
        return self.inputs[[row], : LENGTHS[row]] if self.kind == "text" else self.inputs[[row]]

    def explain(self, row=None, **changes):
        inputs = self.inputs if row is None else self.alone(row)
        if self.kind == "text" and row is None:
            changes["attention_mask"] = torch.arange(16) < torch.tensor(LENGTHS)[:, None]
        options = self.options | changes
        return dcapm.explain(self.model, inputs, self.method, None, self.reference, **options)

    def evaluate(self, result, metric, row=None, **options):
        inputs = self.inputs if row is None else self.alone(row)
        if self.kind != "text":
            options |= {"filler": torch.arange(inputs.shape[-1]) < 4, "redrawn": 1 - inputs}
        region = torch.zeros(inputs.shape)
        region[..., 2:7], region[..., 7] = 1, -1
        if metric == "shapley_error" and self.kind == "text":  # it takes few features
            options["reference"] = self.model.get_input_embeddings()(inputs).detach()
            options["reference"][:, :5] = 0
            result, options["attention_mask"] = result.attribution, result.extras["attention_mask"]
        small = {"patch": 3} if metric == "patch_diffid" else {}
        return dcapm.evaluate(self.model, inputs, result, {metric: small}, region=region, **options)

    @contextmanager
    def untouched(self):
        next(self.model.parameters()).requires_grad_(False)
        list(self.model.modules())[-1].eval()
        state, inputs = copy.deepcopy(self.model.state_dict()), self.inputs.clone()
        flags, random = self.flags(), torch.get_rng_state()
        yield
        torch.testing.assert_close(self.model.state_dict(), state, rtol=0, atol=0)
        assert torch.equal(self.inputs, inputs)
        assert torch.equal(torch.get_rng_state(), random)
        assert self.flags() == flags

    def flags(self):
        hooks = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks")
        return (
            [(m.training, [len(getattr(m, h)) for h in hooks]) for m in self.model.modules()],
            [(p.requires_grad, p.grad) for p in self.model.parameters()],
            self.inputs.requires_grad,
        )

    def break_at_call(self, number):
        calls = []

        def count(*_):
            calls.append(1)
            if len(calls) >= number:
                raise ZeroDivisionError

        self.model.register_forward_hook(count)


@pytest.mark.parametrize(("name", "kind"), METHODS)
def test_a_method_gives_finite_maps_that_do_not_depend_on_the_batch(name, kind):
    problem = Problem(kind, name)
    with problem.untouched():
        result = problem.explain(batch_size=2)
    shape = (3, 16, 8) if kind == "text" else problem.inputs.shape
    one_channel = {"text": (3, 16, 1), "table": shape}.get(kind, (3, 1, *shape[2:]))
    assert result.kind == kind
    assert result.attribution.shape in (shape, one_channel)
    assert result.attribution.dtype == torch.float64
    assert result.attribution.isfinite().all()
    assert not result.attribution.requires_grad
    assert set(result.status) != {"empty"}
    for row in range(3):
        alone, together = problem.explain(row), result.attribution[row]
        length = len(alone.attribution[0])
        assert (together[:length] - alone.attribution[0]).abs().max() <= 1e-9 * together.abs().max()
        assert not together[length:].any()
        assert result.steps[row] == alone.steps[0]
        torch.testing.assert_close(result.score_start[row], alone.score_start[0])


@pytest.mark.parametrize("name", choices("method"))
def test_a_method_depends_on_the_seed_only_if_it_draws(name):
    problem = Problem("picture", name)
    first, again, other = (problem.explain(seed=seed).attribution for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert torch.equal(first, other) != (name in ("eg", "rfa", "lpi", "smoothgrad", "random"))


@pytest.mark.parametrize("name", choices("method"))
def test_a_method_leaves_nothing_behind_after_an_exception(name):
    problem = Problem("picture", name)
    problem.break_at_call(2)
    with problem.untouched(), pytest.raises(ZeroDivisionError):
        problem.explain()


@pytest.mark.parametrize("name", choices("method"))
def test_a_method_keeps_float32_and_takes_a_power(name):
    problem = Problem("picture", name)
    problem.model, problem.inputs = problem.model.float(), problem.inputs.float()
    plain, squared = (problem.explain(power=power).attribution for power in (1, 2))
    assert plain.dtype == squared.dtype == torch.float32
    torch.testing.assert_close(squared, plain * plain.abs(), rtol=1e-5, atol=1e-37)


@pytest.mark.parametrize(("name", "kind"), METRICS)
def test_a_metric_gives_finite_scores_that_do_not_depend_on_the_batch(name, kind):
    problem = Problem(kind, "smoothgrad")  # it draws noise, so explaining again needs its seed
    result = problem.explain()
    with problem.untouched():
        together = problem.evaluate(result, name, batch_size=4)
    assert len(together) == 3
    assert together[name].dtype == float
    assert together[name].abs().lt(float("inf")).all()
    rows = [problem.evaluate(problem.explain(row), name, row) for row in range(3)]
    pd.testing.assert_frame_equal(
        together, pd.concat(rows, ignore_index=True), rtol=1e-7, atol=1e-12
    )
    assert isinstance(any_metrics(name, kind)[0].higher_is_better, bool)


@pytest.mark.parametrize(
    "name", sorted(set(metric_names()) - {"entropy", "filler_auc", "localisation", "signs"})
)
def test_a_metric_that_runs_the_model_leaves_nothing_behind_after_an_exception(name):
    problem = Problem("table") if name == "shapley_error" else Problem("picture", "fullgrad")
    result = problem.explain()
    problem.break_at_call(1)
    with problem.untouched(), pytest.raises(ZeroDivisionError):
        problem.evaluate(result, name)


@pytest.mark.parametrize("kind", KINDS)
def test_all_means_every_metric_that_applies_in_our_reading(kind):
    ours = {name for name, each in METRICS if each == kind and not name.endswith("_readings")}
    assert {metric.name for metric in any_metrics("all", kind)} == ours
