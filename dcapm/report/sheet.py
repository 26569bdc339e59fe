"""A run's first samples beside their maps: a sheet of photos, a page of texts or a scatter plot."""

import io
import math
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

import torch
from matplotlib import rc_context
from matplotlib.figure import Figure
from torch import Tensor

from dcapm.data import Item
from dcapm.data.pictures import SKIP_MARKER
from dcapm.features import Features
from dcapm.files import write
from dcapm.job import Job
from dcapm.models.encoders import Encoded
from dcapm.report.drawing import MAP_CAPTION, draw_map, draw_picture
from dcapm.report.tokens import token_page
from dcapm.store import Row, load_attribution

MOST = {"picture": 16, "text": 50, "table": 2000}


class Shown(NamedTuple):
    row: Row
    item: Item
    encoded: Encoded
    attribution: Tensor
    importance: Tensor  # per feature


def save_sheet(job: Job, rows: list[Row]) -> Path | None:
    shown = [
        _shown(job, row) for row in [r for r in rows if r["status"] != "failed"][: MOST[job.kind]]
    ]
    if not shown:
        return None
    config = job.config
    title = f"{job.method.title} on {config.dataset['name']} with {config.model['name']}"
    name = job.run + (f"-shard{config.shard}" if config.shards > 1 else "")
    path = Path(config.output_dir).expanduser() / "sheets" / name
    write(path.with_name(SKIP_MARKER), b"")
    if job.kind == "text":
        tokenizer: Any = getattr(job.model.encoder, "tokenizer")  # noqa: B009
        texts = []
        for row, _, (ids, real, *_), _, importance in shown:
            tokens = tokenizer.convert_ids_to_tokens(ids[real].tolist())
            texts.append((row, tokens, importance[real].tolist()))
        write(path := path.with_name(f"{name}.html"), token_page(title, job.notes, texts).encode())
        return path
    with rc_context({"text.parse_math": False, "font.size": 9}):  # names are text, not TeX
        figure = _photos(job, shown) if job.kind == "picture" else _points(shown)
        width = int(figure.get_figwidth() * 13)
        figure.suptitle("\n".join(textwrap.fill(line, width) for line in (title, *job.notes)))
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=110, pil_kwargs={"compress_level": 3})
    write(path := path.with_name(f"{name}.png"), picture.getvalue())
    return path


def _shown(job: Job, row: Row) -> Shown:
    item = job.items[row["position"]]
    attribution = load_attribution(row | {"power": job.method.power}, job.config.output_dir)
    importance = Features(job.kind, attribution.shape).magnitude(attribution[None])[0]
    return Shown(row, item, job.model.encoder(item.read()), attribution, importance)


def _photos(job: Job, shown: list[Shown]) -> Figure:
    across = 1 if len(shown) == 1 else 2 if len(shown) <= 4 else 4
    down = math.ceil(len(shown) / across)
    figure = Figure((4.2 * across, 2.5 * down + 0.7 + 0.2 * len(job.notes)), layout="constrained")
    axes = figure.subplots(down, 2 * across, squeeze=False).ravel()
    for axis in axes:
        axis.set_axis_off()
    for left, right, sample in zip(axes[::2], axes[1::2], shown, strict=False):
        row, photo = sample.row, job.normalisation.undo(sample.encoded.inputs).clamp(0, 1)
        height, width = photo.shape[1:]
        draw_picture(left, photo)
        draw_map(right, sample.importance.view(height, width), photo)
        if sample.item.objects and (covered := sample.item.objects()).any():
            for axis in (left, right):
                extent = (-0.5, width - 0.5, -0.5, height - 0.5)
                axis.contour(covered, [0.5], colors="cyan", linewidths=0.7, extent=extent)
        label = row["group"] or row["label_name"]
        if row["label"] is not None and not row["group"]:
            label = job.model.classes[row["label"]]
        steps = f"{row['steps']} steps, {row['stop_reason']}" if job.method.streams else ""
        left.set_title(f"{_end(row['sample_id'])}\n{_name('label', label)}", fontsize=8)
        state = "empty map" if row["status"] == "empty" else steps
        right.set_title(f"{_name('for', row['target_name'])}\n{state}", fontsize=8)
    outlines = "\nCyan: annotated objects." if shown[0].item.objects else ""
    figure.supxlabel(MAP_CAPTION + outlines, fontsize=8)
    return figure


def _end(text: str) -> str:
    return text if len(text) <= 30 else "…" + text[-29:]


def _name(prefix: str, name: str | None) -> str:
    return f"{prefix}: {name.split(',')[0][:24]}" if name else ""


def _points(shown: list[Shown]) -> Figure:
    points = torch.stack([sample.encoded.inputs for sample in shown]).numpy()
    values = torch.stack([sample.attribution for sample in shown])
    empty = (values == 0).all(1)
    shares = (values / values.abs().sum(1, keepdim=True))[~empty]
    figure = Figure((11, 3.8), layout="constrained")
    axes = figure.subplots(1, 3, sharex=True, sharey=True)
    for axis, name, share in zip(axes, ("x1", "x2", "x3 (noise)"), shares.T, strict=True):
        axis.scatter(*points[empty.numpy(), :2].T, marker="x", color="grey", s=12, linewidths=0.6)
        dots = axis.scatter(
            *points[~empty.numpy(), :2].T,
            c=share.numpy(),
            cmap="RdBu_r",
            vmin=-1,
            vmax=1,
            s=16,
            ec="grey",
            lw=0.3,
        )
        mean = f": mean share {share.abs().mean():.1%}" if len(share) else ""
        axis.set(title=name + mean, xlabel="x1")
    axes[0].set_ylabel("x2")
    figure.colorbar(dots, ax=axes, label="share of the point's attribution (x: empty map)")
    return figure
