"""For measures: a job's samples as a batch, as pictures, and with the maps that its run stored."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dcapm.batch import Batch, Maps
from dcapm.data import Item
from dcapm.errors import DcapmError
from dcapm.inputs import Classes
from dcapm.models.encoders import Encoded
from dcapm.pipeline import assess
from dcapm.run.job import Job
from dcapm.scores import spread
from dcapm.store import Store
from dcapm.store.maps import stored_map
from dcapm.store.rows import read_rows

from .. import Run, on


def sized(run: Run, quick: int, paper: int, published: int = 24) -> Run:
    """With a number of samples of its own, for work that is too dear to follow `samples=`."""
    counts = {"smoke": 2, "quick": quick, "published": published, "paper": paper}
    return run.set(samples=counts[run["scale"]])


def pictured(scale: str) -> tuple[Run, bool]:
    """VGG16 on the photos that a panel shows, and whether those are private.

    Published panels show the demo's photos, which we may ship.
    """
    private = scale != "published"
    return on("imagenet" if private else "demo", "vgg16", scale), private


def batch_of(
    job: Job, samples: Sequence[Item] | Tensor, target: Classes = None, trace: bool = False
) -> Batch:
    """Items or ready inputs, as the runner would explain them."""
    items, inputs = ([], Encoded(samples)) if isinstance(samples, Tensor) else (samples, None)
    return job.batch(items, target, inputs, job.setting(trace))


def items_of(job: Job) -> list[Item]:
    return list(job.items.values())


def of_class(job: Job, wnid: str) -> list[Item]:
    """An ImageNet class's photos. The data may hold none, and then its first sample stands in."""
    if wnid not in job.dataset.classes:
        return items_of(job)[:1]
    label, dataset = job.dataset.classes.index(wnid), job.dataset
    found = [item for item in dataset.items if item.label == label]
    if not found and dataset.training:
        found = [item for item in dataset.training() if item.label == label]
    return found or items_of(job)[:1]


def importance(job: Job, batch: Batch) -> Tensor:
    """(N, F), by explaining the batch with the job's method."""
    return batch.features.magnitude(job.method.explain(job.net, batch).attribution)


def stored_importance(job: Job, batch: Batch) -> Tensor:
    """(N, F), from the run's stored maps, if it kept them. A failed map is empty.

    `batch` holds all the job's items.
    """
    folder, power = job.config.output_dir, {"power": job.method.power}
    rows = read_rows(Store.at(folder), job.run)
    found = batch.inputs.new_zeros(len(batch), batch.features.count, dtype=torch.float64)
    for place, item in enumerate(items_of(job)):
        if item.id not in rows:
            raise DcapmError(f"{job.run} has no map of {item.id}. `dcapm tables` makes it.")
        if rows[item.id]["status"] == "ok":
            if (attribution := stored_map(rows[item.id] | power, folder)) is None:
                alone = batch_of(job, [item], job.target(item))
                attribution = job.method.explain(job.net, alone).attribution[0]
            found[place] = batch.features.magnitude(attribution[None])[0]
    return found


def scores_of(job: Job, batch: Batch, found: Maps | None = None) -> pd.DataFrame:
    """The job's rows for a batch that no run holds."""
    return spread(pd.DataFrame(assess(job.net, job.method, job.spec.metrics, batch, found)))


def class_names(job: Job, batch: Batch) -> list[str]:
    """Of the targets. ImageNet lists a class's synonyms after a comma."""
    return [job.model.classes[target].split(",")[0] for target in batch.target.tolist()]


def photos(batch: Batch) -> np.ndarray:
    """(N, 3, H, W) in [0, 1], in half precision to store."""
    return batch.setting.normalisation.undo(batch.inputs).clamp(0, 1).half().cpu().numpy()


def as_maps(weights: Tensor, batch: Batch) -> np.ndarray:
    """Importance (N, F) as (N, H, W). Each map is scaled to a largest value of 1."""
    scaled = (weights / weights.amax(1, keepdim=True)).nan_to_num()
    return batch.features.spread(scaled)[:, 0].float().cpu().numpy()


def share(weights: Tensor, region: Tensor) -> np.ndarray:
    """Each row's share of its weight that lies in `region`. NaN for an empty map."""
    return ((weights * region.to(weights.device)).sum(1) / weights.sum(1)).cpu().numpy()
