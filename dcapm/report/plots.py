"""Several samples in one figure, for a run's sheet and for `Result.plot`."""

import base64
import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from dcapm.features import KINDS, Kind
from dcapm.report.drawing import LINE, draw_tokens, wrapped
from dcapm.report.heat import (
    AGAINST,
    FOR,
    GLOW,
    SCALE,
    Heat,
    as_photo,
    heat_of,
    legend,
    overlay,
    photo_of,
)
from dcapm.report.parts import Shown
from dcapm.report.tokens import TOKEN_CAPTION, token_heat, token_list

COLUMNS = 100  # characters to a line of text
TITLE_LINE = 0.2  # inches
MOST_BARS, MOST_CURVES, MOST_SLICES = 12, 8, 6  # of one sample
FILLER = "#999999"


def draw(
    figure: Figure, layout: str, shown: Sequence[Shown], *lines: str, outlined: str = ""
) -> Figure:
    """`layout` is a kind of input, or `points`. `outlined` says what the samples' outlines are."""
    figure.set_layout_engine("constrained")
    with rc_context({"text.parse_math": False, "font.size": 9}):  # names are text, not TeX
        LAYOUTS[layout](figure, shown, outlined)
        # The title goes on last, when the figure's width is known.
        title = [p for line in lines for p in textwrap.wrap(line, int(figure.get_figwidth() * 11))]
        figure.suptitle("\n".join(title))
        figure.set_figheight(figure.get_figheight() + TITLE_LINE * len(title))
    return figure


def html(kind: Kind, shown: Sequence[Shown], title: str) -> str:
    """For a notebook."""
    if KINDS[kind].padded:
        return token_list(title, shown)
    data = base64.b64encode(png(draw(Figure(), kind, shown, title))).decode()
    return Markup('<img alt="{}" src="data:image/png;base64,{}">').format(title, data)


def png(figure: Figure, metadata: Mapping[str, str] | None = None) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=110, metadata=metadata, pil_kwargs={"compress_level": 3})
    return file.getvalue()


def _grid(figure: Figure, count: int, across: int, width: float, height: float) -> list[Axes]:
    """`count` axes of about that size in inches, with room for a caption."""
    down = math.ceil(count / across)
    figure.set_size_inches(width * across, height * down + 0.6)
    return [figure.add_subplot(down, across, number + 1) for number in range(count)]


def _legend(figure: Figure, meanings: Mapping[str, str], caption: str) -> None:
    patches = [Patch(fc=c, ec="grey", lw=0.5, label=words) for c, words in meanings.items()]
    across = 2 if figure.get_figwidth() < 7 else 4
    style: Any = {"fontsize": 8, "title_fontsize": 8, "frameon": False, "ncols": across}
    figure.legend(handles=patches, title=caption, loc="outside lower center", **style)


def _photos(figure: Figure, shown: Sequence[Shown], outlined: str) -> None:
    """Each picture beside its map."""
    pairs = 1 if len(shown) == 1 else 2 if len(shown) <= 4 else 4
    axes, heats = _grid(figure, 2 * len(shown), 2 * pairs, 2.1, 2.5), list(map(heat_of, shown))
    for left, right, sample, heat in zip(axes[::2], axes[1::2], shown, heats, strict=True):
        left.imshow(photo := photo_of(sample))
        right.imshow(overlay(heat, photo))
        left.set_title(f"{_end(sample.name)}\n{_class_title('label', sample.label)}", fontsize=8)
        right.set_title(f"{_class_title('target', sample.target)}\n{sample.state}", fontsize=8)
        extent = (-0.5, photo.width - 0.5, -0.5, photo.height - 0.5)
        for axis in (left, right):
            axis.set_axis_off()
            if sample.outline is not None and sample.outline.any():
                ink = "black" if axis is right and heat.signed else "cyan"  # too like "against"
                axis.contour(sample.outline, [0.5], colors=ink, linewidths=0.7, extent=extent)
    caption = SCALE + (f"\nOutlined: {outlined}." if outlined else "")
    _legend(figure, legend((heat.signed for heat in heats), GLOW), caption)


def _volumes(figure: Figure, shown: Sequence[Shown], outlined: str) -> None:
    """Slices above their maps, in one strip and so on one scale."""
    axes, heats = _grid(figure, len(shown), 1, 8, 3.1), list(map(heat_of, shown))
    for axis, sample, heat in zip(axes, shown, heats, strict=True):
        strength = abs(heat.values).sum((1, 2))
        parts = np.array_split(np.arange(len(strength)), min(MOST_SLICES, len(strength)))
        depths = [part[strength[part].argmax()] for part in parts]
        grey = _stretched(sample.inputs.double().mean(0).numpy())
        strip = as_photo(np.hstack(grey[depths]))
        maps = overlay(Heat(np.hstack(heat.values[depths]), heat.signed), strip)
        both = np.vstack([np.asarray(strip), np.asarray(maps)])
        height, width = grey.shape[1:]
        axis.imshow(both, extent=(0, len(depths), 0, 2), aspect=height / width)
        axis.vlines(range(1, len(depths)), 0, 2, color="white")
        axis.set_xticks(np.arange(len(depths)) + 0.5, [f"slice {depth}" for depth in depths])
        axis.set_yticks([])
        axis.set_title(sample.caption, loc="left", fontsize=8)
    caption = "The strongest slice of each part of the depth. A volume's slices share one scale."
    _legend(figure, legend((heat.signed for heat in heats), GLOW), caption)


def _signals(figure: Figure, shown: Sequence[Shown], outlined: str) -> None:
    """Each signal's channels, the first on top, above its map."""
    axes, heats = _grid(figure, 2 * len(shown), 1, 8, 1.05), list(map(heat_of, shown))
    for above, below, sample, heat in zip(axes[::2], axes[1::2], shown, heats, strict=True):
        curves = sample.inputs[:MOST_CURVES].double().numpy()
        if len(curves) > 1:  # their units may differ
            curves = np.stack([0.9 * _stretched(curve) - n for n, curve in enumerate(curves)])
            above.set_yticks([])
        above.plot(curves.T, color="black", linewidth=0.7)
        cut = f" · {len(curves)} of {len(sample.inputs)} channels" * (
            len(sample.inputs) > len(curves)
        )
        above.set_title(sample.caption + cut, loc="left", fontsize=8)
        above.sharex(below)
        above.tick_params(labelbottom=False)
        _steps(below, heat)
        below.set_xlim(-0.5, len(heat.values) - 0.5)
    caption = "Below each signal: its attribution by step, summed over the channels."
    _legend(figure, legend(heat.signed for heat in heats), caption)


def _texts(figure: Figure, shown: Sequence[Shown], outlined: str) -> None:
    heights = [(wrapped(text.tokens, COLUMNS)[-1][0] + 1) * LINE * 9 / 72 for text in shown]
    figure.set_size_inches(7.8, sum(heights) + 0.35 * len(shown) + 0.6)
    axes = figure.subplots(len(shown), squeeze=False, height_ratios=heights)[:, 0]
    heats = list(map(token_heat, shown))
    for axis, text, heat in zip(axes, shown, heats, strict=True):
        draw_tokens(axis, text.tokens, heat, COLUMNS)
        axis.set_title(text.caption, loc="left", fontsize=8)
    _legend(figure, legend(heat.signed for heat in heats), TOKEN_CAPTION)


def _bars(figure: Figure, shown: Sequence[Shown], outlined: str) -> None:
    names = max(len(sample.tokens) for sample in shown)
    height = 0.7 + 0.17 * min(names, MOST_BARS) if names else 1.4
    axes = _grid(figure, len(shown), 1 if len(shown) == 1 else 2, 4.6, height)
    heats = [heat_of(sample, channels=()) for sample in shown]
    for axis, sample, heat in zip(axes, shown, heats, strict=True):
        heat = heat._replace(values=heat.values.ravel())
        filler = ~np.ravel(sample.outline) if outlined else np.zeros(len(heat.values), bool)
        if len(sample.tokens):
            _named_bars(axis, heat, sample.tokens, filler)
        else:
            _steps(axis, heat, filler)
        axis.set_title(textwrap.fill(sample.caption, 55), loc="left", fontsize=8)
    caption = "Attribution by feature." if names else "Attribution by the feature's number."
    if names > MOST_BARS:
        caption = f"The {MOST_BARS} strongest of {names} features."
    grey = {FILLER: "filler"} if outlined else {}
    _legend(figure, legend(heat.signed for heat in heats) | grey, caption)


def _named_bars(axis: Axes, heat: Heat, names: Sequence[str], filler: Any) -> None:
    order = np.argsort(-abs(heat.values), kind="stable")[:MOST_BARS]
    colours = [FILLER if filler[n] else heat.colour(heat.values[n]) for n in order]
    axis.barh(range(len(order)), heat.values[order], color=colours)
    axis.set_yticks(range(len(order)), [_end(str(names[n])) for n in order], fontsize=8)
    axis.invert_yaxis()
    axis.xaxis.set_major_locator(MaxNLocator(4))
    axis.axvline(0, color="black", linewidth=0.5)


def _steps(axis: Axes, heat: Heat, filler: Any = False) -> None:
    values, edges = heat.values, np.arange(len(heat.values) + 1) - 0.5
    parts = {heat.colour(1): values > 0, AGAINST: values < 0, FILLER: filler}
    line = 0.5 * (len(values) > 500)  # or a step thinner than a pixel would vanish
    for colour, where in parts.items():
        if np.any(where):
            axis.fill_between(
                edges, np.append(values * where, 0), step="post", color=colour, lw=line
            )
    axis.axhline(0, color="black", linewidth=0.5)
    axis.xaxis.set_major_locator(MaxNLocator(integer=True))


def _stretched(values: Any) -> Any:
    return (values - values.min()) / (np.ptp(values) or 1)


def _points(figure: Figure, shown: Sequence[Shown], outlined: str) -> None:
    """The toy datasets' points, coloured by each of their three features' share."""
    inputs, values = (
        torch.stack([getattr(s, n) for s in shown]) for n in ("inputs", "attribution")
    )
    empty = (values == 0).all(1)
    shares = (values / values.abs().sum(1, keepdim=True))[~empty]
    figure.set_size_inches(11, 3.6)
    axes = figure.subplots(1, 3, sharex=True, sharey=True)
    shades = LinearSegmentedColormap.from_list("signs", [AGAINST, "white", FOR])
    style = {"cmap": shades, "vmin": -1, "vmax": 1, "s": 16, "ec": "grey", "lw": 0.3}
    for axis, name, share in zip(axes, ("x1", "x2", "x3 (noise)"), shares.T, strict=True):
        axis.scatter(*inputs[empty, :2].numpy().T, marker="x", color="grey", s=12, linewidths=0.6)
        dots = axis.scatter(*inputs[~empty, :2].numpy().T, c=share.numpy(), **style)
        mean = f": mean share {share.abs().mean():.1%}" if len(share) else ""
        axis.set(title=name + mean, xlabel="x1")
    axes[0].set_ylabel("x2")
    figure.colorbar(dots, ax=axes, label="share of the point's attribution (x: empty map)")


def _end(name: str) -> str:
    return name if len(name) <= 30 else "…" + name[-29:]


def _class_title(prefix: str, name: str | None) -> str:
    """Short enough to stand over a picture. ImageNet lists a class's synonyms after a comma."""
    short = (each.split(",")[0][:24] for each in (name or "").split(" against "))
    return f"{prefix}: {' against '.join(short)}" if name else ""


LAYOUTS = {
    "picture": _photos,
    "signal": _signals,
    "volume": _volumes,
    "text": _texts,
    "table": _bars,
    "points": _points,
}
