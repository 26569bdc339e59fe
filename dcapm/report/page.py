"""One page of all the pictures of a run, by class, with the mistakes first and mean maps."""

import io
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment
from PIL import Image, ImageOps

from dcapm.data.pictures import SKIP_MARKER
from dcapm.files import write
from dcapm.hashing import digest
from dcapm.progress import progress
from dcapm.report.heat import GLOW, OVERLAID, SCALE, Heat, heat_of, legend, overlay, photo_of
from dcapm.report.parts import Shown
from dcapm.report.sheet import place_of, shown_of, title_of
from dcapm.report.tokens import swatches
from dcapm.run.job import Job
from dcapm.scores import Row

REVISION = 1  # raise it when the same map comes to give another thumbnail
SIDE = 128  # pixels
TEMPLATE = """\
{% macro picture(file, about) %}
<img loading="lazy" src="{{ folder }}/{{ file }}" width="{{ 2 * side }}" height="{{ side }}" \
alt="{{ about }}">
{% endmacro %}
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>{{ title }}</title>
<style>
body { font: 15px system-ui, sans-serif; margin: 0 1em 2em; color: #111; background: #fff;
       overflow-wrap: anywhere }
header { position: sticky; top: 0; z-index: 1; padding: .6em 0; background: #fff }
h2 { scroll-margin-top: 3em }
.cards { display: flex; flex-wrap: wrap; gap: 12px }
figure { margin: 0; width: {{ 2 * side }}px; font-size: 12px }
img { display: block; margin-bottom: 4px; object-fit: contain; background: #eee }
.mistake img { outline: 3px solid #111 }
</style>
<h1>{{ title }}</h1>
<p>{{ count }} of {{ total }} samples, each beside its map. {{ scale }} {{ notes | join(" ") }}
<header>{{ key }} &ensp; <a href="#">Top</a>
{% if failed %} &ensp; <a href="#failed">{{ failed | length }} failed</a>{% endif %}</header>
<h2>Mean pictures and mean maps</h2>
<nav class="cards">
{% for class in classes %}{% set number = loop.index %}
{% for part in class.parts %}
<figure{% if part.wrong %} class="mistake"{% endif %}>{{ picture(part.mean, "Mean map") }}
<figcaption><a href="#class-{{ number }}">{{ class.name }}</a><br>
{{ "mistakes" if part.wrong else "samples without the mistakes" if class.mistakes else "samples" }}\
: {{ part.cards | length }}</figcaption></figure>
{% endfor %}
{% endfor %}
</nav>
{% for class in classes %}
<h2 id="class-{{ loop.index }}">{{ class.name }}</h2>
<p>Samples: {{ class.size }}.{% if class.judged %} Mistakes: {{ class.mistakes }}.{% endif %}
<div class="cards">
{% for part in class.parts %}{% for row, file in part.cards %}
<figure{% if part.wrong %} class="mistake"{% endif %}>{{ picture(file, "Picture and map") }}
<figcaption>{{ row.sample_id }}<br>
{% if part.wrong %}<b>mistaken for {{ names[row.predicted] }}</b><br>
{% elif names[row.predicted] != targets[row.target] %}
predicted: {{ names[row.predicted] }}<br>{% endif %}
target: {{ targets[row.target] }}\
{% if against is not none %} against {{ names[against] }}{% endif %}
{% if row.group %} · {{ row.group }}{% endif %}
{% if row.status != "ok" %} · {{ row.status }} map{% endif %}</figcaption></figure>
{% endfor %}{% endfor %}
</div>
{% endfor %}
{% if failed %}
<h2 id="failed">Failed</h2>
<ul>{% for row in failed %}<li>{{ row.reason }}</li>{% endfor %}</ul>
{% endif %}
</html>
"""


def save_page(job: Job, rows: list[Row]) -> Path | None:
    mapped = [row for row in rows if row["status"] != "failed"]
    if job.kind not in OVERLAID or not mapped:
        return None
    # Without ImageNet's synonyms.
    names = [name.split(",")[0] for name in job.answers or job.model.classes]
    for ours, number in zip(job.dataset.classes, job.labels, strict=True):
        if number is not None and names[number] == str(number):  # the model has no name for it
            names[number] = ours
    groups: dict[Any, list[Row]] = defaultdict(list)
    for row in sorted(mapped, key=lambda row: row["sample_id"]):
        groups[row["predicted"] if row["label_name"] is None else row["label_name"]].append(row)
    classes: list[dict[str, Any]] = []
    signs = set()
    with progress("Page", len(mapped)) as bar:
        thumbnails = _Thumbnails(job, bar)
        for label, members in groups.items():
            # Apart, because a mistake's map usually explains another class.
            wrong, right = ([r for r in members if _mistaken(r) == side] for side in (True, False))
            parts = [thumbnails.part(part) for part in (wrong, right) if part]
            signs |= {"signed" in file for part in parts for _, file in part["cards"]}
            unlabelled = members[0]["label_name"] is None
            facts = {"size": len(members), "mistakes": len(wrong), "unlabelled": unlabelled}
            facts["judged"] = members[0]["label"] is not None
            name = f"No label, predicted {names[label]}" if unlabelled else label
            classes.append(facts | {"name": name, "parts": parts})
    classes.sort(key=lambda c: (-c["mistakes"], c["unlabelled"], -c["size"], c["name"]))
    page = (
        Environment(autoescape=True, trim_blocks=True)
        .from_string(TEMPLATE)
        .render(
            title=title_of(job),
            notes=job.notes,
            count=len(rows),
            total=len(job.dataset.items),
            key=swatches(legend(signs, GLOW)),
            scale=SCALE,
            classes=classes,
            names=names,
            targets=names if len(job.model.classes) > 1 else names[-1:],
            against=job.against,
            failed=[row for row in rows if row["status"] == "failed"],
            folder=quote(thumbnails.folder.name),
            side=SIDE,
        )
    )
    write(path := place_of(job, "pages", ".html"), page.encode())
    return path


def _mistaken(row: Row) -> bool:
    return row["label"] not in (None, row["predicted"])


class _Thumbnails:
    """Files named after what they show, so that each is drawn once."""

    def __init__(self, job: Job, bar: Any) -> None:
        self.job, self.bar, self.folder = job, bar, place_of(job, "pages")
        write(self.folder / SKIP_MARKER, b"")
        self.files = {path.name.partition("-")[0]: path.name for path in self.folder.glob("*.jpg")}

    def part(self, rows: list[Row]) -> dict[str, Any]:
        """The thumbnails of some rows and of their mean. It holds only a few maps at a time."""
        job = self.job
        keys = [digest(REVISION, row["attribution"], job.method.power) for row in rows]
        whole = digest("mean", keys)
        needed = [n for n, key in enumerate(keys) if not {key, whole} <= self.files.keys()]
        inputs: Any = 0
        values: Any = 0
        signed = False
        samples = job.reading(lambda n: shown_of(job, rows[n]), needed)
        for n, sample in zip(needed, samples, strict=True):
            heat = heat_of(sample)
            self._draw(keys[n], sample, heat)
            inputs, signed = inputs + sample.inputs.double() / len(rows), signed or heat.signed
            values = values + heat.values / (abs(heat.values).sum() or 1)  # each map counts alike
            self.bar.update()
        if needed:
            self._draw(whole, sample._replace(inputs=inputs), Heat(values, signed))
        self.bar.update(len(rows) - len(needed))
        cards = [(row, self.files[key]) for row, key in zip(rows, keys, strict=True)]
        return {"wrong": _mistaken(rows[0]), "mean": self.files[whole], "cards": cards}

    def _draw(self, key: str, sample: Shown, heat: Heat) -> None:
        if key in self.files:
            return
        photo = ImageOps.contain(photo_of(sample), (SIDE, SIDE))
        both, file = Image.new("RGB", (2 * photo.width, photo.height)), io.BytesIO()
        both.paste(photo)
        both.paste(overlay(heat, photo), (photo.width, 0))
        both.save(file, "JPEG", quality=85, subsampling=0)  # or fine colours would blend
        # The name tells the legend of a later page, which then need not read the map.
        self.files[key] = f"{key}-{'signed' if heat.signed else 'plain'}.jpg"
        write(self.folder / self.files[key], file.getvalue())
