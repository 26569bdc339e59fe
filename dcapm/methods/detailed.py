"""A control: a coarse map times the detail of DCAPM+, which comes from the picture alone."""

from functools import partial
from typing import Any, Literal

from dcapm.batch import Batch, Maps
from dcapm.classifier import Classifier
from dcapm.methods import centre, dcapm_plus, fullgrad, gradcam
from dcapm.methods._cells import Cells
from dcapm.options import Share

PARTS = (centre, dcapm_plus, fullgrad, gradcam)
REVISION = sum(each.REVISION for each in PARTS)
UNCHANGED_ON = {
    name: sum(getattr(each, "UNCHANGED_ON", {}).get(name, each.REVISION) for each in PARTS)
    for part in PARTS
    for name in getattr(part, "UNCHANGED_ON", {})
}
KINDS = ("picture",)
ONE_PASS = True
COARSE: dict[str, Any] = {"centre": centre.attribute, "fullgrad": fullgrad.attribute}
COARSE["gradcam"] = partial(gradcam.attribute, layer=None)


def attribute(
    net: Classifier,
    batch: Batch,
    *,
    of: Literal["centre", "fullgrad", "gradcam"],
    references: list[dcapm_plus.Reference],
    width: Share,
) -> Maps:
    if of == "fullgrad":
        fullgrad.check(net.network)
    found: Maps = COARSE[of](net, batch)
    cells = Cells(batch.features, batch.inputs, width)
    spans = (batch.inputs - dcapm_plus.reference_for(batch, name) for name in references)
    grain = sum(cells.grain(span.abs().sum(1, keepdim=True)) for span in spans)
    # A floor, or Grad-CAM's zeros would get no detail.
    floor = found.attribution.amax((1, 2, 3), keepdim=True) / 100
    return found.replace(attribution=(found.attribution + floor) * grain)
