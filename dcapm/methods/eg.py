"""Expected Gradients: IG's integrand, averaged over training references and random positions."""

from collections.abc import Mapping
from typing import Any

import torch

from dcapm.batch import Batch, Maps, maps
from dcapm.classifier import Classifier
from dcapm.features import UNPADDED
from dcapm.methods._line import (
    draw_positions,
    draw_references,
    integrate,
    pool_of,
    reference_scores,
)
from dcapm.options import Count

REVISION = 1
SIGNED = True
KINDS = UNPADDED  # token i of another text is no reference for token i


def needs_pool(options: Mapping[str, Any]) -> bool:
    return True


def attribute(net: Classifier, batch: Batch, *, references: Count) -> Maps:
    pool, members = pool_of(batch), draw_references(batch, references)
    t = draw_positions(batch, references)
    weight = torch.full_like(t, 1 / references)
    total, _ = integrate(net, batch, lambda rows, nodes: pool[members[rows, nodes]], t, weight)
    end = reference_scores(net, batch, members).mean(1)
    return maps(total, net.score(batch), references, score_end=end)
