"""The images to annotate, which are only read, and the folder of their labels."""

import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from monai_fss.data.atomic import atomic_write
from monai_fss.data.formats import format_by_name, stem
from monai_fss.data.geometry import Geometry
from monai_fss.data.ledger import file_digest
from monai_fss.data.sources import PathLike, Source, find_images
from monai_fss.errors import InputError
from monai_fss.label.outgoing import write_file

FINAL = "final"
REPLACED = "replaced"
VERSION = 1


class NotFoundError(InputError):
    """A request names an image, a model or a strategy that the server does not have."""


class LabelStore:
    """Keeps each label as ``<folder>/<tag>/<image's name>.png`` or ``.nii.gz``, as MONAI Label lays them out.

    The files are the only record. One that is replaced or deleted moves to ``<folder>/replaced``.

    Args:
        studies: a folder of images, searched as ``segment`` searches it.
        folder: where labels are kept; by default ``<studies>/labels``.
    """

    def __init__(self, studies: PathLike, folder: PathLike | None = None) -> None:
        self.studies = Path(studies).resolve()
        if not self.studies.is_dir():
            raise InputError(f"{studies}: is not a folder")
        self.folder = Path(folder).resolve() if folder else self.studies / "labels"
        if self.studies.is_relative_to(self.folder):
            raise InputError(f"{folder}: holds the images; name another folder for the labels")
        self.sources: dict[str, Source] = {}
        self.labels: dict[str, dict[str, Path]] = {}  # by tag, then by image
        self._stems: dict[str, str] = {}
        self._listed: list[str] | None = None
        self.refresh()

    @property
    def final(self) -> dict[str, Path]:
        """The submitted labels, by image."""
        return self.labels.get(FINAL, {})

    def refresh(self) -> None:
        """Notice files that others have added or removed."""
        listed = _files_below(self.studies, leaving=self.folder)
        if listed != self._listed:  # sorting DICOM files into series is slow
            self.sources = {source.name: source for source in find_images(self.studies, [self.folder]).sources}
            uses = Counter(map(stem, self.sources))
            self._stems = {stem(name): name for name in self.sources if uses[stem(name)] == 1}
            self._listed = listed
        tags = (path.name for path in self.folder.glob("*/") if _is_tag(path.name))
        self.labels = {tag: found for tag in tags if (found := self._find_labels(tag))}

    def name_of(self, image: str) -> str | None:
        """The name of the image called that, with or without its suffix."""
        return image if image in self.sources else self._stems.get(image)

    def save(self, name: str, tag: str, mask: np.ndarray, geometry: Geometry, info: Mapping[str, Any]) -> None:
        """Store a (D, H, W) mask."""
        if not _is_tag(tag):
            raise InputError(f"the tag {tag!r} must be lower-case letters, digits, - and _, and not {REPLACED!r}")
        path = self.folder / tag / (name + (".nii.gz" if geometry.is_volume else ".png"))
        previous = self._keep_copy(name, tag)
        write_file(mask, geometry, path)
        self.labels.setdefault(tag, {})[name] = path
        if previous not in (None, path):
            previous.unlink()
        _write_json(self._info_path(name, tag), info)

    def remove(self, name: str, tag: str) -> None:
        """Take a label out of use."""
        if previous := self._keep_copy(name, tag):
            previous.unlink()
            del self.labels[tag][name]
            self._info_path(name, tag).unlink(missing_ok=True)

    def replaced_path(self, name: str, digest: str, tag: str = FINAL) -> Path:
        """The folder that holds the label with this digest once it has been replaced or deleted."""
        return self.folder / REPLACED / tag / name / digest[:12]

    def info(self, name: str, tag: str | None = None) -> dict[str, Any]:
        """What clients have noted about an image or, with a tag, about its label."""
        path = self._info_path(name, tag)
        return json.loads(path.read_bytes()) if path.exists() else {}

    def update_info(self, name: str, tag: str | None, info: Mapping[str, Any]) -> None:
        """Add to `info`."""
        _write_json(self._info_path(name, tag), {**self.info(name, tag), **info})

    def stored_names(self) -> dict[int, str] | None:
        """The name of each mask value in the labels, if the server has run here before."""
        path = self.folder / "labels.json"
        if not path.exists():
            return None
        try:
            stored = json.loads(path.read_bytes())
            return {int(value): name for value, name in stored["labels"].items()}
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path}: is damaged; delete it and give --labels") from error

    def store_names(self, names: Mapping[int, str]) -> None:
        """Record the labels' names. They may be renamed and added to, but a stored value keeps its meaning."""
        stored = self.stored_names() or {}
        value_of = {name: value for value, name in names.items()}
        changed = [value for value, name in stored.items() if value not in names or value_of.get(name, value) != value]
        if changed and self.final:
            text = ",".join(f"{value}={name}" for value, name in stored.items())
            raise InputError(f"{self.folder}: its masks use the labels {text}; keep those values in --labels")
        _write_json(self.folder / "labels.json", {"version": VERSION, "labels": names})
        (self.folder / FINAL).mkdir(exist_ok=True)  # by this, `segment` knows not to take the labels for images

    def _find_labels(self, tag: str) -> dict[str, Path]:
        """MONAI Label's own datastore names a label by its image's stem; the whole name wins over that."""
        found: dict[str, Path] = {}
        for file in sorted(filter(format_by_name, _files_below(self.folder / tag)), key=len):
            if name := self.name_of(stem(file)):
                found[name] = self.folder / tag / file
        return found

    def _keep_copy(self, name: str, tag: str) -> Path | None:
        path = self.labels.get(tag, {}).get(name)
        if path is None or not path.exists():
            return None
        with atomic_write(self.replaced_path(name, file_digest(path), tag) / path.name) as copy:
            shutil.copy2(path, copy)
        return path

    def _info_path(self, name: str, tag: str | None) -> Path:
        return self.folder / ".info" / (tag or ".images") / f"{name}.json"


def _is_tag(tag: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9_-]{1,64}", tag)) and tag != REPLACED


def _files_below(folder: Path, leaving: Path | None = None) -> list[str]:
    """Relative POSIX names, without hidden files."""
    files = []
    for here, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and Path(here, name) != leaving]
        prefix = "".join(f"{part}/" for part in Path(here).relative_to(folder).parts)
        files += [prefix + name for name in names if not name.startswith(".")]
    return files


def _write_json(path: Path, content: Mapping[Any, Any]) -> None:
    with atomic_write(path) as temporary:
        temporary.write_text(json.dumps(content, indent=1))
