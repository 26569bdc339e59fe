"""A user's network, method or metric is known by its source and by what it computes.

Source alone misses a changed data file or library, and a probe alone misses a rare branch. Results
differ in their last digits between machines, so a store keeps the probes that it has seen, and
matches them within a tolerance.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from dcapm.batch import Batch, maps
from dcapm.classifier import Classifier
from dcapm.files import locked
from dcapm.hashing import digest, generator
from dcapm.methods import Method
from dcapm.metrics import Case, Metric
from dcapm.models.encoders import stack
from dcapm.run.format1 import made_by
from dcapm.run.identity import Spec
from dcapm.run.job import Job
from dcapm.sources import code_of, imported
from dcapm.store import Store

# Relative. Rounding can tip a ReLU, which moves a gradient far more than a logit.
TOLERANCE = {"values": 1e-4, "maps": 5e-3}
SKETCH = 64
Probe = dict[str, list[float]]


def own_code(spec: Spec) -> dict[str, str]:
    """By the import path of each function of the user's, a hash of its code."""
    named = [("method.function", spec.method.options)]
    named += [("metric.own.function", metric.options) for metric in spec.metrics]
    paths = [(setting, options["function"]) for setting, options in named if "function" in options]
    return {path: code_of(path, imported(path, setting)) for setting, path in paths}


def recognised(job: Job) -> Job:
    """With the store's name for a user's network, and its revisions for a user's functions."""
    if not (code := own_code(job.spec)) and not job.model.code:
        return job
    store, net = (
        Store.at(job.config.output_dir, True),
        Classifier(
            job.model.network, accelerate=False, output=job.net.output, function=job.net.function
        ),
    )
    probing = replace(job, net=net, spec=replace(job.spec, method=Method("probe")))
    batch = probing.batch([], 0, stack([job.model.encoder.probe()]))
    if batch.context is not None:  # the network is the same whatever is asked of it
        batch.context.against = None

    def network() -> dict[str, Tensor]:
        return {
            "values": net.logits(batch.inputs, batch.context),
            "maps": net.gradient(batch, batch.inputs)[1],
        }

    if job.model.code:
        names = _names(store, job.weights, job.model.code, network, partial(made_by, job, store))
        # It has two if it got one before its rows of format 1, on other data, were confirmed.
        records = (r for r in store.records().values() if r["dataset"].get("source") == job.source)
        used = [r["model"]["weights"] for r in records if r["model"]["weights"] in names]
        job = replace(job, weights=(used or names)[0])

    def revised(part: Method | Metric) -> int:
        if "function" not in part.options:
            return part.revision
        options = {name: value for name, value in part.options.items() if name != "function"}
        key = digest(part.name, part.revision, options, job.weights)

        def tried() -> dict[str, Tensor]:
            with suppress(Exception):  # noise need not suit it
                found = _tried(part, net, batch)
                if all(values.any() for values in found.values()):
                    return found
            return _tried(part, net, probing.batch(job.dataset.first(1, job.config.seed)))

        return int(_names(store, key, code[part.options["function"]], tried)[0][:12], 16)

    method = replace(job.method, revision=revised(job.method))
    metrics = [replace(metric, revision=revised(metric)) for metric in job.spec.metrics]
    return replace(job, spec=replace(job.spec, method=method, metrics=metrics))


def _tried(part: Method | Metric, net: Classifier, batch: Batch) -> dict[str, Tensor]:
    if isinstance(part, Method):
        return {"maps": part.explain(net, batch).attribution}
    case = Case(batch, maps(batch.noise(0, "probe")[None], net.score(batch)), net, Method("probe"))
    return {"values": torch.tensor([part.score(case)[0]["values"][part.name] or 0.0])}


def _names(
    store: Store,
    key: str,
    code: str,
    measure: Callable[[], dict[str, Tensor]],
    former: Callable[[], str | None] = lambda: None,
) -> list[str]:
    """Of what has this code and gives this probe. `former` is a name that it had before."""
    path, probe = store.folder / "probes" / f"{key[:16]}.json", _probe(measure)
    with locked(path.with_suffix(".lock")):
        known = (store.read_json(path) or {}).get("known", {})

        def matching() -> list[str]:
            return [
                n for n, (c, seen) in reversed(known.items()) if c == code and _close(seen, probe)
            ]

        if not matching() and not _close(probe, _probe(measure)):
            probe = {}  # it draws numbers that no seed reaches, so only its code can tell
        name = None if key in known else former()
        if not name and not matching():
            # From rounded sizes, so that another store will most likely choose the same name.
            name = digest(key, code, [f"{math.hypot(*values):.3g}" for values in probe.values()])
            while name in known:
                name = digest(name)
        if name:
            known[name] = code, probe
            store.write_json(path, {"known": known})
        return matching()


def _probe(measure: Callable[[], dict[str, Tensor]]) -> Probe:
    """Each result as a few sums with random signs, which keep distances."""
    try:
        with torch.no_grad():
            found = {
                n: v.flatten().double().cpu().nan_to_num(0, 0, 0) for n, v in measure().items()
            }
    except Exception:  # if its samples fail too, the run says why
        return {}
    sketches = {}
    for name, values in found.items():
        signs = torch.randint(2, values.shape, generator=generator("sketch")) * 2 - 1
        places = torch.arange(len(values)) % SKETCH
        sketches[name] = values.new_zeros(SKETCH).index_add(0, places, values * signs).tolist()
    return sketches


def _close(first: Probe, second: Probe) -> bool:
    return first.keys() == second.keys() and all(
        math.dist(first[name], second[name]) <= TOLERANCE[name] * math.hypot(*first[name])
        for name in first
    )
