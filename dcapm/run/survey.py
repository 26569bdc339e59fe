"""A dataset as it now is, which tells the store which rows are still current."""

from contextlib import suppress
from pathlib import Path

from dcapm.data import Item, in_seeded_order
from dcapm.errors import DcapmError
from dcapm.hashing import digest
from dcapm.run.job import Job
from dcapm.store import Store
from dcapm.store.samples import Samples, read_samples, save_samples

UNREADABLE = "unreadable"


def survey(job: Job, store: Store, others: set[str]) -> Samples:
    """Hash the job's samples and all that any run has rows of, and store what was found.

    A shard hashes its own share of them. Of the rest it reads only those whose file has been
    touched since it was hashed, or that have rows and no hash.
    """
    config, dataset = job.config, job.dataset
    parts = read_samples(store, job.source).values()
    known = {name: facts for part in parts for name, facts in part.items() if facts[1]}
    needed = {item.id for item in job.items.values()}
    if job.method.needs_pool and not dataset.training:
        pool = in_seeded_order(dataset.items, config.seed)[: config.pool_size]
        needed |= {item.id for item in pool}
    wanted = needed | others | known.keys() | _explained(job, store)
    ordered = dataset.first(len(dataset.items), config.seed)
    needed |= {item.id for item in ordered[config.shard :: config.shards]}

    def checked(item: Item) -> list[str | None]:
        stamp = _stamp(item, config.dataset.get("path"))  # first, so that no edit slips between
        if item.id not in needed and known.get(item.id, [])[2:] == [stamp]:
            return [None]
        try:
            return [digest(item.read()), stamp]
        except (DcapmError, OSError):
            return [UNREADABLE, stamp]

    items = [item for item in dataset.items if item.id in wanted]
    found = dict(zip((item.id for item in items), job.reading(checked, items), strict=True))
    present = {i.id: [job.label_name(i), *found.get(i.id, [None])] for i in dataset.items}
    save_samples(store, job.source, present)
    return present


def _explained(job: Job, store: Store) -> set[str]:
    """By earlier runs. Rows that were copied here come with their records, but with no hashes."""
    shares: dict[int, set[tuple[int, int, int]]] = {}  # by seed
    for record in store.records().values():
        if record["dataset"].get("source") == job.source:
            config = record["config"]
            share = config["shard"], record.get("explained", 0), config["shards"]
            shares.setdefault(config["seed"], set()).add(share)
    found = set()
    for seed, each in shares.items():
        ordered = job.dataset.first(len(job.dataset.items), seed)
        found |= {item.id for share in each for item in ordered[slice(*share)]}
    return found


def _stamp(item: Item, whole: str | None) -> str | None:
    """The size and times of the path that `item.read` is bound to, or else of the data's file."""
    function = getattr(item.read, "func", item.read)
    bound = getattr(function, "__self__", None), *getattr(item.read, "args", ())
    if path := next((each for each in bound if isinstance(each, Path)), whole):
        with suppress(OSError):
            found = Path(path).stat()
            return f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
    return None
