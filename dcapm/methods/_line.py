"""The integrator that the straight-line methods (IG, EG, RFA, LPI) share."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from dcapm.batch import Batch, Context
from dcapm.classifier import Classifier
from dcapm.features import per_sample

# From (rows, nodes) to the reference at which each of those nodes' lines starts.
Starts = Callable[[Tensor, Tensor], Tensor]


def walk(
    net: Classifier, batch: Batch, starts: Starts, t: Tensor
) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
    """Rows, nodes, f and (x - r) * g at r + t * (x - r), a pass at a time. t is (N, K)."""
    for rows, nodes in net.pairs(batch, t.shape[1]):
        start = starts(rows, nodes)
        span = batch.inputs[rows] - start
        points = torch.addcmul(start, per_sample(t[rows, nodes], span), span)
        score, gradient = net.gradient(batch, points, rows)
        yield rows, nodes, score, span.mul_(gradient)


def integrate(
    net: Classifier, batch: Batch, starts: Starts, t: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor]:
    """The sum over nodes of weight * (x - r) * g, and the score at each node."""
    total, scores = torch.zeros_like(batch.inputs), torch.empty_like(t)
    for rows, nodes, score, slope in walk(net, batch, starts, t):
        total.index_add_(0, rows, slope.mul_(per_sample(weight[rows, nodes], slope)))
        scores[rows, nodes] = score
    return total, scores


def pool_of(batch: Batch) -> Tensor:
    assert batch.setting.pool is not None, "the method must define needs_pool"
    return batch.setting.pool


def draw_references(batch: Batch, count: int) -> Tensor:
    """(N, count) rows of the pool. None is drawn twice until all have been drawn once."""
    size = len(pool_of(batch))
    draws = []
    for row in range(len(batch)):
        stream = batch.stream(row, "references")
        rounds = [torch.randperm(size, generator=stream) for _ in range(0, count, size)]
        draws.append(torch.cat(rounds)[:count])
    return torch.stack(draws).to(batch.inputs.device)


def draw_positions(batch: Batch, count: int) -> Tensor:
    """(N, count) values of t, uniform in [0, 1)."""
    streams = (batch.stream(row, "positions") for row in range(len(batch)))
    return torch.stack([torch.rand(count, generator=s) for s in streams]).to(batch.inputs)


def plain_context(batch: Batch, count: int) -> Context | None:
    """For the model's own logits of any `count` inputs, if the samples bring no other inputs."""
    return None if batch.context is None else batch.context[[0] * count].replace(against=None)


def pool_logits(net: Classifier, batch: Batch, members: Tensor) -> Tensor:
    """The logits of some rows of the pool. Each is computed once per network."""
    known = batch.setting.cache.setdefault(net, {}).setdefault("logits", {})
    wanted = members.tolist()
    missing, size = sorted(set(wanted) - set(known)), net.rows_per_pass(batch.features.shape)
    for start in range(0, len(missing), size):
        chunk = missing[start : start + size]
        known.update(
            zip(
                chunk,
                net.logits(pool_of(batch)[chunk], plain_context(batch, len(chunk))),
                strict=True,
            )
        )
    return torch.stack([known[member] for member in wanted])


def reference_scores(net: Classifier, batch: Batch, members: Tensor) -> Tensor:
    """Each sample's target logit at its references, (N, K) like `members`."""
    if batch.context is not None:  # so the logits of a reference are not the same for all
        pairs = net.pairs(batch, members.shape[1])
        scores = [net.score(batch[rows], pool_of(batch)[members[rows, k]]) for rows, k in pairs]
        return torch.cat(scores).view(members.shape)
    distinct, places = members.unique(return_inverse=True)
    return pool_logits(net, batch, distinct)[places, batch.target[:, None]]
