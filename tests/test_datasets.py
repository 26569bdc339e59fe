"""Public datasets: from a folder in the official layout, and from a server on loopback."""

import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlparse

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.io import savemat

from dcapm import DcapmError
from dcapm.data import _sources, coco, flowers, imagenet, imdb, oxford_pet, toy, waterbirds
from tests.conftest import ROOT, save_photo

COMMIT = "1" * 40


class CutOff(bytes):
    """A file whose connection breaks half-way."""


@pytest.fixture
def server():
    """Its address, and a dict from paths to the bytes that it serves there."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            data = files.get(urlparse(self.path).path)
            self.send_response(404 if data is None else 200)
            self.send_header("Content-Length", str(len(data or b"")))
            self.send_header("ETag", hashlib.sha256(data or b"").hexdigest())
            self.send_header("X-Repo-Commit", [*re.findall("[0-9a-f]{40}", self.path), COMMIT][0])
            self.end_headers()
            return data or b""

        def do_GET(self):
            data = self.do_HEAD()
            self.wfile.write(data[: len(data) // 2] if isinstance(data, CutOff) else data)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}", files
        http.shutdown()


def packed(folder, kind="gztar"):
    """A folder as an archive's bytes, and their checksum."""
    path = shutil.make_archive(str(folder), kind, folder.parent, folder.name)
    with open(path, "rb") as file:
        data = file.read()
    return data, f"sha256:{hashlib.sha256(data).hexdigest()}"


def listing(items):
    return [(item.id, item.label, item.group, item.read()) for item in items]


def make_flowers(folder, plural):
    for label, name in enumerate(flowers.CLASSES):
        for number in range(4):
            spelt = name + "s" * (plural and label > 1)
            save_photo(folder / spelt / f"{number}.jpg", 10 * label + number)


def test_flowers_is_the_same_in_either_spelling_and_downloaded(tmp_path, server, monkeypatch):
    make_flowers(tmp_path / "kaggle" / "flowers", plural=False)
    make_flowers(tmp_path / "tf" / "flower_photos", plural=True)
    url, files = server
    files["/f.tgz"], checksum = packed(tmp_path / "tf" / "flower_photos")
    monkeypatch.setattr(flowers, "URL", f"{url}/f.tgz")
    monkeypatch.setattr(flowers, "CHECKSUM", checksum)
    first, *others = (flowers.load(tmp_path / name) for name in ("kaggle", "tf", "absent"))
    assert (len(first.items), len(first.training())) == (2, 18)
    assert not {item.id for item in first.items} & {item.id for item in first.training()}
    assert all(item.id.startswith(flowers.CLASSES[item.label]) for item in first.training())
    assert all(listing(other.training()) == listing(first.training()) for other in others)
    assert not (tmp_path / "absent").exists()
    files.clear()
    assert flowers.load(tmp_path / "absent").fingerprint == first.fingerprint


@pytest.mark.parametrize("served", [{}, {"/f.tgz": b"cut off"}])
def test_a_failed_download_says_what_is_expected_where(tmp_path, server, monkeypatch, served):
    url, files = server
    files.update(served)
    monkeypatch.setattr(flowers, "URL", f"{url}/f.tgz")
    with pytest.raises(DcapmError, match=f"{tmp_path}/flowers/<class>.*Get it from {url}"):
        flowers.load(tmp_path)
    assert not [path for path in (tmp_path / "cache" / "data").iterdir() if path.is_dir()]


def test_a_download_that_breaks_off_is_named_and_can_be_repeated(tmp_path, server):
    make_flowers(tmp_path / "flower_photos", plural=True)
    (url, files), (data, checksum) = server, packed(tmp_path / "flower_photos")
    files["/f.tgz"] = CutOff(data)
    with pytest.raises(DcapmError, match="Connection broken"):
        _sources.archive(f"{url}/f.tgz", checksum, "photos")
    assert [path.suffix for path in (tmp_path / "cache" / "data").iterdir()] == [".lock"]
    files["/f.tgz"] = data
    assert len(list(_sources.archive(f"{url}/f.tgz", checksum, "photos").rglob("*.jpg"))) == 20


@pytest.mark.slow
def test_a_model_that_breaks_off_is_named_and_can_be_fetched_again(tmp_path, server, timm_folder):
    (url, files), weights = server, "/some/net/resolve/main/model.safetensors"
    files |= {f"/some/net/resolve/main/{p.name}": p.read_bytes() for p in timm_folder.iterdir()}
    env = os.environ | {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    command = [sys.executable, "run.py", "model.checkpoint=some/net", "scale=smoke"]
    texts = []
    for data in (CutOff(files[weights]), files[weights]):
        files[weights] = data
        done = subprocess.run(
            [*command, f"output_dir={tmp_path}"], cwd=ROOT, env=env, capture_output=True, text=True
        )
        texts.append(done.stdout + done.stderr)
    assert "Could not load 'some/net'" in texts[0] and "Traceback" not in texts[0]
    assert "peer closed connection" in texts[0].partition("Could not load")[2]
    assert "2 of 4 samples" in texts[1]


def test_a_zip_cannot_unpack_outside_its_folder(tmp_path, server):
    url, files = server
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name in ("../../escaped", f"{tmp_path}/escaped", "kept"):
            archive.writestr(name, "")
    files["/a.zip"] = data.getvalue()
    folder = _sources.archive(f"{url}/a.zip", hashlib.sha256(data.getvalue()).hexdigest(), "a")
    assert (folder / "kept").exists()
    assert all(folder in path.parents for path in tmp_path.rglob("escaped"))


@pytest.mark.parametrize("through_a_link", [False, True])
def test_a_tar_cannot_unpack_outside_its_folder(tmp_path, server, through_a_link):
    url, files = server
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as tar:
        if through_a_link:
            link = tarfile.TarInfo("up")
            link.type, link.linkname = tarfile.SYMTYPE, "../.."
            tar.addfile(link)
        tar.addfile(tarfile.TarInfo("up/escaped" if through_a_link else "../../escaped"))
    files["/a.tgz"] = data.getvalue()
    with pytest.raises(DcapmError, match="OutsideDestination"):
        _sources.archive(f"{url}/a.tgz", hashlib.sha256(data.getvalue()).hexdigest(), "a")
    assert not list(tmp_path.rglob("escaped"))


def test_oxford_pet_local_and_downloaded(tmp_path, server, monkeypatch):
    folder, (url, files), checksums = tmp_path / "oxford-iiit-pet", server, {}
    for number, name in enumerate(("Abyssinian_1", "american_bulldog_1", "american_bulldog_2")):
        save_photo(folder / "images" / f"{name}.jpg", number)
    (folder / "annotations").mkdir()
    (folder / "annotations/trainval.txt").write_text(
        "Abyssinian_1 1 1 1\namerican_bulldog_1 2 2 1\n"
    )
    (folder / "annotations/test.txt").write_text("#Image CLASS-ID\namerican_bulldog_2 2 2 1\r\n\n")
    for part in oxford_pet.CHECKSUMS:
        files[f"/{part}.tar.gz"], checksums[part] = packed(folder / part)
    monkeypatch.setattr(oxford_pet, "URL", url)
    monkeypatch.setattr(oxford_pet, "CHECKSUMS", checksums)
    local, fetched = oxford_pet.load(tmp_path), oxford_pet.load(tmp_path / "absent")
    assert local.classes == ["abyssinian", "american bulldog"]
    assert [(item.id, item.label) for item in local.items] == [("american_bulldog_2", 1)]
    assert listing(fetched.training()) == listing(local.training())


def test_coco_local_and_downloaded(tmp_path, server, monkeypatch):
    folder, (url, files), checksums = tmp_path / "coco", server, {}
    save_photo(folder / "val2017" / "7.jpg")
    (folder / "annotations").mkdir()
    square = {"id": 1, "image_id": 7, "segmentation": [[2, 2, 6, 2, 6, 6, 2, 6]]}
    crowd = {"id": 2, "image_id": 7, "segmentation": {"size": [20, 24], "counts": [475, 5]}}
    photo = {"id": 7, "file_name": "7.jpg", "height": 20, "width": 24}
    index = {"images": [photo], "annotations": [square, crowd]}
    (folder / "annotations" / "instances_val2017.json").write_text(json.dumps(index))
    for part, name in zip(coco.CHECKSUMS, ("val2017", "annotations"), strict=True):
        files[f"/{part}"], checksums[part] = packed(folder / name, "zip")
    monkeypatch.setattr(coco, "URL", url)
    monkeypatch.setattr(coco, "CHECKSUMS", checksums)
    local, fetched = coco.load(tmp_path), coco.load(tmp_path / "absent")
    assert listing(local.items) == listing(fetched.items)
    mask = fetched.items[0].objects()
    assert mask[2:6, 2:6].all() and mask[15:, 23].all() and mask.sum() == 21
    assert (fetched.items[0].region()[None] == mask).all()


def test_hub_datasets_fetch_one_split_of_one_commit_into_the_cache(tmp_path, server):
    url, files = server
    image = [{"bytes": b"first", "path": "a"}, {"bytes": b"second", "path": "b"}]
    tables = {
        (imagenet.HUB, "data/validation-00000-of-00014"): {"image": image, "label": [999, 3]},
        (waterbirds.HUB, "data/test-00000-of-00001"): {
            "image": image,
            "label": [0, 1],
            "place": [1, 1],
        },
        (imdb.HUB, "plain_text/test-00000-of-00001"): {"text": ["bad", "good"], "label": [0, 1]},
    }
    for (repository, name), columns in tables.items():
        names = [
            f"{name}.parquet",
            "data/train-00000-of-00294.parquet",
        ]  # the second would be a 404
        data = pd.DataFrame(columns).to_parquet()
        pinned = _sources.REVISIONS[repository]  # and `main` is not served
        files[f"/datasets/{repository}/resolve/{pinned}/{names[0]}"] = data
        about = {"id": repository, "sha": pinned, "siblings": [{"rfilename": n} for n in names]}
        tree = [{"type": "file", "path": n, "size": len(data), "oid": COMMIT} for n in names]
        files[f"/api/datasets/{repository}/revision/{pinned}"] = json.dumps(about).encode()
        files[f"/api/datasets/{repository}/tree/{pinned}"] = json.dumps(tree).encode()
    code = """
from pathlib import Path
from dcapm import DcapmError
from dcapm.data import imagenet, imdb, waterbirds
root = Path("absent")
birds = waterbirds.load(root, may_split_test=False)
for data in imagenet.load(root), birds, imdb.load(root, shuffle=False):
    item = data.items[1]
    print(item.id, data.classes[item.label], item.group, item.read())
try:
    data.training()
except DcapmError as error:
    print(error)
"""
    # The hub client reads its address when it is imported.
    env = os.environ | dict.fromkeys(["HF_HOME", "HF_HUB_CACHE"], f"{tmp_path}/hf")
    env["HF_ENDPOINT"] = url
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=env, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[:3] == [
        "n15075141/a n15075141 None b'first'",
        "test/1 waterbird waterbird on water b'second'",
        "test/1 positive None good",
    ], done.stderr
    assert "Found no absent/imdb/train.parquet" in done.stdout
    written = [path for kind in ("parquet", "arrow") for path in tmp_path.rglob(f"*.{kind}")]
    assert [path.relative_to(tmp_path).parts[0] for path in written] == ["cache"] * 5


def test_imagenet_labels_come_from_the_full_list_and_opening_reads_no_picture(tmp_path):
    for wnid in ("n01443537", "n15075141"):
        (tmp_path / "imagenet" / "val" / wnid).mkdir(parents=True)
        (tmp_path / "imagenet" / "val" / wnid / "a.JPEG").symlink_to("nowhere")
    dataset = imagenet.load(tmp_path)
    assert [item.label for item in dataset.items] == [1, 999]
    assert dataset.first(1, 42) == dataset.first(2, 42)[:1]
    (tmp_path / "imagenet" / "val" / "ILSVRC2012_val_1.JPEG").touch()
    with pytest.raises(DcapmError, match="sorts them into folders"):
        imagenet.load(tmp_path)


# The first validation photos: their wnids, and their numbers in models and in the devkit.
PHOTOS = [("n01751748", 65, 490), ("n09193705", 970, 361), ("n02105855", 230, 171)]
STEMS = [f"ILSVRC2012_val_0000000{number}" for number in (1, 2, 3)]
GROUND_TRUTH = "ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt"


def lines(form):
    return "".join(form.format(s, *photo) + "\n" for s, photo in zip(STEMS, PHOTOS, strict=True))


def make_imagenet(root, form, files=()):
    """Photos 2 and 3 alone, so that a line's place is not its photo's place in the folder."""
    photos = dict(list(zip(lines(form).split(), STEMS, strict=True))[1:])
    for name, text in (photos | dict(files)).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def assert_as_wnid_folders(root):
    dataset = imagenet.load(root)
    assert listing(dataset.items) == [
        (f"n02105855/{STEMS[2]}.JPEG", 230, None, STEMS[2].encode()),
        (f"n09193705/{STEMS[1]}.JPEG", 970, None, STEMS[1].encode()),
    ]
    assert dataset.fingerprint == "aaefe9ba8514"  # stored runs rest on it
    return dataset


SOLUTION = "ImageId,PredictionString\n" + lines("{0},{1} 1 2 30 40 {1} 5 6 70 80 ")
FLAT = "imagenet/val/{0}.JPEG"


@pytest.mark.parametrize(
    ("form", "files"),
    [
        ("imagenet/val/{1}/{0}.JPEG", {}),
        ("ILSVRC/Data/CLS-LOC/val/{0}.JPEG", {"LOC_val_solution.csv": SOLUTION}),
        ("imagenet/ILSVRC/Data/CLS-LOC/val/{0}.JPEG", {"imagenet/LOC_val_solution.csv": SOLUTION}),
        ("imagenet/val/{0}_{1}.JPEG", {}),
        (FLAT, {"imagenet/val.txt": lines("{0}.JPEG {2}")}),
        (FLAT, {"imagenet/meta/val.txt": lines("val/{0}.jpeg\t{2}\r")}),
        (FLAT, {"imagenet/val.txt": "66\n971\n231\n"}),
        (FLAT, {"imagenet/imagenet_2012_validation_synset_labels.txt": lines("{1}")}),
        (
            FLAT,
            {
                "imagenet/val.txt": lines("{0}.JPEG {3}"),
                "imagenet/devkit/data/map_clsloc.txt": lines("{1} {3} name"),
            },
        ),
    ],
)
def test_every_layout_of_imagenet_gives_the_samples_of_wnid_folders(tmp_path, form, files):
    make_imagenet(tmp_path, form, files)
    assert_as_wnid_folders(tmp_path)


def test_the_devkits_numbers_need_its_classes(tmp_path):
    make_imagenet(tmp_path, FLAT, {f"imagenet/{GROUND_TRUTH}": lines("{3}")})
    with pytest.raises(DcapmError, match=r"put its data/meta\.mat"):
        imagenet.load(tmp_path)
    synsets = [(number, wnid) for wnid, _, number in PHOTOS] + [(1001, "n00001740")]
    table = np.array(synsets, [("ILSVRC2012_ID", object), ("WNID", object)])
    savemat((tmp_path / "imagenet" / GROUND_TRUTH).with_name("meta.mat"), {"synsets": table})
    assert_as_wnid_folders(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [(lines("{0}.JPEG {3}"), "nor class numbers that fit"), ("65\n970\n", f"for {STEMS[2]}")],
)
def test_a_label_file_that_does_not_fit_is_refused(tmp_path, text, message):
    make_imagenet(tmp_path, FLAT, {"imagenet/val.txt": text})
    with pytest.raises(DcapmError, match=message):
        imagenet.load(tmp_path)


def save_parquet(path, names, labels, classes=1000):
    images = [{"bytes": name[:23].encode(), "path": name} for name in names]
    about = {"info": {"features": {"label": {"names": ["name"] * classes}}}}
    table = pa.table(
        {"image": images, "label": labels}, metadata={"huggingface": json.dumps(about)}
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=1)


@pytest.mark.parametrize(("folder", "form"), [("imagenet", "{0}"), ("imagenet-1k/data", "{0}_{1}")])
def test_the_hubs_files_in_a_folder_give_the_samples_of_wnid_folders(tmp_path, folder, form):
    names = lines(f"{form}.JPEG").split()[1:]
    save_parquet(tmp_path / folder / "validation-00000-of-00014.parquet", names, [970, 230])
    for number, wnid in enumerate(("n01443537", "n01440764")):
        file = tmp_path / folder / f"train-0000{number}-of-00294.parquet"
        save_parquet(file, [f"{wnid}_7_{wnid}.JPEG"], [1 - number])
    training = assert_as_wnid_folders(tmp_path).training()
    assert [i.id for i in training] == ["n01440764/n01440764_7.JPEG", "n01443537/n01443537_7.JPEG"]


def test_parquet_files_with_other_classes_or_cut_off_are_refused(tmp_path):
    save_parquet(file := tmp_path / "imagenet" / "validation.parquet", ["a.jpg"], [3], classes=100)
    with pytest.raises(DcapmError, match="not one of the 1,000 classes"):
        imagenet.load(tmp_path)
    file.write_bytes(file.read_bytes()[:50])
    with pytest.raises(DcapmError, match="Download it again"):
        imagenet.load(tmp_path)


def test_the_real_photos_in_a_flat_folder_are_the_same_dataset(real_data, tmp_path):
    dataset, val = imagenet.load(root := real_data("imagenet")), tmp_path / "imagenet" / "val"
    val.mkdir(parents=True)
    for item in dataset.items:
        (val / item.id[10:]).symlink_to(root / "imagenet" / "val" / item.id)
    val.with_suffix(".txt").write_text("".join(f"{i.id[10:]} {i.label}\n" for i in dataset.items))
    assert imagenet.load(tmp_path).fingerprint == dataset.fingerprint


def test_imdb_from_the_authors_archive_is_in_the_hubs_order(tmp_path):
    for name in ("neg/0_2", "neg/127_1", "neg/128_4", "pos/0_10"):
        (path := tmp_path / "aclImdb" / "test" / f"{name}.txt").parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_text(name)
    found = [(item.read(), item.label) for item in imdb.load(tmp_path, shuffle=False).first(9, 42)]
    assert found == [("neg/127_1", 0), ("neg/0_2", 0), ("neg/128_4", 0), ("pos/0_10", 1)]


def make_waterbirds(root, splits):
    (root / "waterbirds").mkdir(exist_ok=True)
    rows = [
        (f"{s}/{y}{p}{n}.jpg", y, s, p)
        for s in splits
        for y in (0, 1)
        for p in (0, 1)
        for n in (0, 1)
    ]
    for name, *_ in rows:
        save_photo(root / "waterbirds" / name)
    table = pd.DataFrame(rows, columns=["img_filename", "y", "split", "place"])
    table.to_csv(root / "waterbirds" / "metadata.csv", index_label="img_id")


def test_waterbirds_keeps_the_official_split(tmp_path):
    make_waterbirds(tmp_path, (0, 1, 2))
    dataset = waterbirds.load(tmp_path, may_split_test=False)
    assert {item.id[0] for item in dataset.items} == {"2"}
    assert {item.id[0] for item in dataset.training()} == {"0"}
    assert {item.id: item.group for item in dataset.items}["2/010.jpg"] == "landbird on water"
    assert not dataset.notes


def test_waterbirds_without_training_rows_says_so_or_refuses(run, results, timm_folder, tmp_path):
    make_waterbirds(tmp_path, (2,))
    command = ["dataset=waterbirds", f"data_dir={tmp_path}", f"model.checkpoint={timm_folder}"]
    text = run(*command, "method=saliency", "metric=none")
    assert "Not the official split" in text and "Worst group" in text
    assert sorted(results()["group"]) == sorted(waterbirds.GROUPS)
    assert results()["note"].str.contains("Not the official split").all()
    assert "no training rows" in run(*command, "scale=paper", code=1)


def test_the_toy_noise_feature_is_unrelated_to_the_label():
    items = toy.load(None, shape="circles", noise=0.05, seed=0).items
    table = pd.DataFrame([[*item.read(), item.label] for item in items])
    assert table.corr()[2].drop(2).abs().max() < 0.08
    assert table[2].min() == pytest.approx(table[[0, 1]].min().min(), abs=0.1)


def test_the_real_imdb_rows_are_the_papers(real_data):
    items = imdb.load(real_data("imdb"), shuffle=False).first(18, 42)
    assert items[7].read().startswith("It actually pains me to say it")
    assert items[17].read().startswith("I just finished watching this movie")


def test_the_real_flowers_split_shares_no_photo(real_data):
    dataset = flowers.load(real_data("flowers"))
    assert len(dataset.items) == (len(dataset.items) + len(dataset.training())) // 10
    assert not {item.read() for item in dataset.items} & {
        item.read() for item in dataset.training()
    }
