"""Time and memory for one input at a time, as the paper gives them. Rows hold batched times."""

import time
from collections.abc import Iterator
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from dcapm.batch import Batch
from dcapm.run.job import Job

from .samples import batch_of


def timed(*jobs: Job) -> dict[str, Any]:
    """Seconds and steps for each sample. The jobs take turns, so that drift hits all alike."""
    rows = []
    with torch.no_grad():
        for job in jobs:  # the first call also prepares the network's fast copy
            job.method.explain(job.net, next(_singly(job)))
        for sample, batches in enumerate(zip(*map(_singly, jobs), strict=True)):
            for job, batch in zip(jobs, batches, strict=True):
                start = time.perf_counter()
                found = job.method.explain(job.net, batch)
                found.attribution.cpu()  # waits for a GPU
                facts = {"seconds": time.perf_counter() - start, "steps": int(found.steps)}
                rows.append({"method": job.method.name, "sample": sample, **facts})
    return {"times": pd.DataFrame(rows), "megabytes": _held(jobs[0]) / 1e6}


def _singly(job: Job) -> Iterator[Batch]:
    return (batch_of(job, [item]) for item in job.items.values())


def _held(job: Job) -> int:
    """The bytes of the weights and of all that one backward pass keeps, each storage once."""
    sizes = {}

    def count(tensor: Tensor) -> Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    network, batch = job.net.network, next(_singly(job))
    more = {} if batch.context is None else {"context": batch.context}
    for tensor in network.state_dict().values():
        count(tensor)
    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        network(batch.inputs.detach().requires_grad_(), **more)
    return sum(sizes.values())
