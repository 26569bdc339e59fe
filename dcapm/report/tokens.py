"""Texts with their tokens highlighted, in HTML."""

from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment
from markupsafe import Markup

HIGHLIGHT = "#009e73"
TOKEN_CAPTION = (
    "Shade: a token's importance (the L2 norm of its attribution) over the text's largest."
)
TOKEN = Markup(
    '<span title="{:.3g}" style="background: {}{:02x}; border-radius: 3px; padding: 1px 2px">'
    "{}</span>"
)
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
</style>
<h1>{{ title }}</h1>
<p>{{ caption }}
{{ notes | join(" ") }}</p>
{% for row, tokens, weights in texts %}
<h2>{{ row.sample_id }} <small>for: {{ row.target_name }}
{%- if row.label_name %} · label: {{ row.label_name }}{% endif %}
{%- if row.entropy is not none %} · {{ "%.2f" | format(row.entropy) }} bits{% endif %}
{%- if row.status == "empty" %} · empty map{% endif %}
{%- if "cut to" in row.note %} · cut at the token limit{% endif %}</small></h2>
<p>{{ highlighted(tokens, weights) }}</p>
{% endfor %}
</html>
""")


def shades(weights: Sequence[float]) -> list[float]:
    """The opacity of each token's highlight."""
    top = max(weights, default=0) or 1
    return [0.85 * weight / top for weight in weights]


def highlighted(tokens: Sequence[str], weights: Sequence[float]) -> Markup:
    """One text, escaped. It needs no style sheet."""
    return Markup("\n").join(
        TOKEN.format(weight, HIGHLIGHT, round(255 * shade), token)
        for token, weight, shade in zip(tokens, weights, shades(weights), strict=True)
    )


def token_page(
    title: str, notes: list[str], texts: Sequence[tuple[Mapping[str, Any], list[str], list[float]]]
) -> str:
    """`texts` holds each sample's row, its tokens and their importance."""
    return PAGE.render(
        title=title, caption=TOKEN_CAPTION, notes=notes, texts=texts, highlighted=highlighted
    )
