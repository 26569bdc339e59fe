"""A page of texts with their tokens highlighted."""

from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment

PAGE = Environment(autoescape=True, trim_blocks=True).from_string("""\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>{{ title }}</title>
<style>
body { font: 16px/1.8 system-ui, sans-serif; max-width: 56em; margin: 2em auto; padding: 0 1em;
       color: #111; background: #fff; overflow-wrap: anywhere }
h2 { font-size: 1em; margin: 1.5em 0 0; border-top: 1px solid #ccc; padding-top: .6em }
small { font-weight: normal; color: #555 }
span { border-radius: 3px; padding: 1px 2px }
</style>
<h1>{{ title }}</h1>
<p>Shade: a token's importance (the L2 norm of its attribution) over the text's largest.
{{ notes | join(" ") }}</p>
{% for row, tokens, weights in texts %}
{% set top = weights | max or 1 %}
<h2>{{ row.sample_id }} <small>for: {{ row.target_name }}
{%- if row.label_name %} · label: {{ row.label_name }}{% endif %}
{%- if row.entropy is not none %} · {{ "%.2f" | format(row.entropy) }} bits{% endif %}
{%- if row.status == "empty" %} · empty map{% endif %}
{%- if "cut to" in row.note %} · cut at the token limit{% endif %}</small></h2>
<p>
{% for token in tokens %}
{% set weight = weights[loop.index0] %}
<span title="{{ '%.3g' | format(weight) }}" \
style="background: rgb(0 158 115 / {{ '%.2f' | format(0.85 * weight / top) }})">{{ token }}</span>
{% endfor %}
</p>
{% endfor %}
</html>
""")


def token_page(
    title: str, notes: list[str], texts: Sequence[tuple[Mapping[str, Any], list[str], list[float]]]
) -> str:
    """`texts` holds each sample's row, its tokens and their importance."""
    return PAGE.render(title=title, notes=notes, texts=texts)
