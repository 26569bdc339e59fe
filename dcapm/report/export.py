"""Each sample's map in files of its own: an array, and an overlay, a chart or a page."""

import csv
import io
import os
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image

from dcapm.data.pictures import SKIP_MARKER, SUFFIXES, decode, read_picture
from dcapm.errors import DcapmError
from dcapm.features import KINDS, Kind
from dcapm.files import write
from dcapm.progress import progress
from dcapm.report import plots
from dcapm.report.heat import OVERLAID, heat_of, overlay, photo_of
from dcapm.report.parts import Shown
from dcapm.report.sheet import place_of, shown_of, title_of
from dcapm.report.tokens import token_page
from dcapm.run.job import Job
from dcapm.scores import Row

Original = str | os.PathLike[str] | Image.Image
Sample = tuple[str, Shown, Image.Image | None]  # its files' name, and its photo if that is known
ALIKE = 0.9  # the least correlation of an input with the original that it was resized from
COLOURS = {True: "orange: for the target; blue: against it", False: "bright: important; no sign"}


def export_run(job: Job, rows: list[Row]) -> Path:
    # Named among the samples of all shards, whose files may be gathered in one folder.
    items = job.dataset.first(job.config.samples, job.config.seed)
    stems = file_names(item.id for item in items)
    rows = [row for row in rows if row["status"] != "failed"]

    def sample(row: Row) -> Sample:
        content = job.items[row["position"]].read()
        photo = decode(content) if isinstance(content, bytes) else None
        return stems[row["position"]], shown_of(job, row), photo

    return _export(place_of(job, "exports"), job.kind, title_of(job), map(sample, rows), len(rows))


def export_result(
    folder: Path,
    kind: Kind,
    title: str,
    shown: Sequence[Shown],
    originals: Sequence[Original] | None,
    names: Sequence[str] | None,
) -> Path:
    for what, given in (("originals", originals), ("names", names)):
        if given is not None and (
            isinstance(given, str | os.PathLike | Image.Image) or len(given) != len(shown)
        ):
            raise DcapmError(f"{what} must be a list of {len(shown)}, one for each input.")
    if originals is not None and kind not in OVERLAID:
        raise DcapmError(f"originals apply to pictures, not to a {kind}.")
    sources = [None] * len(shown) if originals is None else originals
    if names is None:
        paths = (
            each if isinstance(each, str | os.PathLike) else str(n)
            for n, each in enumerate(sources)
        )
        names = [Path(path).name for path in paths]
    shown = [sample._replace(name=str(name)) for sample, name in zip(shown, names, strict=True)]
    photos = map(_opened, sources, shown)
    samples = zip(file_names(sample.name for sample in shown), shown, photos, strict=True)
    return _export(folder, kind, title, samples, len(shown))


def file_names(names: Iterable[str]) -> list[str]:
    """Without a suffix. They stay in their folder and apart, also where case is ignored."""
    found, taken = [], Counter[str]()
    for name in names:
        stem, suffix = os.path.splitext(name)
        stem = unicodedata.normalize("NFC", stem if suffix.lower() in SUFFIXES else name)
        stem = re.sub(r"[^\w-]+", "_", stem).encode()[-200:].decode(errors="ignore").strip("_-")
        if re.fullmatch(r"(?i)|con|prn|aux|nul|(com|lpt)\d", stem):  # none, or a Windows device
            stem += "_"
        taken[key := stem.upper().casefold()] += 1
        found.append(stem + f"~{taken[key]}" * (taken[key] > 1))  # no stem has a ~ of its own
    return found


def _opened(original: Original | None, sample: Shown) -> Image.Image | None:
    if original is None:
        return None
    try:
        photo = (
            original if isinstance(original, Image.Image) else decode(read_picture(Path(original)))
        )
    except (DcapmError, OSError, TypeError) as error:
        raise DcapmError(
            f"originals: {sample.name} is no picture's file or PIL image: {error}"
        ) from None
    small = [np.array(p.convert("L").resize((16, 16))).ravel() for p in (photo, photo_of(sample))]
    if all(map(np.ptp, small)) and np.corrcoef(small)[0, 1] < ALIKE:
        warnings.warn(
            f"The input of {sample.name} does not look like its whole original, so the overlay may "
            "be misplaced. Give originals that are cropped, turned and ordered as the inputs are.",
            stacklevel=5,
        )
    return photo


def _export(folder: Path, kind: Kind, title: str, samples: Iterable[Sample], count: int) -> Path:
    if any(folder.glob("[!.]*")) and not (folder / SKIP_MARKER).exists():
        # Its pictures could be overwritten, and the marker would hide them from runs.
        raise DcapmError(f"{folder} holds other files. Choose a new or an empty folder.")
    write(folder / SKIP_MARKER, b"")
    index = csv.writer(text := io.StringIO())
    index.writerow(["sample", "target", "label", "state", "array", "picture", "colours"])
    with progress("Export", count) as bar:
        for stem, sample, photo in samples:
            values = sample.attribution
            values = values.to(torch.promote_types(values.dtype, torch.float32))
            np.save(array := io.BytesIO(), values.numpy())
            write(folder / f"{stem}.npy", array.getvalue())
            suffix, data, colours = _picture(kind, title, sample, photo)
            write(folder / (stem + suffix), data)
            facts = sample.name, sample.target, sample.label, sample.state
            index.writerow([*facts, f"{stem}.npy", stem + suffix, colours])
            bar.update()
    write(path := folder / "index.csv", text.getvalue().encode(errors="backslashreplace"))
    return path


def _picture(
    kind: Kind, title: str, sample: Shown, photo: Image.Image | None
) -> tuple[str, bytes, str]:
    """Its suffix and content, and what its colours mean if it has no room for a legend."""
    if KINDS[kind].padded:
        return ".html", token_page(title, [sample]), ""
    if kind not in OVERLAID:
        return ".png", plots.png(plots.draw(Figure(), kind, [sample], title)), ""
    heat, file = heat_of(sample), io.BytesIO()
    overlay(heat, photo or photo_of(sample)).save(file, "PNG", compress_level=3)
    return ".png", file.getvalue(), COLOURS[heat.signed]
