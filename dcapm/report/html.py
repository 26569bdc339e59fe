"""A document as one self-contained page."""

import base64

from jinja2 import Environment

from dcapm.report.document import Document
from dcapm.report.parts import Shaded, Table
from dcapm.report.tokens import highlighted

_ENVIRONMENT = Environment(autoescape=True, trim_blocks=True)
_ENVIRONMENT.tests |= {
    "table": lambda value: isinstance(value, Table),
    "shaded": lambda value: isinstance(value, Shaded),
}
PAGE = _ENVIRONMENT.from_string("""\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<link rel="icon" href="data:,">
<title>{{ title }}</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em;
       color: #111; background: #fff }
h2 { font-size: 1.15em; margin: 2.2em 0 .6em }
a { color: #0072b2 }
nav { columns: 22em; font-size: .9em } nav a { display: block; text-decoration: none }
.wide { overflow-x: auto }
table { border-collapse: collapse; border-block: 2px solid #111 }
th, td { text-align: left; vertical-align: top; padding: .3em .7em; border-top: 1px solid #e4e4e4 }
thead th { border-bottom: 1px solid #111 } tbody th { background: #f3f3f3 }
.cell { white-space: nowrap }
small, .caption, details p { color: #555; font-size: .86em } small { display: block }
.caption, .source, details p { overflow-wrap: anywhere }
img { max-width: 100% } summary { cursor: pointer } details p { margin: .4em 0 }
.origin { background: #fff6dd; padding: .6em 1em }
.claims { width: 100% } .verdict { width: 32% }
.findings li { margin: .35em 0 } .findings a { color: inherit; text-decoration: none }
b[data-is] { padding: 1px 6px; border-radius: 3px; background: #eee; white-space: nowrap }
b[data-is="holds"] { background: #c9e6f8 } b[data-is="does not hold"] { background: #fbd5ba }
b[data-is^="depends"] { background: #f7f1a8 }
</style>
{% macro shown(entry) %}
<h2 id="{{ entry.name }}">{{ entry.heading }}</h2>
{% if entry.content is table %}
<div class="wide"><table>
<thead><tr>{% for name in entry.content.header %}<th>{{ name }}</th>{% endfor %}</tr></thead>
{% for row in entry.content.rows %}
<tr>
{% for cell in row %}
{% if row | length == 1 %}<th colspan="{{ entry.content.header | length }}">{{ cell }}</th>
{% elif cell is string %}<td>{{ cell }}</td>
{% elif cell is shaded %}<td>{{ highlighted(cell.tokens, cell.weights) }}</td>
{% else %}<td class="cell">{% if cell.bold %}<b>{{ cell.text }}</b>{% else %}{{ cell.text }}
{% endif %}<small>{{ cell.below }}</small></td>
{% endif %}
{% endfor %}
</tr>
{% endfor %}
</table></div>
{% elif entry.content %}
<img alt="{{ entry.heading }}" width="{{ (entry.content.figure.get_figwidth() * 120) | int }}"
 src="data:image/png;base64,{{ encoded(entry.png).decode() }}">
{% endif %}
<p class="caption">{{ entry.caption }}</p>
{% endmacro %}
{% macro cited(source) %}{{ source.text }}
{% if source.url %}<a href="{{ source.url }}">{{ source.url }}</a>{% endif %}{% endmacro %}
{% macro verdict(claim) %}<b data-is="{{ claim.verdict }}">{{ claim.verdict }}</b>{% endmacro %}
<h1>{{ title }}</h1>
{% if paper %}<p class="source">{{ cited(paper) }}</p>{% endif %}
{% if origin %}<p class="origin">{{ origin }}</p>{% endif %}
{% if findings %}
<h2>Findings</h2>
<ol class="findings">
{% for claim in findings %}
<li><a href="#{{ claim.entries[0] }}">{{ claim.text }}</a> {{ verdict(claim) }}
<small>{{ claim.gist }}</small></li>
{% endfor %}
</ol>
{% endif %}
{% if figure %}{{ shown(figure) }}{% endif %}
{% if groups %}<h2>Contents</h2>{% endif %}
<nav>
{% for entry in entries %}
<a href="#{{ entry.name }}">{{ entry.heading }}{{ "" if entry.content else " (not made)" }}</a>
{% endfor %}
</nav>
{% for heading, claims in groups.items() %}
<h2>{{ heading }}</h2>
<div class="wide"><table class="claims">
<thead><tr><th>Where</th><th>Claim (open it for the evidence)</th><th>Verdict</th></tr></thead>
{% for claim in claims %}
<tr><td>{{ claim.section }}</td>
<td><details><summary>{{ claim.text }}</summary>
<p>Rule: {{ claim.rule }}</p><p>Evidence: {{ claim.evidence }}</p><p>{{ claim.setting }}
{% for name in claim.entries %} <a href="#{{ name }}">{{ name }}</a>{% endfor %}</p></details></td>
<td class="verdict">{{ verdict(claim) }}
<small>{{ claim.small_print }}</small></td></tr>
{% endfor %}
</table></div>
{% endfor %}
{% for entry in entries %}
{{ shown(entry) }}
{% endfor %}
{% if method %}<h2>How verdicts are reached</h2>{% endif %}
{% for paragraph in method %}<p>{{ paragraph }}</p>{% endfor %}
{% if references %}<h2>References</h2>{% endif %}
{% for heading, sources in references.items() %}
<h3>{{ heading }}</h3>
<ul class="caption">{% for source in sources %}<li>{{ cited(source) }}</li>{% endfor %}</ul>
{% endfor %}
</html>
""")


def page(document: Document) -> str:
    return PAGE.render(vars(document), highlighted=highlighted, encoded=base64.b64encode)
