"""A run's page, a table's sheet, and maps exported as files."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import ExifTags, Image, ImageColor
from safetensors.torch import save_file
from torch import nn

import dcapm
from dcapm.data.pictures import find_pictures
from dcapm.report import page, plots
from dcapm.report.export import file_names
from dcapm.report.heat import AGAINST, FOR
from tests.networks import Linear, tiny_bert
from tests.test_docs import commands

CHEAP = ("method=input_x_gradient", "metric=none", "reference=zero")


def halves():
    """Class 0 is a picture whose left half is the brighter, and class 1 is the reverse."""
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, 2, bias=False))


def save_halves(path, left, right):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8([[left] * 20 + [right] * 20] * 30)).save(path)


def side_of(pixels, colour):
    """Where a colour lies on average, from 0 on the left to 1 on the right."""
    near = (abs(np.asarray(pixels, int) - ImageColor.getrgb(colour)) < 60).all(2)
    return near.nonzero()[1].mean() / near.shape[1]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Arguments for that network on two classes, with one mistake and one unlabelled picture."""
    monkeypatch.setattr("dcapm.report.sheet.save_sheet", lambda *_: None)
    weights = torch.ones(2, 3, 16, 16)
    weights[0, ..., 8:] = weights[1, ..., :8] = -1
    save_file({"1.weight": weights.flatten(1)}, tmp_path / "halves.safetensors")
    for name, levels in {
        "left/a.png": (250, 230),
        "left/b.png": (255, 235),
        "right & co/a.png": (230, 250),
        "right & co/z'&lt;.png": (251, 231),
        "loose.png": (232, 252),
    }.items():
        save_halves(tmp_path / "photos" / name, *levels)
    model = ["model=module", "model.factory=tests.test_pages:halves", "model.size=16"]
    model.append(f"model.weights={tmp_path}/halves.safetensors")
    return ["dataset=folder", f"dataset.path={tmp_path}/photos", "labels=order", *model, *CHEAP]


def test_the_page_has_every_sample_by_class_with_mistakes_first(run, folder, tmp_path):
    (tmp_path / "photos" / "left" / "broken.png").write_bytes(b"no picture")
    path = tmp_path / re.search("Page +(.*)", run(*folder, code=1))[1]
    html = path.read_text("utf-8")
    means, *classes, failed = html.split("<h2")[1:]
    assert [re.findall(">([^<]*)(?:</h2>|<br>)", each)[:2] for each in classes] == [
        ["right &amp; co", "right &amp; co/z&#39;&amp;lt;.png"],
        ["left", "left/a.png"],
        ["No label, predicted right &amp; co", "loose.png"],
    ]
    assert [each.count("<img") for each in classes] == [2, 2, 1]
    assert html.count("mistaken for left") == 1 and "broken.png" in failed
    assert html.count("<img") == html.count('loading="lazy"') and "against the target" in html
    # Each thumbnail's right half is the map. The mistake is explained as a left one.
    maps = [
        np.array(Image.open(path.parent / f))[:, 128:] for f in re.findall('src="(.*?)"', means)
    ]
    assert [side_of(pixels, FOR) for pixels in maps] == pytest.approx([0.25, 0.75] * 2, abs=0.05)


def test_a_repeat_draws_only_what_is_new_or_gone(run, folder, tmp_path, monkeypatch):
    drawn, read, overlay, shown_of = [], [], page.overlay, page.shown_of
    monkeypatch.setattr(page, "overlay", lambda *given: drawn.append(1) or overlay(*given))
    monkeypatch.setattr(page, "shown_of", lambda *given: read.append(1) or shown_of(*given))

    def again():
        drawn.clear(), read.clear()
        run(*folder)
        return len(drawn), len(read), next(tmp_path.glob("out/pages/*.html")).read_text("utf-8")

    *first, html = again()
    assert first == [5 + 4, 5] and again() == (0, 0, html)
    (tmp_path / "out" / "pages" / re.findall('src="(.*?)"', html)[-1]).unlink()
    save_halves(tmp_path / "photos" / "left" / "a.png", 240, 200)
    assert again()[:2] == (3, 3)  # the lost one, the changed one and its class's mean


def test_export_runs_and_writes_arrays_and_upright_overlays(run, folder, tmp_path, results):
    photos = tmp_path / "photos"
    (tags := Image.Exif())[ExifTags.Base.Orientation] = 6
    with Image.open(photos / "left" / "a.png") as upright:
        upright.transpose(Image.Transpose.ROTATE_90).save(photos / "left" / "A.jpg", exif=tags)
    before = find_pictures(photos)
    exports = tmp_path / re.search("Export +(.*)", run("export", *folder))[1]
    index = pd.read_csv(exports / "index.csv", index_col="sample")
    assert len(index) == len(set(index["picture"].str.lower())) == 6
    for row in results().to_dict("records"):
        array = np.load(exports / index["array"][row["sample_id"]])
        assert (array == dcapm.load_attribution(row, tmp_path / "out").numpy()).all()
    turned = Image.open(exports / index["picture"]["left/A.jpg"])
    assert turned.size == (40, 30)
    assert [side_of(turned, c) for c in (FOR, AGAINST)] == pytest.approx([0.25, 0.75], abs=0.05)
    shutil.move(tmp_path / "out", photos)
    assert find_pictures(photos) == before


@pytest.mark.parametrize("words", [w for w in commands("docs/pictures.md") if w[0] == "export"])
def test_a_documented_export_runs(words, run, folder, tmp_path):
    run(*words, *folder)
    assert len(list(tmp_path.glob("out/exports/*/*.npy"))) == 5


def test_export_has_help_and_refuses_a_bare_word(run):
    assert "index.csv" in run("export", "--help")
    assert "not 'photos'" in run("export", "photos", code=1)


def test_names_stay_in_the_folder_and_apart():
    given = ["../../x.png", "/x", "X.JPG", "x~2", "a\\b:c", "..", "", "NUL.png", "猫" * 300]
    assert file_names(given) == ["x", "x~2", "X~3", "x_2", "a_b_c", "_", "_~2", "NUL_", "猫" * 66]


def test_a_result_is_saved_at_the_size_of_its_originals(tmp_path):
    save_halves(original := tmp_path / "photos" / "cat.png", 250, 100)
    inputs = torch.tensor([1.0] * 3 + [0.4] * 3).expand(2, 3, 4, 6).double()
    result = dcapm.explain(Linear(torch.randn(2, 3, 4, 6)), inputs, "input_x_gradient")
    result.save(out := tmp_path / "maps")
    assert Image.open(out / "1.png").size == (6, 4)
    assert (np.load(out / "1.npy") == result.attribution[1].numpy()).all()
    result.save(out, [original, Image.open(original).resize((80, 20))])
    assert [Image.open(out / name).size for name in ("cat.png", "1.png")] == [(40, 30), (80, 20)]
    with pytest.warns(UserWarning, match="input of b does not look like"):
        result.save(out, [original, Image.open(original).rotate(180)], names=["a", "b"])
    for arguments, message in (
        ((original.parent, [original] * 2), "holds other files"),
        ((out, [original]), "a list of 2"),
        ((out, [original, tmp_path / "gone.png"]), "gone.png"),
    ):
        with pytest.raises(dcapm.DcapmError, match=message):
            result.save(*arguments)
    assert find_pictures(tmp_path) == [original]


def test_texts_are_saved_as_pages_and_tables_as_charts(tmp_path):
    text = dcapm.explain(tiny_bert(), torch.tensor([[2, 9, 3]]), "saliency")
    text.save(tmp_path / "text", tokens=[["a", "<script>", "c"]])
    assert "&lt;script&gt;" in (tmp_path / "text" / "0.html").read_text("utf-8")
    table = dcapm.explain(Linear([[0, 0], [2, -3]]), torch.ones(17, 2).double(), "ig", 1)
    with pytest.raises(dcapm.DcapmError, match="not to a table"):
        table.save(tmp_path / "table", ["a.png"] * 17)
    dcapm.explain(Linear([[0, 0], [2, -3]]), torch.ones(1, 2).double(), "ig", 1).save(
        tmp_path / "t"
    )
    assert Image.open(tmp_path / "t" / "0.png").width > 400
    assert np.load(tmp_path / "t" / "0.npy") == pytest.approx([2, -3])


def test_a_table_s_sheet_ends_with_the_importance_over_all_rows(
    run, results, tmp_path, monkeypatch
):
    panels = []
    monkeypatch.setattr(
        plots, "draw", lambda figure, _, shown, *a, **k: panels.append(shown) or figure
    )
    for samples in (9, 11):  # the first eight rows stay the same
        run("dataset=planted_table", "scale=smoke", *CHEAP, f"samples={samples}")
    maps = [dcapm.load_attribution(row, tmp_path / "out") for row in results().to_dict("records")]
    assert len(panels[1]) == 9 and "over 11 rows" in panels[1][-1].caption
    assert torch.allclose(panels[1][-1].attribution.float(), torch.stack(maps).abs().mean(0))
