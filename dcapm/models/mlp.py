"""The 4-4-2 network of Table 11, with as many inputs as the table has columns.

A user's table gets the network of `tabular.py`.
"""

from collections.abc import Sequence

from torch import nn

from dcapm.data import Dataset
from dcapm.errors import DcapmError
from dcapm.features import Kind
from dcapm.models import Model
from dcapm.models.encoders import TableEncoder
from dcapm.models.tabular import untrained
from dcapm.options import Count


def load(
    kind: Kind,
    classes: Sequence[str] | None,
    columns: int = 3,
    table: Dataset | None = None,
    *,
    width: Count,
) -> Model:
    if classes is None:
        raise DcapmError("model=mlp has no pretrained weights, so it needs model.fine_tune=true.")
    if table:
        return untrained(table, width)
    hidden = (nn.Linear(columns, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
    network = nn.Sequential(*hidden, nn.Linear(width, len(classes)))
    return Model(network, TableEncoder(columns), classes)
