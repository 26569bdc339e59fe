"""Texts with their tokens highlighted, in HTML."""

from collections.abc import Mapping, Sequence

from markupsafe import Markup

from dcapm.report.heat import HIGHLIGHT as HIGHLIGHT
from dcapm.report.heat import Heat, heat_of, legend
from dcapm.report.parts import Shown

TOKEN_CAPTION = "The text's strongest token has the darkest shade."
SWATCH = Markup('<b style="color: {}; text-shadow: 0 0 1px #000">■</b>&nbsp;{}')
TOKEN = Markup(
    '<span title="{:.3g}" style="background: {}{:02x}; border-radius: 3px; padding: 1px 2px">'
    "{}</span>"
)
PAGE = Markup("""\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>{}</title>
<body style="font: 16px system-ui, sans-serif; max-width: 56em; margin: 2em auto; padding: 0 1em;
             color: #111; background: #fff; overflow-wrap: anywhere">
{}
</html>
""")


def shades(weights: Sequence[float]) -> list[float]:
    """The opacity of each token's highlight."""
    top = max(map(abs, weights), default=0) or 1
    return [0.85 * abs(weight) / top for weight in weights]


def highlighted(tokens: Sequence[str], weights: Sequence[float], signed: bool = False) -> Markup:
    """One text, escaped. It needs no style sheet."""
    heat = Heat(weights, signed)
    return Markup("\n").join(
        TOKEN.format(weight, heat.colour(weight), round(255 * shade), token)
        for token, weight, shade in zip(tokens, weights, shades(weights), strict=True)
    )


def token_heat(text: Shown) -> Heat:
    return heat_of(text, channels=1, norm=2)


def swatches(meanings: Mapping[str, str]) -> Markup:
    """A legend."""
    return Markup(" &ensp; ").join(SWATCH.format(*pair) for pair in meanings.items())


def token_list(title: str, shown: Sequence[Shown], *notes: str) -> Markup:
    one = Markup('<p style="line-height: 1.8"><small><b>{}</b></small><br>{}</p>\n')
    heats = [token_heat(text) for text in shown]
    texts = (
        one.format(text.caption, highlighted(text.tokens, *heat))
        for text, heat in zip(shown, heats, strict=True)
    )
    key, about = swatches(legend(heat.signed for heat in heats)), " ".join([TOKEN_CAPTION, *notes])
    whole = Markup("<div><h3>{}</h3><small>{}<br>{}</small>\n{}</div>")
    return whole.format(title, key, about, Markup().join(texts))


def token_page(title: str, shown: Sequence[Shown], *notes: str) -> bytes:
    return PAGE.format(title, token_list(title, shown, *notes)).encode()
