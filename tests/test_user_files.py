"""Pictures and CSV files as people have them."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from dcapm import DcapmError
from dcapm.data import csv, folder, pictures
from tests.conftest import save_photo

RGB = Image.fromarray(np.random.default_rng(0).integers(0, 2, (6, 9, 3), dtype=np.uint8) * 200)
GREY = RGB.convert("L")


def saved(picture, kind, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(RGB.transpose(Image.Transpose.ROTATE_90), "PNG", exif=exif)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (saved(GREY, "PNG"), GREY),
        (saved(GREY.convert("LA"), "PNG"), GREY),
        (saved(RGB.quantize(8), "GIF"), RGB),
        (saved(RGB.convert("RGBA"), "PNG"), RGB),
        (saved(Image.new("RGBA", (9, 6), (9, 9, 9, 0)), "PNG"), Image.new("RGB", (9, 6), "white")),
        (saved(RGB.convert("CMYK"), "TIFF"), RGB),
        (saved(Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), "PNG"), GREY),
        (saved(Image.fromarray(np.asarray(GREY).astype(np.float32) / 255), "TIFF"), GREY),
        (saved(RGB, "WEBP", lossless=True), RGB),
        (turned(), RGB),
    ],
    ids="grey grey-alpha palette rgba clear cmyk 16-bit float webp exif".split(),  # noqa: SIM905
)
def test_a_picture_decodes_like_the_clean_one(data, expected):
    assert np.array_equal(pictures.decode(data), expected.convert("RGB"))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_a_picture_as_pillow_does(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(RGB, kind, exif=exif)
    assert np.array_equal(
        pictures.decode(data), ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    )


def test_a_picture_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(pictures, "MOST_PIXELS", 50)
    with pytest.raises(DcapmError, match="more than 50 pixels"):
        pictures.decode(saved(RGB, "PNG"))


def test_a_folder_lists_pictures_and_no_clutter(tmp_path):
    wanted = ["Été 1.JPG", "cats/deep/a.webp", "cats/no_suffix", "dogs/wrong.txt"]
    for name in [*wanted, "cats/._a.png", "__MACOSX/b.png", ".ipynb_checkpoints/c.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(saved(RGB, "PNG"))
    for name in (".DS_Store", "Thumbs.db", "cats/desktop.ini", "notes.txt", "dogs/broken.jpg"):
        (tmp_path / name).write_text("not a picture")
    (tmp_path / "dogs" / "loop").symlink_to(tmp_path)
    dataset = folder.load(None, path=str(tmp_path))
    assert dataset.classes == ["cats", "dogs"]
    assert {item.id: item.label for item in dataset.items} == dict(
        zip([*wanted, "dogs/broken.jpg"], [None, 0, 0, 1, 1], strict=True)
    )


@pytest.mark.parametrize(
    "layout",
    [
        {"train/cat": "cat", "train/dog": "dog", "val/cat": "cat", "test": None},
        {"Training/cat": "cat", "Testing/dog/deep": "dog", "misc": None, "more/dog": "dog"},
        {"train/cat": "cat", "train/dog": "dog"},
        {"pets/training_set/cat": "cat", "pets/test_set/dog": "dog"},
        {"seg_train/seg_train/sea": "sea", "seg_test/seg_test/sea": "sea", "seg_pred": None},
        {"train2017": None, "val2017": None},
        {"cat": "cat", "dog": "dog", "test": None},
        {"cat/train": "cat", "cat/val": "cat", "dog/train": "dog"},
        {"bus": "bus", "train": "train", "test_tube": "test_tube"},
        {"train/bus": "bus", "train/train": "train", "val/bus": "bus", "val/train": "train"},
    ],
)
def test_splits_are_no_classes(tmp_path, layout):
    for place in layout:
        save_photo(tmp_path / place / "a.png")
    dataset = folder.load(None, path=str(tmp_path))
    names = dict(enumerate(dataset.classes))
    assert {i.id.removesuffix("/a.png"): names.get(i.label) for i in dataset.items} == layout
    assert dataset.classes == sorted(set(layout.values()) - {None})


def test_a_linked_copy_is_no_sample_but_a_linked_folder_is(tmp_path):
    top = tmp_path / "photos"
    for name in ("photos/cats/a.png", "photos/zebras/a.png", "elsewhere/a.png"):
        save_photo(tmp_path / name)
    links = {"best": top / "cats", "dogs": tmp_path / "elsewhere", "pups": tmp_path / "elsewhere"}
    (top / "album").mkdir()
    for name, target in (links | {"album/a.png": top / "zebras/a.png"}).items():
        (top / name).symlink_to(target)
    dataset = folder.load(None, path=str(top))
    assert [item.id for item in dataset.items] == ["cats/a.png", "dogs/a.png", "zebras/a.png"]
    assert dataset.classes == ["cats", "dogs", "zebras"]


def test_a_single_picture_is_a_dataset(tmp_path):
    save_photo(tmp_path / "one.png")
    assert [item.id for item in folder.load(None, path=f"{tmp_path}/one.png").items] == ["one.png"]


CLEAN = 'text,label\n"Déjà vu, but “good”",1\n"Two\nlines; ""quoted""",0\nNA,1\n'


def read(tmp_path, data, **options):
    (tmp_path / "t.csv").write_bytes(data)
    options = {"text_column": "text", "label_column": None, "encoding": None} | options
    dataset = csv.load(None, path=f"{tmp_path}/t.csv", **options)
    return [(item.id, item.read(), dataset.classes[item.label]) for item in dataset.items]


@pytest.mark.parametrize(
    "data",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16")),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        *(
            CLEAN.replace(",label", f"{d}label")
            .replace(",1", f"{d}1")
            .replace(",0", f"{d}0")
            .encode()
            for d in ";\t"
        ),
        ("My reviews,\n,\n" + CLEAN + ",\n\n").encode(),
        CLEAN.replace("text,label", " Text , LABEL ,,").replace(",1\n", ",1.0,,\n").encode(),
    ],
)
def test_a_csv_reads_like_the_clean_one(tmp_path, data):
    assert read(tmp_path, data) == [
        ("1", "Déjà vu, but “good”", "1"),
        ("2", 'Two\nlines; "quoted"', "0"),
        ("3", "NA", "1"),
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"review,label\ngood,1\n", "no header with 'text'"),
        (b"text,label\nok,1\ngood, but long,1\n", "line 3: it has more cells"),
        (b'text,label\n"never closed,1\nnext,0\n', "line 2"),
        (b"text,Text\na,b\n", "two columns"),
        (b"text,label\n", "no rows"),
        (b"text,label\n,1\n", "no rows with a text"),
        (CLEAN.encode("cp1252"), "dataset.encoding=cp1252"),
        (b"PK\x03\x04\x00\x00\x81\x8d", "Save it as CSV"),
    ],
)
def test_an_ambiguous_csv_is_refused_with_the_cause(tmp_path, data, message):
    with pytest.raises(DcapmError, match=message):
        read(tmp_path, data)


def test_a_comma_in_a_text_does_not_make_a_header(tmp_path):
    data = b"text;label\nfine plot, text, and cast;1\nbad;0\n"
    assert read(tmp_path, data) == [("1", "fine plot, text, and cast", "1"), ("2", "bad", "0")]


@pytest.mark.parametrize(
    ("data", "kept"),
    [
        ('text\ngood\n""\nbad\n\n', {"1": "good", "3": "bad"}),
        ("text,label\n,7\ngood,1\n\u200b ,1\nbad,0\n", {"2": "good", "4": "bad"}),
        ("text,label\ngood,1\nbad,0\nTotal,1\n", {"1": "good", "2": "bad"}),
        (
            "text,label\ngood,1\nSubtotal:,7\nbad,0\nGrand total,=SUM(B2)\n",
            {"1": "good", "3": "bad"},
        ),
        ("id,text,label\n1,good,1\nTOTAL,1,\n", {"1": "good"}),
        ("```\ntext,label\ngood,1.0e+00\nbad,#DIV/0!\n```\n", {"1": "good", "2": "bad"}),
        ("label,text\n1,good\nSumme,1\n", {"1": "good"}),
        ("text,label\nTotal,1\ngood,1\n", {"1": "Total", "2": "good"}),
        ("text,label\ngood,1\nTotal rubbish,0\n", {"1": "good", "2": "Total rubbish"}),
    ],
)
def test_empty_texts_and_totals_are_no_samples_and_move_no_id(tmp_path, data, kept):
    (tmp_path / "t.csv").write_text(data, "utf-8")
    options = {"text_column": "text", "label_column": None, "encoding": "utf-8-sig"}
    dataset = csv.load(None, path=f"{tmp_path}/t.csv", **options)
    assert {item.id: item.read() for item in dataset.items} == kept
    assert set(dataset.classes) <= {"0", "1"}
    assert bool(dataset.notes) == (len(kept) < len(data.splitlines()) - 1)


def test_stray_control_characters_do_not_change_the_encoding(tmp_path):
    text = "It\x92s a dull\x85 film \x96 really"  # as in many IMDB reviews
    assert read(tmp_path, f"text,label\n{text},1\n".encode()) == [("1", text, "1")]


def test_a_csv_in_a_named_encoding(tmp_path):
    data = "text,label\nХороший фильм,1\n".encode("cp1251")  # noqa: RUF001
    assert read(tmp_path, data, encoding="cp1251") == [("1", "Хороший фильм", "1")]
