"""What a result draws, in a figure and in a notebook."""

import base64
import io
import re

import numpy as np
import pytest
import torch
from matplotlib import pyplot
from PIL import Image

import dcapm
from dcapm.report.drawing import wrapped
from tests.networks import Linear, tiny_bert


@pytest.fixture(autouse=True)
def closed():
    yield
    pyplot.close("all")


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
    assert photo == pytest.approx(pictures[1].permute(1, 2, 0).squeeze().numpy(), abs=1e-6)
    assert np.unravel_index(heat.sum(2).argmax(), (4, 6)) == (1, 4)
    assert r"for: $\yes{$" in figure.axes[1].get_title()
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
    assert "for: &lt;yes&gt;" in html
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
    assert result.plot([19]).axes[0].patches[0].get_data().values == pytest.approx([2, -3])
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
