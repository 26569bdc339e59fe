"""Methods whose maps are altered, to see what the alteration alone earns."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from dcapm.batch import Batch, Maps
from dcapm.classifier import Classifier
from dcapm.job import Job
from dcapm.methods import Method
from dcapm.methods._cells import Cells
from dcapm.methods.dcapm_plus import reference_for
from dcapm.metrics import Case, score_columns

from ._samples import batch_of, items_of


class Unsigned(Method):
    """Like DCAPM's weighting, a plain square loses the signs, which `power` keeps."""

    def explain(self, net: Classifier, batch: Batch) -> Maps:
        found = super().explain(net, batch)
        return found.replace(attribution=found.attribution.abs())


@dataclass(frozen=True)
class Detailed(Method):
    """With the detail of DCAPM+, which comes from the picture alone."""

    plus: dict[str, Any]  # the options of DCAPM+

    def explain(self, net: Classifier, batch: Batch) -> Maps:
        found = super().explain(net, batch)
        cells = Cells(batch.features, batch.inputs, self.plus["width"])
        spans = (batch.inputs - reference_for(batch, name) for name in self.plus["references"])
        grain = sum(cells.grain(span.abs().sum(1, keepdim=True)) for span in spans)
        # A floor, or Grad-CAM's zeros would get no detail.
        floor = found.attribution.amax((1, 2, 3), keepdim=True) / 100
        return found.replace(attribution=(found.attribution + floor) * grain)


def rows_of(job: Job, method: Method) -> pd.DataFrame:
    """The job's samples and scores, with `method` in place of its own."""
    items, rows = items_of(job), []
    for start in range(0, len(items), size := job.batch_size()):
        batch = batch_of(job, items[start : start + size])
        case = Case(batch, method.explain(job.net, batch), job.net, method)
        found = {metric.name: metric.score(case) for metric in job.metrics}
        for place, status in enumerate(case.maps.status):
            columns = score_columns({name: each[place] for name, each in found.items()})
            rows.append({"sample_id": items[start + place].id, "status": status} | columns)
    return pd.DataFrame(rows)
