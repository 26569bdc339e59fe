"""From a map to the values that are drawn, and from those to colours."""

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageColor

from dcapm.report.parts import COLOURS, Shown

AGAINST, FOR, HIGHLIGHT = COLOURS[:3]
GLOW = "#fcffa4"  # the top of the scale of a picture without signs
MEANING = {FOR: "for the target", AGAINST: "against the target"}
SCALE = "Full colour from each map's 99th percentile on."
OVERLAID = ("picture",)  # the kinds of input whose map can be laid over them


class Heat(NamedTuple):
    values: Any  # an array with one value per feature
    signed: bool

    def colour(self, value: float) -> str:
        return HIGHLIGHT if not self.signed else AGAINST if value < 0 else FOR


def heat_of(sample: Shown, channels: int | tuple[()] = 0, norm: int = 1) -> Heat:
    """Sums over the axis `channels`, or norms if there is no sign to show.

    A map without a negative value may be a magnitude, as saliency is, so it is not called "for".
    """
    values = sample.attribution.double().numpy()
    if (values < 0).any() if sample.signed is None else sample.signed:
        return Heat(values.sum(channels), True)
    return Heat((abs(values) ** norm).sum(channels) ** (1 / norm), False)


def legend(signed: Iterable[bool], plain: str = HIGHLIGHT) -> dict[str, str]:
    """What each colour means, given which of some maps are signed. `plain` is that of the rest."""
    found = set(signed)
    unsigned = {plain: "importance, without a sign"} if False in found else {}
    return (MEANING if True in found else {}) | unsigned


def ceiling(values: Any) -> float:
    """A few pixels can hold most of a map, and would leave the rest blank."""
    return float(np.percentile(abs(values), 99) or abs(values).max() or 1)


def photo_of(sample: Shown) -> Image.Image:
    """A sample's input as it looked. Any but three channels are shown as their mean."""
    inputs = sample.inputs.double()
    low, high = inputs.min().clamp(max=0), inputs.max().clamp(min=1)
    picture = (inputs - low) / (high - low)  # stretched, if nothing better is known
    if sample.normalisation:
        picture = sample.normalisation.undo(inputs)
    pixels = picture.permute(1, 2, 0) if len(picture) == 3 else picture.mean(0)
    return as_photo(pixels.numpy())


def as_photo(pixels: Any) -> Image.Image:
    """`pixels` are (H, W) or (H, W, 3), in [0, 1]."""
    levels = np.rint(255 * np.nan_to_num(pixels).clip(0, 1))
    return Image.fromarray(levels.astype(np.uint8)).convert("RGB")


def overlay(heat: Heat, photo: Image.Image) -> Image.Image:
    """An (H, W) map, stretched over a grey copy of `photo`."""
    finite = np.nan_to_num(heat.values, posinf=0, neginf=0)
    unit = Image.fromarray(np.float32(finite / (abs(finite).max() or 1)))  # or tiny maps underflow
    values = np.asarray(unit.resize(photo.size, Image.Resampling.BILINEAR))
    # In bytes from here on, because a photo may have 100 megapixels.
    levels = np.rint((values / ceiling(values)).clip(-1, 1) * 127 + 127).astype(np.uint8)
    tint = Image.fromarray(_palette(heat.signed)[levels])
    grey = photo.convert("L")
    if heat.signed:  # pale, so that both colours stand out
        grey = grey.point(lambda level: 150 + level * 105 // 255)
    paper = grey.convert("RGB")
    paper.info.clear()  # the photo's colour profile and transparency no longer apply
    paper.paste(tint, mask=tint)
    return paper


@cache
def _palette(signed: bool) -> Any:
    """RGBA bytes for 255 values from -1 to 1."""
    values = np.linspace(-1, 1, 255)
    if signed:
        colours = np.where(values[:, None] < 0, *map(ImageColor.getrgb, (AGAINST, FOR)))
        return np.column_stack([colours, 255 * abs(values)]).astype(np.uint8)
    from matplotlib import colormaps  # here, so that a finished run does not wait for it

    return colormaps["inferno"](values, alpha=0.75, bytes=True)
