"""Oxford-IIIT Pet: 37 breeds, with the official trainval and test lists."""

from pathlib import Path

from dcapm.data import Dataset, Item
from dcapm.data._sources import archive
from dcapm.errors import DcapmError

KIND = "picture"
URL = "https://www.robots.ox.ac.uk/~vgg/data/pets/data"
CHECKSUMS = {
    "images": "md5:5c4f3ee8e5d25df40f4fd59a7f44e54c",
    "annotations": "md5:95a8c909bbe2e81eed6a22bccdf3f68f",
}


def load(root: Path) -> Dataset:
    folder = root / "oxford-iiit-pet"
    expected = f"{folder}/images/*.jpg with annotations/trainval.txt and test.txt"
    images, annotations = (
        (folder if folder.is_dir() else archive(f"{URL}/{part}.tar.gz", checksum, expected)) / part
        for part, checksum in CHECKSUMS.items()
    )
    breeds: dict[int, str] = {}

    def listed(split: str) -> list[Item]:
        path = annotations / f"{split}.txt"
        if not path.is_file() or not images.is_dir():
            raise DcapmError(f"Expected {expected}. Unpack both archives of {URL} there.")
        items = []
        for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
            match line.split():
                case [name, breed, _, _] if breed.isdecimal():  # counted from 1
                    breeds[int(breed) - 1] = name.rpartition("_")[0].replace("_", " ").lower()
                    items.append(Item(name, (images / f"{name}.jpg").read_bytes, int(breed) - 1))
                case [first, *_] if not first.startswith("#"):
                    raise DcapmError(
                        f"{path}, line {number}: expected name, class, species, breed."
                    )
        return items

    training, test = listed("trainval"), listed("test")
    classes = [breeds.get(label, str(label)) for label in range(max(breeds, default=0) + 1)]
    return Dataset(test, classes, lambda: training)
