"""What ties a label to its image: the image's bytes, whatever it is called."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from monai_fss.digests import file_digest
from monai_fss.errors import InputError
from monai_fss.io.atomic import atomic_write
from monai_fss.io.folders.sources import Source
from monai_fss.io.guards import naming

VERSION = 2
_SAMPLE_BYTES = 4096


@dataclass(frozen=True)
class Tie:
    """The image that a label was drawn on: its name then, and the fields of its `Fingerprint`.

    ``info`` carries what clients noted about the label while no image has it.
    """

    name: str
    stamp: str
    size: int
    sample: str
    digest: str
    info: dict[str, Any] = field(default_factory=dict)


class Fingerprint:
    """An image as it is now. Its bytes are read only where cheaper facts cannot tell it from another.

    Attributes:
        stamp: changes when any of its files is written or replaced; empty if one is missing.
        size: the bytes of the files that hold its pixels. A detached header changes when they are renamed.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self._first = stamp(source.files[0])
        try:
            with naming(source):
                self._files = source.data_files or source.parts
                self.size = sum(file.stat().st_size for file in self._files)
        except InputError:
            self._files, self.size = source.files, -1
        self.stamp = self._stamp()

    def is_current(self, quickly: bool = False) -> bool:
        """Whether the files are still as they were. ``quickly`` looks only at the first."""
        then, now = (self._first, stamp(self.source.files[0])) if quickly else (self.stamp, self._stamp())
        return bool(now) and now == then

    @cached_property
    def sample(self) -> str:
        """A digest of the middle of a lone file: uncompressed images often have one size."""
        if len(self._files) > 1:
            return ""
        with naming(self.source), self._files[0].open("rb") as file:
            file.seek(self.size // 2)
            return _digest(file.read(_SAMPLE_BYTES).hex())

    @cached_property
    def digest(self) -> str:
        """A digest of every byte, which the names of a series' files, and so their order, do not change."""
        with naming(self.source):
            return _digest(sorted(map(file_digest, self._files)))

    def tie(self) -> Tie:
        return Tie(self.source.name, self.stamp, self.size, self.sample, self.digest)

    def matches(self, tie: Tie) -> bool:
        if self.stamp == tie.stamp:
            self.sample, self.digest = tie.sample, tie.digest
        try:
            return self.size == tie.size and self.sample == tie.sample and self.digest == tie.digest
        except InputError:
            return False

    def _stamp(self) -> str:
        return stamp(*dict.fromkeys((*self.source.parts, *self._files)))


def stamp(*files: Path) -> str:
    """What the file system says of files; empty if one is missing. A copy can keep size and date, but no more."""
    try:
        return _digest(
            [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(Path.stat, files)]
        )
    except OSError:
        return ""


def read_record(path: Path) -> dict[str, Any] | None:
    """The content that `write_record` was given, or None if there is no such file. Version 1 had no checksum."""
    version = stamp(path)
    return dict(_read_record(path, version)) if version else None


def write_record(path: Path, content: Mapping[str, Any]) -> None:
    """Write JSON with a version and a checksum."""
    record = json.loads(json.dumps({"version": VERSION, **content}))
    write_json(path, {**record, "checksum": _digest(record)})


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with atomic_write(path) as temporary:
        temporary.write_text(json.dumps(content, indent=1))


@lru_cache(maxsize=2**16)
def _read_record(path: Path, version: str) -> dict[str, Any]:
    with naming(path):
        record = json.loads(path.read_bytes())
        checksum = record.pop("checksum", None)
        if checksum != _digest(record) and (checksum, record.get("version")) != (None, 1):
            raise ValueError("its checksum does not match")
        if record.pop("version") > VERSION:
            raise InputError(f"{path}: was written by a later release of monai-fss")
        return record


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
