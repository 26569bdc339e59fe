"""Labels go to the right classes, or to none."""

import shlex

import pytest

from dcapm import DcapmError
from dcapm.cli.arguments import compose
from dcapm.data import Dataset, csv, flowers, imdb
from dcapm.data._imagenet_labels import class_numbers
from dcapm.models.labels import imagenet_classes, match_classes, numbers
from dcapm.run.config import given_labels
from tests.conftest import save_photo

STARS = ["1 star", "2 stars", "3 stars", "4 stars", "5 stars"]
SENTIMENT = ["NEGATIVE", "POSITIVE"]
QUICK = ["method=saliency", "metric=none"]


def folders(names):
    return Dataset([], sorted(names.split()), numbered=False)


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (flowers.CLASSES, "dandelion daisy tulips sunflowers roses", [1, 0, 4, 3, 2]),
        (flowers.CLASSES, "Dandelions daisies orchid sun-flower ROSE", [1, 0, 4, 3, None]),
        (flowers.CLASSES, "0 1 2 3 4", [0, 1, 2, 3, 4]),
        (imdb.CLASSES, "POS NEG", [1, 0]),
        (imdb.CLASSES, "good bad", [None, None]),
    ],
)
def test_a_built_in_dataset_goes_by_position_only_without_names(ours, theirs, expected):
    assert match_classes(Dataset([], ours), theirs.split()) == expected


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ("1 2 3 4", STARS, [0, 1, 2, 3]),
        ("1 2", STARS[::-1], [4, 3]),
        ("0 1 2 3 4", STARS, [None] * 5),
        ("0 1 2", ["one", "two", "zero"], [2, 0, 1]),
        ("0 1 2", ["1", "2", "3"], [None] * 3),
        ("1 2 3", imagenet_classes(), [None] * 3),
        ("0 1 2", imagenet_classes(), [None] * 3),
        ("1 2 3", numbers(4), [None] * 3),
        ("0 1", ["negative", "neutral", "positive"], [None] * 2),
        ("0 2", ["negative", "neutral", "positive"], [0, 2]),
        ("-1 0 1", ["negative", "neutral", "positive"], [None] * 3),
        ("0 1", SENTIMENT[::-1], [None] * 2),
        (" ".join(numbers(11)), numbers(11), [None] * 11),
        (" ".join(f"{n:02}" for n in range(11)), numbers(11), list(range(11))),
        ("a1 a2 a10", numbers(3), [None] * 3),
        ("negative. \N{FULLWIDTH LATIN SMALL LETTER P}ositive", SENTIMENT, [0, 1]),
        ("glass glasses", ["cup", "glass"], [1, None]),
        ("boxes c++", ["c", "box"], [1, None]),
        ("n01440764 n02012849 n03126707", ["crane", "tench"], [1, None, None]),
    ],
)
def test_names_decide_and_numbers_count_only_where_one_reading_fits(ours, theirs, expected):
    assert match_classes(folders(ours), theirs) == expected


def test_imagenet_follows_the_models_names():
    dataset, usual = Dataset([], list(class_numbers())), imagenet_classes()
    assert match_classes(dataset, [name.split(",")[0] for name in usual]) == list(range(1000))
    assert match_classes(dataset, ["background", *usual])[:3] == [1, 2, 3]
    assert match_classes(dataset, [usual[0], *usual[:0:-1]])[:3] == [0, 999, 998]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("high low medium", [None] * 3),
        ("positive negative", [0, 1]),
        (" ".join(numbers(11)), [0, 1, 10, *range(2, 10)]),
    ],
)
def test_a_csv_files_labels_have_no_order_of_their_own(tmp_path, labels, expected):
    (file := tmp_path / "t.csv").write_text("text,label\na," + "\na,".join(labels.split()))
    dataset = csv.load(None, path=file, text_column="text", label_column=None, encoding=None)
    assert match_classes(dataset, numbers(len(expected))) == expected


@pytest.mark.parametrize(
    ("ours", "theirs", "typed", "expected"),
    [
        ("bad positive", SENTIMENT, "{Bad:NEGATIVE}", [0, 1]),
        ("1 2 3", SENTIMENT, "{1:0, 2:LABEL_0, 3:positive}", [0, 0, 1]),
        ("0 1", SENTIMENT, "{0:POSITIVE}", [1, None]),
        ("0 1 2", STARS, '{0:"1 star"}', [0, None, None]),
        ("0 1 2", STARS, "{0:null}", [None, 0, 1]),
        ("1 207", imagenet_classes(), "numbers", [1, 207]),
        ("bad good", SENTIMENT, "order", [0, 1]),
    ],
)
def test_the_user_gives_the_mapping(ours, theirs, typed, expected):
    assert match_classes(folders(ours), theirs, given_labels(typed)) == expected


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("{baad:0}", "no class 'baad'. Did you mean 'bad'"),
        ("{bad:2}", "from 0 to 1"),
        ("{bad:0,bad:1}", "twice"),
        ("{bad=0}", "cannot be read"),
        ("[0,1]", "cannot be read"),
        ("numbers", "'bad' is no number"),
        ("order", "has 3 classes"),
    ],
)
def test_a_mapping_that_does_not_fit_is_refused(typed, message):
    with pytest.raises(DcapmError, match=message):
        match_classes(
            folders("bad fair good"), SENTIMENT, given_labels(compose([f"labels={typed}"]).labels)
        )


def test_any_name_can_be_typed():
    typed = """labels={very bad: 1 star, 01:"a, b: c", 'é (1)':potter's wheel, default:true}"""
    pairs = {"very bad": "1 star", "01": "a, b: c", "é (1)": "potter's wheel", "default": "true"}
    assert given_labels(compose([typed]).labels) == pairs


def test_a_run_asks_for_the_mapping_prints_it_and_keeps_its_maps(
    run, small_model, results, work, tmp_path
):
    for number, name in enumerate(("1", "2", "no good")):
        save_photo(tmp_path / "photos" / name / "a.png", number)
    command = ["dataset=folder", f"dataset.path={tmp_path}/photos", *small_model, *QUICK]
    command.append("model.names=[bird,cat,big dog,fish]")
    assert "'labels={1:CLASS,2:CLASS}'" in run(*command, "target=label", code=1)
    assert "Labels:" not in run(*command)
    assert results()["label"].isna().all() and work()[0] == 3

    text = run("-m", *command, 'labels={1:"big dog",2:bird,no good:null}')
    assert "Labels: 1 -> big dog (2), 2 -> bird (0)\n" in text and "Note" not in text
    assert work()[0] == 0
    repeat = shlex.split("dataset=" + run("runs").partition(" dataset=")[2])
    assert "3 stored already" in run(*repeat)
    run("table", 'labels={1:"big dog",2:bird,no good:null}')
    rows = results().sort_values("sample_id")
    assert list(rows["label"].fillna(-1)) == [2, 0, -1] and not rows["outdated"].any()


def test_many_labels_are_printed_briefly(run, small_model, tmp_path):
    for number in range(12):
        save_photo(tmp_path / "photos" / f"c{number:02}" / "a.png")
    command = ["dataset=folder", f"dataset.path={tmp_path}/photos", *small_model, *QUICK]
    pairs = ",".join(f"c{number:02}:{number % 4}" for number in range(12))
    text = run(*command, "samples=1", f"labels={{{pairs}}}")
    assert "Labels: c00 -> 0, c01 -> 1, c02 -> 2, and 9 more" in text
