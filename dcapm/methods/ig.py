"""Integrated Gradients: (x - r) times the mean gradient on the line from r to x."""

from collections.abc import Mapping
from functools import cache, partial
from typing import Annotated, Any, Literal

import torch
from numpy.polynomial.legendre import leggauss

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier
from dcapm.methods._line import integrate
from dcapm.methods._refine import refined
from dcapm.options import Range

REVISION = 1
SIGNED = True
LADDER = (50, 200, 800)
_gauss_legendre = cache(leggauss)


def complete(options: Mapping[str, Any]) -> bool:
    return True


def attribute(
    net: Classifier, batch: Batch, *, steps: Annotated[int, Range(1, 5000)] | Literal["auto"]
) -> Maps:
    return refined(net, batch, LADDER if steps == "auto" else [steps], partial(_integral, net))


def _integral(net: Classifier, batch: Batch, steps: int) -> Maps:
    nodes, weights = (torch.from_numpy(part) for part in _gauss_legendre(steps))
    t, weight = (
        part.to(batch.inputs).repeat(len(batch), 1) for part in ((nodes + 1) / 2, weights / 2)
    )
    total, scores = integrate(net, batch, lambda rows, _: batch.reference[rows], t, weight)
    traces = [
        {"mask": mask.flip(0), "score": score.flip(0)} if batch.setting.trace else None
        for mask, score in zip(t.cpu(), scores.cpu(), strict=True)
    ]
    end = net.score(batch, batch.reference)
    return maps(total, net.score(batch), steps, score_end=end, trace=traces)
