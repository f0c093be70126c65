"""The record of which files in an output folder this product wrote, so that it destroys no others."""

import hashlib
import json
import os
import shutil
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

from filelock import FileLock, Timeout

from monai_fss.digests import file_digest
from monai_fss.errors import InputError, some_of
from monai_fss.io.atomic import atomic_write
from monai_fss.io.own_folders import BACKUPS, LEDGER_FOLDER

VERSION = 2
_RECORDS = Path(LEDGER_FOLDER, "records")
_STAMP = "%Y-%m-%d_%H%M%S"


def record_path(output: Path, name: str) -> Path:
    """Where the record of a file in an output folder lies, if it has one."""
    return output / _RECORDS / f"{hashlib.sha256(os.fsencode(name)).hexdigest()[:32]}.json"


def all_notes(output: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and notes of every recorded file in an output folder."""
    for path in (output / _RECORDS).glob("*.json"):
        if record := _read_record(path):
            yield record["name"], record["notes"]


def is_intact(output: Path, name: str) -> bool:
    """Say whether a file in an output folder exists and is as this product wrote it."""
    path = output / name
    return path.is_file() and file_digest(path) == _read_record(record_path(output, name)).get("digest")


def make_writable(folder: Path) -> None:
    """Make a folder if need be, and raise ``InputError`` before any work is done if it takes no files."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"{folder}: cannot write the output there ({error.strerror})") from error


def unused_path(pattern: Callable[[str], Path], stamp: str | None = None) -> Path:
    """Return ``pattern`` of the date and time, numbered if need be, so that a backup never replaces another."""
    stamp = stamp or time.strftime(_STAMP)
    paths = (pattern(f"{stamp}_{number}" if number > 1 else stamp) for number in count(1))
    return next(path for path in paths if not os.path.lexists(path))


def backup_notes(backups: Sequence[tuple[Path, str]]) -> list[str]:
    """Say where `Ledger.backups` are, in a line for each folder."""
    lines = []
    for folder in sorted({folder for folder, _ in backups}):
        names = sorted(name for each, name in backups if each == folder)
        lines.append(f"Your own {some_of(names, 3)}: moved to {folder}")
    return lines


class Ledger:
    """Writes files under ``output`` whole or not at all, and remembers the digest of each.

    Each file has a small record of its own in ``output/.monai-fss``, so threads and processes need no lock to write
    different files. Names are POSIX paths relative to ``output``.

    A file that is not as this product wrote it is a person's work, and is never deleted: it moves to ``backups/``.

    Args:
        output: the folder, which is made if need be.
        overwrite: also take the place of files that this product never wrote.

    Attributes:
        backups: the folder and the name of each file that was moved so.
    """

    def __init__(self, output: str | Path, overwrite: bool = False) -> None:
        self.output = Path(output)
        self.overwrite = overwrite
        self.backups: list[tuple[Path, str]] = []
        self._stamp = time.strftime(_STAMP)
        self._staging = self.output / LEDGER_FOLDER / "staging"
        for folder in (self.output, self.output / _RECORDS, self._staging):
            make_writable(folder)

    def notes(self, name: str) -> dict[str, Any] | None:
        """Return the notes that a file was written with, or None if it has no record."""
        return self._record(name).get("notes")

    def is_intact(self, name: str) -> bool:
        """Say whether a file exists and is as this product wrote it."""
        return is_intact(self.output, name)

    def check(self, *names: str) -> None:
        """Raise ``InputError`` if one of these is another program's file, which is not to be moved unasked."""
        for name in names:
            if not self.overwrite and (self.output / name).exists() and not self._record(name):
                raise InputError(
                    f"{self.output / name} was not written by monai-fss: "
                    f"move it away, or let --overwrite move it to {BACKUPS}/"
                )

    def clear(self, name: str) -> None:
        """Delete a file if it is intact, and else move it to the backups. Its record stays."""
        path = self.output / name
        if path.exists() and not self.is_intact(name):
            backup = unused_path(lambda stamp: self.output / BACKUPS / stamp / name, self._stamp)
            folder = backup.parents[name.count("/")]
            # As an output folder of its own, it keeps its labels' names, and no search takes its masks for images.
            (folder / _RECORDS).mkdir(parents=True, exist_ok=True)
            if self._record(name):
                shutil.copyfile(record_path(self.output, name), record_path(folder, name))
            with atomic_write(backup) as temporary:
                shutil.copyfile(path, temporary)  # not a rename, which would break a relative link
            self.backups.append((folder, name))
        path.unlink(missing_ok=True)

    def remove(self, name: str) -> None:
        """`clear` a file, and drop its record."""
        self.clear(name)
        record_path(self.output, name).unlink(missing_ok=True)

    def annotate(self, name: str, notes: Mapping[str, Any]) -> None:
        """Replace the notes of a recorded file."""
        self._store(name, self._record(name).get("digest"), notes)

    def protect(self, name: str) -> None:
        """Treat a recorded file as a person's work from now on, so that `clear` keeps a backup of it."""
        self._store(name, None, self.notes(name) or {})

    @contextmanager
    def write(self, name: str, notes: Mapping[str, Any] | None = None, by_hand: bool = False) -> Iterator[Path]:
        """Yield a path to write to, then record that file with ``notes`` and move it into place.

        With ``by_hand`` it holds a person's work, and so never counts as intact.
        """
        path = self.output / name
        with TemporaryDirectory(dir=self._staging) as folder:
            staged = Path(folder, path.name)
            try:
                yield staged
            except InputError as error:
                raise InputError(str(error).replace(str(staged), str(path))) from error
            digest = file_digest(staged)
            if path.exists() and not (path.is_file() and file_digest(path) == digest):
                self.check(name)
                self.clear(name)  # In this order, a kill at any point leaves no file that disagrees with its record.
            self._store(name, None if by_hand else digest, notes or {})
            with atomic_write(path) as beside:  # the folder may be a link to another disk
                shutil.move(staged, beside)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep other runs out of the folder, and clear what a killed one left half written."""
        try:
            lock = FileLock(self.output / LEDGER_FOLDER / "lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"{self.output}: another run is writing to this folder") from None
        with lock:
            for leftover in self._staging.iterdir():
                shutil.rmtree(leftover)
            yield

    def _store(self, name: str, digest: str | None, notes: Mapping[str, Any]) -> None:
        record = {"version": VERSION, "name": name, "digest": digest, "notes": notes}
        with atomic_write(record_path(self.output, name)) as temporary:
            temporary.write_text(json.dumps({**record, "checksum": _checksum(record)}))

    def _record(self, name: str) -> dict[str, Any]:
        return _read_record(record_path(self.output, name))


def _read_record(path: Path) -> dict[str, Any]:
    """A lost or damaged record claims nothing, which leaves its file protected."""
    try:
        record = json.loads(path.read_bytes())
        checksum = record.pop("checksum", None)
        is_first_version = checksum is None and record["version"] == 1
        is_whole = record.keys() == {"version", "name", "digest", "notes"}
        return record if is_whole and (is_first_version or checksum == _checksum(record)) else {}
    except FileNotFoundError, ValueError, AttributeError, KeyError, TypeError:
        return {}


def _checksum(record: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(record).encode())
