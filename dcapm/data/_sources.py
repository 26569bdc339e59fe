"""Getting a public dataset that is not in `data_dir`. Downloads go to the cache, never there."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dcapm.data import Item
from dcapm.errors import DcapmError, cause
from dcapm.files import cache_dir, locked

REVISIONS = {  # a later commit could hold other rows under the same ids
    "ILSVRC/imagenet-1k": "49e2ee26f3810fb5a7536bbf732a7b07389a47b5",
    "grodino/waterbirds": "e9856c710d0da2e4029d116cdd9d5fce7cc2bc80",
    "stanfordnlp/imdb": "e6281661ce1c48d982bc483cf8a173c1bbeb5d31",
}


@contextmanager
def fetching(expected: str, source: str) -> Iterator[None]:
    """Turn a failed download into a message that says what is expected where."""
    try:
        yield
    except Exception as error:  # each client library has its own family of errors
        raise DcapmError(
            f"Found no {expected}, and could not download it ({cause(error)}). Get it from "
            f"{source}, or point data_dir= or $DCAPM_DATA at the folder that holds it."
        ) from error


def archive(url: str, checksum: str, expected: str) -> Path:
    """The folder into which an archive was unpacked, after its checksum was verified."""
    import pooch

    name = url.rsplit("/", 1)[1]
    folder = cache_dir() / "data" / f"{name.split('.')[0]}-{checksum[-8:]}"
    if folder.is_dir():
        return folder
    work = folder.with_suffix(".unfinished")
    with locked(folder.with_suffix(".lock")), fetching(expected, url):
        shutil.rmtree(work, ignore_errors=True)  # a killed download may have left gigabytes
        try:
            if not folder.is_dir():
                file = pooch.retrieve(url, checksum, name, work, progressbar=True)
                # Tar's "data" filter, like zip's reader, keeps members inside the folder.
                safe: dict[str, Any] = {} if name.endswith(".zip") else {"filter": "data"}
                shutil.unpack_archive(file, work / "unpacked", **safe)
                (work / "unpacked").rename(folder)
        finally:
            shutil.rmtree(work, ignore_errors=True)
    return folder


def parquet_rows(files: list[Path]) -> Any:
    """Parquet files as one memory-mapped `datasets.Dataset`."""
    import datasets

    datasets.disable_progress_bars()
    cache = cache_dir() / "data" / "arrow"
    return datasets.Dataset.from_parquet([str(file) for file in files], cache_dir=str(cache))


def hub_files(repository: str, pattern: str, expected: str) -> list[Path]:
    """A hub dataset's files that match `pattern`. Only those are fetched."""
    from huggingface_hub import snapshot_download

    with fetching(expected, f"https://huggingface.co/datasets/{repository}"):
        folder = snapshot_download(
            repository,
            repo_type="dataset",
            revision=REVISIONS[repository],
            cache_dir=cache_dir() / "data" / "hub",
            allow_patterns=pattern,
        )
        if not (files := sorted(Path(folder).glob(pattern))):
            raise FileNotFoundError(f"no file matches {pattern}")
        return files


def hub_rows(repository: str, pattern: str, expected: str) -> Any:
    files = hub_files(repository, pattern, expected)
    with fetching(expected, f"https://huggingface.co/datasets/{repository}"):
        return parquet_rows(files)


def hub_pictures(rows: Any, split: str, groups: list[str] | None = None) -> list[Item]:
    """Items from the columns `image` and `label`."""
    pictures = rows.data.column("image")

    def reader(row: int) -> Callable[[], bytes]:
        return lambda: pictures[row]["bytes"].as_py()

    return [
        Item(f"{split}/{row}", reader(row), label, groups[row] if groups else None)
        for row, label in enumerate(rows.data.column("label").to_pylist())
    ]
