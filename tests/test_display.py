"""What a result draws, in a figure and in a notebook."""

import base64
import io
import re

import numpy as np
import pytest
import torch
from matplotlib import pyplot
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from PIL import Image, ImageColor

import dcapm
from dcapm.report import plots, sheet
from dcapm.report.drawing import wrapped
from dcapm.report.heat import AGAINST, FOR, HIGHLIGHT
from dcapm.report.parts import Shown
from tests.networks import Linear, tiny_bert

SIGNS, NO_SIGN = ["for the target", "against the target"], ["importance, without a sign"]


@pytest.fixture(autouse=True)
def closed():
    yield
    pyplot.close("all")


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def drawn(layout, attribution, inputs, tokens=()):
    sample = Shown("one", "cat", "", attribution, inputs, None, tokens)
    return plots.draw(Figure(), layout, [sample], "title")


def steps(axis):
    """By colour, the place and height of the tallest step."""
    found = {}
    for area in axis.collections:
        x, y = area.get_paths()[0].vertices.T
        top = y[abs(y).argmax()]
        found[to_hex(area.get_facecolor()[0]).upper()] = x[y == top].min() + 0.5, round(top, 6)
    return found


def where(pixels, colour):
    return np.argwhere((np.asarray(pixels) == ImageColor.getrgb(colour)).all(2)).tolist()


def one_pixel(pictures, **arguments):
    """A result for a model that reads only the pixel in row 1 and column 4."""
    weights = torch.zeros(2, *pictures.shape[1:])
    weights[1, :, 1, 4] = 1
    return dcapm.explain(Linear(weights), pictures.double(), "saliency", 1, **arguments)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_picture_is_shown_in_its_own_colours_beside_its_map(channels):
    pictures = torch.rand(2, channels, 4, 6)
    result = one_pixel((pictures - 0.5) / 0.2, normalisation=([0.5], [0.2]))
    figure = result.plot(1, classes=["no", r"$\yes{$"])
    figure.savefig(io.BytesIO())  # would fail if the name were read as TeX
    photo, heat = (np.asarray(axis.images[0].get_array()) for axis in figure.axes)
    assert photo == pytest.approx(
        255 * pictures[1].expand(3, 4, 6).permute(1, 2, 0).numpy(), abs=0.51
    )
    assert np.unravel_index(heat.sum(2).argmax(), (4, 6)) == (1, 4)
    assert r"target: $\yes{$" in figure.axes[1].get_title()
    assert figure.get_suptitle() == "saliency, 1 of 2 inputs"


def test_a_notebook_gets_a_picture_and_no_stray_figure():
    html = one_pixel(torch.rand(1, 3, 4, 6))._repr_html_()
    data = base64.b64decode(re.search('base64,([^"]*)', html)[1])
    assert Image.open(io.BytesIO(data)).width > 400
    assert not pyplot.get_fignums()


def test_a_text_is_highlighted_without_its_padding_and_stays_text(bert_folder):
    from transformers import AutoTokenizer

    texts = AutoTokenizer.from_pretrained(bert_folder)(
        ["< good > film", "bad"], padding=True, return_tensors="pt"
    )
    model = tiny_bert()
    model.config.id2label = {0: "<no>", 1: "<yes>"}
    result = dcapm.explain(model, texts, "saliency", 1)
    html = result._repr_html_()
    assert re.findall(">([^<>]*)</span>", html) == [
        "[CLS]",
        "&lt;",
        "good",
        "&gt;",
        "film",
        "[SEP]",
        "[CLS]",
        "bad",
        "[SEP]",
    ]
    assert "target: &lt;yes&gt;" in html
    drawn = result.plot().axes[1].texts
    assert [token.get_text() for token in drawn] == ["[CLS]", "bad", "[SEP]"]
    norms = result.attribution[1, :3].norm(dim=1)
    shades = [token.get_bbox_patch().get_facecolor()[3] for token in drawn]
    assert shades == pytest.approx((0.85 * norms / norms.max()).tolist())


def test_bare_token_ids_are_shown_as_numbers_or_as_named():
    result = dcapm.explain(tiny_bert(), torch.tensor([[2, 9, 3]]), "saliency")
    assert [token.get_text() for token in result.plot().axes[0].texts] == ["#2", "#9", "#3"]
    assert [token.get_text() for token in result.plot(tokens=[list("abc")]).axes[0].texts] == list(
        "abc"
    )
    with pytest.raises(dcapm.DcapmError, match="1 lists of 3"):
        result.plot(tokens=[["a"]])


def test_a_table_gets_signed_bars_and_a_large_batch_is_cut():
    result = dcapm.explain(Linear([[0, 0], [2, -3]]), torch.ones(20, 2).double(), "ig", 1)
    assert steps(result.plot([19]).axes[0]) == {FOR: (0, 2), AGAINST: (1, -3)}
    assert result.plot().get_suptitle() == "ig, 16 of 20 inputs"
    with pytest.raises(dcapm.DcapmError, match="from 0 to 19"):
        result.plot(20)
    with pytest.raises(dcapm.DcapmError, match="classes must name every class"):
        result.plot(classes=["only"])


def test_tokens_wrap_before_the_margin():
    assert wrapped(["ab", "cd", "e", "too-long", "f"], 5) == [
        (0, 0),
        (0, 3),
        (1, 0),
        (2, 0),
        (3, 0),
    ]


@pytest.mark.parametrize("size", [1, 1e-60])
def test_a_pixel_has_the_sign_of_its_sum_unless_there_is_none_to_show(size):
    weights = torch.zeros(2, 3, 4, 6).double()
    weights[1, :, 0, 0] = torch.tensor([3, -1, 0])
    weights[1, :, 2, 5] = torch.tensor([1, -2, -1])
    weights[1, :, 3, 3] = torch.tensor([4, -4, 0])  # the largest magnitude, and no sum
    given = Linear(size * weights), torch.ones(1, 3, 4, 6).double()
    result = dcapm.explain(*given, "input_x_gradient", 1)
    pixels = (figure := result.plot()).axes[1].images[0].get_array()
    assert (where(pixels, FOR), where(pixels, AGAINST)) == ([[0, 0]], [[2, 5]])
    assert (pixels[3, 3] == pixels[1, 1]).all() and legend(figure) == SIGNS
    for figure in (result.plot(signed=False), dcapm.explain(*given, "saliency", 1).plot()):
        assert figure.axes[1].images[0].get_array().sum(2).argmax() == 3 * 6 + 3
        assert legend(figure) == NO_SIGN


def test_tokens_have_their_signs_in_a_figure_and_in_html():
    values = torch.tensor([[3.0, -1], [-2, 1]])
    for attribution, colours, meant in (
        (values, [FOR, AGAINST], SIGNS),
        (values.abs(), [HIGHLIGHT] * 2, NO_SIGN),
    ):
        text = Shown("one", "cat", "", attribution, torch.arange(2), None, ["fine", "dull"])
        figure, html = plots.draw(Figure(), "text", [text]), plots.html("text", [text], "")
        fills = [token.get_bbox_patch().get_facecolor() for token in figure.axes[0].texts]
        assert [to_hex(fill).upper() for fill in fills] == colours
        assert re.findall("background: (#.{6})", html) == colours
        assert legend(figure) == meant == [words for words in SIGNS + NO_SIGN if words in html]


@pytest.mark.parametrize("channels", [1, 10])
def test_a_signal_is_drawn_as_curves_above_its_map(channels):
    attribution = torch.zeros(channels, 50)
    attribution[:, 7], attribution[0, 30] = 1, -2
    figure = drawn("signal", attribution, torch.arange(500.0).view(10, 50))
    above, below = figure.axes
    assert [len(line.get_ydata()) for line in above.lines] == [50] * 8
    assert "8 of 10 channels" in above.get_title("left")
    assert steps(below) == {FOR: (7, channels), AGAINST: (30, -2)}
    assert legend(figure) == SIGNS and set(sheet.MOST) == set(plots.LAYOUTS)


@pytest.mark.parametrize("channels", [1, 2])
def test_a_volume_shows_its_strongest_slices_on_one_scale(channels):
    attribution = torch.zeros(channels, 30, 4, 5)
    attribution[:, 3], attribution[:, 13], attribution[:, 27] = -4, 4, 1
    (axis,) = drawn("volume", attribution, torch.rand(2, 30, 4, 5)).axes
    assert [int(t.get_text().split()[1]) for t in axis.get_xticklabels()] == [3, 5, 13, 15, 20, 27]
    pixels = axis.images[0].get_array()
    assert {x // 5 for _, x in where(pixels, AGAINST)} == {0}
    assert {x // 5 for _, x in where(pixels, FOR)} == {2}  # and not the faint slice 27
    flat = drawn("volume", torch.zeros(1, 2, 4, 5), torch.ones(1, 2, 4, 5))
    assert len(flat.axes[0].get_xticks()) == 2


def test_named_columns_get_bars_with_the_strongest_on_top():
    values = torch.arange(20.0) * (-1) ** torch.arange(20)
    figure = drawn("table", values, values, [f"$column{{{n}$" for n in range(20)])
    plots.png(figure)  # would fail if the names were read as TeX
    (axis,) = figure.axes
    assert [t.get_text() for t in axis.get_yticklabels()][:2] == ["$column{19$", "$column{18$"]
    assert [bar.get_width() for bar in axis.patches] == values.flip(0)[:12].tolist()
    assert [to_hex(bar.get_facecolor()).upper() for bar in axis.patches[:2]] == [AGAINST, FOR]
    assert (
        axis.yaxis_inverted() and "12 strongest of 20" in figure.legends[0].get_title().get_text()
    )
