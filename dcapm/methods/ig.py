"""Integrated Gradients: (x - r) times the mean gradient on the line from r to x."""

from functools import cache
from typing import Annotated

import torch
from numpy.polynomial.legendre import leggauss

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier
from dcapm.methods._line import integrate
from dcapm.options import Range

REVISION = 1
_gauss_legendre = cache(leggauss)


def attribute(net: Classifier, batch: Batch, *, steps: Annotated[int, Range(1, 5000)]) -> Maps:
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
