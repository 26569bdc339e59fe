"""Results on disk (docs/results-store.md). Every file has a checksum, and is read through here."""

import errno
import json
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from dcapm.errors import DcapmError, cause
from dcapm.files import write, writing
from dcapm.hashing import digest

FORMAT = 3
ABANDONED = 24 * 3600  # seconds: no write takes so long, and no two machines' clocks differ so much
Read = TypeVar("Read")


@dataclass(frozen=True)
class Store:
    folder: Path
    # A run sets a damaged file aside and makes it again. A reader cannot, so it stops.
    repairs: bool = False

    @classmethod
    def at(cls, output_dir: str | Path, repairs: bool = False) -> "Store":
        return cls(Path(output_dir).expanduser(), repairs)

    @property
    def lock(self) -> Path:
        return self.folder / ".lock"

    def tidy(self, procedure: str) -> None:
        """Remove the half-written files that kills have left, where such a run writes."""
        name = f".{'[0-9a-f]' * 32}.partial"
        packs = (f"{kind}/{procedure}" for kind in ("attributions", "scores"))
        for place in ("rows", "runs", "samples", "probes", "measured", "panels", *packs):
            for path in (self.folder / place).glob(name):
                with suppress(OSError):  # another run was quicker, or the disk is read-only
                    if path.stat().st_mtime < time.time() - ABANDONED:
                        path.unlink()

    def read(self, path: Path, parse: Callable[[BinaryIO], tuple[int, Read]]) -> Read | None:
        """None if there is no such file. `parse` gives its format and content, or raises."""
        try:
            file = path.open("rb")
        except FileNotFoundError:
            return None
        try:
            with file:
                version, content = parse(file)
        except (DcapmError, MemoryError):
            raise
        except Exception as error:  # each file format has its own errors
            if getattr(error, "errno", None) == errno.ESTALE:  # another machine has replaced it
                return self.read(path, parse)
            self.damaged(path, cause(error))
            return None
        if version > FORMAT:
            raise DcapmError(f"{path} has format {version}, which needs a newer dcapm.")
        return content

    def damaged(self, path: Path, why: str) -> None:
        if not self.repairs:
            raise DcapmError(f"{path} is damaged ({why}). Repeat its run.") from None
        print(f"{path} is damaged, so it is computed again.", file=sys.stderr)
        with writing(path), suppress(FileNotFoundError):
            path.replace(path.with_name(f".{path.name}.damaged"))

    def read_json(self, path: Path, *keys: str) -> dict[str, Any] | None:
        """`keys` must be in it: format 1 has no checksum to say that it is whole."""

        def parse(file: BinaryIO) -> tuple[int, dict[str, Any]]:
            content = json.load(file)
            checksum, version = content.pop("checksum", None), content["format"]
            if (checksum or 1 < version <= FORMAT) and checksum != digest(json.dumps(content)):
                raise ValueError("its checksum does not match")
            if version <= FORMAT and (lacking := set(keys) - set(content)):
                raise KeyError(*lacking)
            return version, content

        return self.read(path, parse)

    def write_json(self, path: Path, content: Mapping[str, Any]) -> None:
        content = json.loads(json.dumps({**content, "format": FORMAT}))
        write(path, json.dumps(content | {"checksum": digest(json.dumps(content))}).encode())

    def save_record(self, record: Mapping[str, Any]) -> str:
        """What one command ran. Its time says which was the last, and is no part of its name."""
        name = digest(record)[:16]
        self.write_json(self.folder / "runs" / f"{name}.json", {**record, "time": time.time_ns()})
        return name

    def records(self) -> dict[str, dict[str, Any]]:
        """By name, the newest first. Format 1 has only its files' times."""
        found = {
            path.stem: {"time": path.stat().st_mtime_ns} | record
            for path in sorted(self.folder.glob("runs/[!.]*.json"))
            if (record := self.read_json(path, "run", "config"))
        }
        return dict(sorted(found.items(), key=lambda pair: -pair[1]["time"]))
