"""The record of which files in an output folder this product wrote, so that it replaces no others."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

from filelock import FileLock, Timeout

from monai_fss.data.atomic import atomic_write
from monai_fss.errors import InputError

LEDGER_FOLDER = ".monai-fss"
VERSION = 1


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def make_writable(folder: Path) -> None:
    """Make a folder if need be, and raise ``InputError`` before any work is done if it takes no files."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"{folder}: cannot write the output there ({error.strerror})") from error


class Ledger:
    """Writes files under ``output`` whole or not at all, and remembers the digest of each.

    Each file has a small record of its own in ``output/.monai-fss``, so threads and processes need no lock to write
    different files. Names are POSIX paths relative to ``output``.

    Args:
        output: the folder, which is made if need be.
        overwrite: also replace files that this product did not write, or that were changed since.
    """

    def __init__(self, output: str | Path, overwrite: bool = False) -> None:
        self.output = Path(output)
        self.overwrite = overwrite
        self._records = self.output / LEDGER_FOLDER / "records"
        self._staging = self.output / LEDGER_FOLDER / "staging"
        for folder in (self.output, self._records, self._staging):
            make_writable(folder)

    def notes(self, name: str) -> dict[str, Any] | None:
        """Return the notes that a file was written with, or None if it has no record."""
        return self._record(name).get("notes")

    def all_notes(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the name and notes of every recorded file."""
        for path in self._records.glob("*.json"):
            if record := _read_record(path):
                yield record["name"], record["notes"]

    def is_intact(self, name: str) -> bool:
        """Say whether a file exists and is as this product wrote it."""
        path = self.output / name
        return path.is_file() and file_digest(path) == self._record(name).get("digest")

    def check(self, *names: str) -> None:
        """Raise ``InputError`` if writing one of these files would destroy someone's work."""
        for name in names:
            if not self.overwrite and (self.output / name).exists() and not self.is_intact(name):
                cause = "was changed after monai-fss wrote it" if self._record(name) else "was not written by monai-fss"
                raise InputError(f"{self.output / name} {cause}: move it away, or replace it with --overwrite")

    def discard(self, name: str) -> None:
        """Delete a file, but only if it is intact."""
        if self.is_intact(name):
            (self.output / name).unlink()
            self._record_path(name).unlink()

    @contextmanager
    def write(self, name: str, notes: Mapping[str, Any] | None = None) -> Iterator[Path]:
        """Yield a path to write to, then record that file with ``notes`` and move it into place."""
        path = self.output / name
        with TemporaryDirectory(dir=self._staging) as folder:
            staged = Path(folder, path.name)
            try:
                yield staged
            except InputError as error:
                raise InputError(str(error).replace(str(staged), str(path))) from error
            digest = file_digest(staged)
            if not (path.is_file() and file_digest(path) == digest):
                self.check(name)
                # In this order, a kill at any point leaves no file that disagrees with its record.
                path.unlink(missing_ok=True)
            record = {"version": VERSION, "name": name, "digest": digest, "notes": notes or {}}
            staged_record = Path(folder, f".{digest}")
            staged_record.write_text(json.dumps(record))
            staged_record.replace(self._record_path(name))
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

    def _record(self, name: str) -> dict[str, Any]:
        return _read_record(self._record_path(name))

    def _record_path(self, name: str) -> Path:
        return self._records / f"{hashlib.sha256(os.fsencode(name)).hexdigest()[:32]}.json"


def _read_record(path: Path) -> dict[str, Any]:
    """A lost or damaged record claims nothing, which leaves its file protected."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
