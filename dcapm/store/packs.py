"""Many small files by key, in a few zip files that never change.

Every write adds a pack, and small packs are removed only once a larger one holds their entries.
So whenever a process ends, each entry is in some whole pack.
"""

import errno
import os
import threading
import uuid
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple
from zipfile import ZipFile, ZipInfo

from dcapm.files import created, locked, writing
from dcapm.hashing import digest
from dcapm.store import FORMAT, Store

FULL = 2**26  # bytes: a pack of this size is merged no further
FEW = 16  # so many packs of a size are merged, which copies an entry once per factor of 16
HEADER = 30  # bytes before a zip member's name


class Entry(NamedTuple):
    name: str  # its key, then its checksum, so that a key can have several
    pack: str
    start: int
    size: int
    crc: int

    @property
    def key(self) -> str:
        return self.name.rpartition("-")[0]


class Packs:
    """A folder of them, as it was at the last `refresh` or write. Threads may share it."""

    def __init__(self, store: Store, folder: Path, suffix: str) -> None:
        self.store, self.folder, self.suffix = store, folder, suffix
        self._packs: dict[str, tuple[int, list[Entry]]] = {}  # each one's bytes and entries
        self._index: dict[str, list[Entry]] = defaultdict(list)  # by key
        self._guard = threading.RLock()

    def read(self, key: str) -> list[bytes]:
        """All that was added under a key."""
        while True:
            with self._guard:
                entries = sorted(self._index.get(key, ()))
            try:
                found = {entry: self._intact(entry) for entry in entries}
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ESTALE):
                    raise
                self.refresh(*(entry.pack for entry in entries))  # it has just been merged
                continue
            if not (damaged := {entry.pack for entry, data in found.items() if data is None}):
                # A merge that was cut short leaves an entry in two packs.
                return list({e.name: data for e, data in found.items() if data}.values())
            if not self.store.repairs:
                self.store.damaged(self.folder / min(damaged), "a checksum does not match")
            self._merge(lambda: damaged & self._packs.keys())

    def add(self, files: Mapping[str, bytes]) -> None:
        """By key."""
        if files:
            self._write((f"{k}-{zlib.crc32(v):08x}{self.suffix}", v) for k, v in files.items())
            self.refresh()
        while self._crowded():
            self._merge(self._crowded)

    def refresh(self, *doubtful: str) -> None:
        """Until two listings agree: one that is taken during a merge can lack entries."""
        with self._guard:
            self._forget(self._packs.keys() & doubtful)
            while (listed := self._listed()) != self._packs.keys():
                self._forget(self._packs.keys() - listed)
                for pack in listed - self._packs.keys():
                    members = self.store.read(self.folder / pack, _directory) or []
                    entries = [Entry(name, pack, *place) for name, *place in members]
                    self._packs[pack] = sum(entry.size for entry in entries), entries
                    for entry in entries:
                        self._index[entry.key].append(entry)

    def _listed(self) -> set[str]:
        names = os.listdir(self.folder) if self.folder.is_dir() else ()
        return {name for name in names if name.endswith(".zip") and name[0] != "."}

    def _forget(self, packs: set[str]) -> None:
        for entry in (entry for pack in packs for entry in self._packs.pop(pack)[1]):
            self._index[entry.key].remove(entry)

    def _intact(self, entry: Entry) -> bytes | None:
        """Not through `ZipFile`, which would parse the pack's whole directory for each entry."""
        with (self.folder / entry.pack).open("rb") as file:
            file.seek(entry.start)
            data = file.read(entry.size)
        return data if zlib.crc32(data) == entry.crc else None

    def _crowded(self) -> list[str]:
        """Packs of a like size that are too many, or enough to fill one."""
        alike: dict[int, dict[str, int]] = defaultdict(dict)
        with self._guard:
            for pack, (size, _) in self._packs.items():
                if 0 < size < FULL:
                    alike[size.bit_length() // (FEW.bit_length() - 1)][pack] = size
        groups = alike.values()
        return next((list(g) for g in groups if len(g) >= FEW or sum(g.values()) >= FULL), [])

    def _merge(self, choose: Callable[[], Iterable[str]]) -> None:
        """Replace packs by one with all of their entries that are intact."""
        damaged: set[str] = set()

        def members() -> Iterator[tuple[str, bytes]]:
            taken = set()
            for entry in entries:
                if (data := self._intact(entry)) is None:
                    damaged.add(entry.pack)
                elif entry.name not in taken:
                    taken.add(entry.name)
                    yield entry.name, data

        with locked(self.folder.with_name(f".{self.folder.name}.lock")):
            with self._guard:
                self.refresh()  # another process may have merged them by now
                packs = list(choose())
                entries = [entry for pack in packs for entry in self._packs[pack][1]]
            if packs:
                self._write(members(), durable=True)
            for path in (self.folder / pack for pack in packs):
                if path.name in damaged:
                    self.store.damaged(path, "a checksum does not match")
                with writing(path):
                    path.unlink(missing_ok=True)
            self.refresh()

    def _write(self, members: Iterable[tuple[str, bytes]], durable: bool = False) -> None:
        path = self.folder / f"{uuid.uuid4().hex}.zip"
        with created(path, durable) as file, ZipFile(file, "w") as pack:
            for name, data in members:
                pack.writestr(ZipInfo(name), data)
            pack.comment = f"{FORMAT} {digest(FORMAT, _members(pack))}".encode()


def _members(pack: ZipFile) -> list[tuple[str, int, int, int]]:
    return [
        (each.filename, each.header_offset + HEADER + len(each.filename), each.file_size, each.CRC)
        for each in pack.infolist()
    ]


def _directory(file: BinaryIO) -> tuple[int, list[tuple[str, int, int, int]]]:
    """A zip file has no checksum of its directory, so its comment holds one."""
    with ZipFile(file) as pack:
        (version, checksum), members = pack.comment.decode().split(), _members(pack)
    if checksum != digest(int(version), members):
        raise ValueError("its checksum does not match")
    return int(version), members
