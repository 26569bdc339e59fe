"""Texts with their tokens highlighted, in HTML."""

from collections.abc import Sequence

from markupsafe import Markup

from dcapm.features import Tokens
from dcapm.report.parts import Shown

HIGHLIGHT = "#009e73"
TOKEN_CAPTION = (
    "Shade: a token's importance (the L2 norm of its attribution) over the text's largest."
)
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
    top = max(weights, default=0) or 1
    return [0.85 * weight / top for weight in weights]


def highlighted(tokens: Sequence[str], weights: Sequence[float]) -> Markup:
    """One text, escaped. It needs no style sheet."""
    return Markup("\n").join(
        TOKEN.format(weight, HIGHLIGHT, round(255 * shade), token)
        for token, weight, shade in zip(tokens, weights, shades(weights), strict=True)
    )


def weights_of(text: Shown) -> list[float]:
    return Tokens(text.attribution.shape).magnitude(text.attribution[None])[0].tolist()


def token_list(title: str, shown: Sequence[Shown], *notes: str) -> Markup:
    one = Markup('<p style="line-height: 1.8"><small><b>{}</b></small><br>{}</p>\n')
    texts = (one.format(s.caption, highlighted(s.tokens, weights_of(s))) for s in shown)
    about = " ".join([TOKEN_CAPTION, *notes])
    whole = Markup("<div><h3>{}</h3><small>{}</small>\n{}</div>")
    return whole.format(title, about, Markup().join(texts))
