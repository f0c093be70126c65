"""The images to annotate, which are only read, and the folder of their labels.

Beside the tags' folders it keeps `labels.json`, the labels' values and names; `.ties/`, a digest of the image that
each label was drawn on; `.info/`, what clients noted; and `.drafts/`, the page's unsaved work. `.cache/` and
`.scratch/` are safe to delete. A label belongs to the bytes of its image, so one for a file that was only saved again
must be submitted again. A label with no tie, from release 0.3 or from MONAI Label's own datastore, is tied to the image
of its name if it fits that. A tilted or unevenly spaced series has its label on an even grid with the same slices.
"""

import json
import logging
import os
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from monai_fss.digests import file_digest
from monai_fss.errors import InputError, one_line, printable
from monai_fss.io.atomic import atomic_write
from monai_fss.io.folders.sources import PathLike, Source, find_images
from monai_fss.io.formats import format_by_name, stem
from monai_fss.io.geometry import Geometry
from monai_fss.io.guards import naming
from monai_fss.io.own_folders import FINAL, LABEL_NAMES
from monai_fss.label.adoption import image_of
from monai_fss.label.outgoing import write_file
from monai_fss.label.ties import Fingerprint, Tie, read_record, stamp, write_json, write_record

logger = logging.getLogger(__name__)

REPLACED = "replaced"
UNMATCHED = "unmatched"


class NotFoundError(InputError):
    """A request names an image, a model or a strategy that the server does not have."""


def labels_folder(studies: PathLike, folder: PathLike | None = None) -> Path:
    """Where the labels of ``studies`` are kept: in ``folder``, or by default in ``<studies>/labels``."""
    if not Path(studies).is_dir():
        raise InputError(f"{studies}: is not a folder")
    if folder and Path(studies).resolve().is_relative_to(Path(folder).resolve()):
        raise InputError(f"{folder}: holds the images; name another folder for the labels")
    return Path(folder).resolve() if folder else Path(studies).resolve() / "labels"


class LabelStore:
    """Keeps each label as ``<folder>/<tag>/<image's name>.png`` or ``.nii.gz``, as MONAI Label lays them out.

    A label counts for the image that its `Tie` matches, under any name. One that is replaced or deleted moves to
    ``<folder>/replaced``.

    Args:
        studies: a folder of images, searched as ``segment`` searches it.
        folder: where labels are kept; by default ``<studies>/labels``.

    Attributes:
        unmatched: the submitted labels that no image has.
        refiles: whether `refresh` renames a label with its image, and moves one whose image is gone to
            ``<folder>/unmatched``. Only the process that has the folder's lock may.
    """

    def __init__(self, studies: PathLike, folder: PathLike | None = None) -> None:
        self.studies, self.folder = Path(studies).resolve(), labels_folder(studies, folder)
        self.sources: dict[str, Source] = {}
        self.labels: dict[str, dict[str, Path]] = {}  # by tag, then by image
        self.unmatched: list[Path] = []
        self.refiles = False
        self._stems: dict[str, str] = {}
        self._listed: list[str] | None = None
        self._fingerprints: dict[str, Fingerprint] = {}
        self._passed_over: set[str] = set()  # the stamps of labels for which no tie could be had
        self.refresh()

    @property
    def final(self) -> dict[str, Path]:
        """The submitted labels, by image."""
        return self.labels.get(FINAL, {})

    def refresh(self) -> None:
        """Notice files that others have added, changed or removed."""
        listed = _files_below(self.studies, leaving=self.folder)
        current = {name: known for name, known in self._fingerprints.items() if known.is_current()}
        if listed != self._listed or len(current) < len(self._fingerprints):  # sorting DICOM files into series is slow
            self.sources = {source.name: source for source in find_images(self.studies, [self.folder]).sources}
            uses = Counter(map(stem, self.sources))
            self._stems = {stem(name): name for name in self.sources if uses[stem(name)] == 1}
            self._fingerprints = {
                name: known for name, known in current.items() if known.source == self.sources.get(name)
            }
            self._listed, self._passed_over = listed, set()
        tags = {path.name for path in (*self.folder.glob("*/"), *self.folder.glob(f"{UNMATCHED}/*/"))}
        self.unmatched = []
        self.labels = {tag: found for tag in sorted(filter(_is_tag, tags)) if (found := self._find_labels(tag))}

    def notice_changes(self, name: str | None = None) -> None:
        """`refresh` if the image called ``name`` has changed, or by default if a labelled one is seen to have."""
        if not all(self.fingerprint(one).is_current(quickly=not name) for one in ([name] if name else self.final)):
            self.refresh()

    def name_of(self, image: str) -> str | None:
        """The name of the image called that, with or without its suffix."""
        return image if image in self.sources else self._stems.get(image)

    def fingerprint(self, name: str) -> Fingerprint:
        """Of an image, as of the last `refresh`."""
        if name not in self._fingerprints:
            self._fingerprints[name] = Fingerprint(self.sources[name])
        return self._fingerprints[name]

    def save(self, name: str, tag: str, mask: np.ndarray, geometry: Geometry, info: Mapping[str, Any]) -> None:
        """Store a (D, H, W) mask."""
        if not _is_tag(tag):
            raise InputError(f"the tag {tag!r} must be lower-case letters, digits, - and _, and no name of the store's")
        path = self.folder / tag / (name + (".nii.gz" if geometry.is_volume else ".png"))
        tie, previous = self.fingerprint(name).tie(), self.labels.get(tag, {}).get(name)
        if previous:
            self._keep_copy(previous, name, tag)
        if path != previous and path.exists():  # another image's
            if other := self._read_tie(path):
                self._set_aside(path, tag, other)
            else:
                self._keep_copy(path, name, tag)
                path.unlink()
        write_record(self._tie_path(path), asdict(tie))
        write_file(mask, geometry, path)
        self.labels.setdefault(tag, {})[name] = path
        if previous and previous != path:
            self._unlink(previous)
        write_json(self._info_path(name, tag), info)

    def remove(self, name: str, tag: str) -> None:
        """Take a label out of use."""
        self._keep_copy(self.labels[tag][name], name, tag)
        self._unlink(self.labels[tag].pop(name))
        self._info_path(name, tag).unlink(missing_ok=True)

    def replaced_path(self, name: str, digest: str, tag: str = FINAL) -> Path:
        """The folder that holds the label with this digest once it has been replaced or deleted."""
        return self.folder / REPLACED / tag / name / digest[:12]

    def versions(self, name: str) -> dict[str, Path]:
        """An image's submitted label and those that it replaced, newest first, by the start of their digests."""
        found = {file_digest(path)[:12]: path} if (path := self.final.get(name)) else {}
        earlier = (self.folder / REPLACED / FINAL / name).glob("*/[!.]*")
        for path in sorted(earlier, key=lambda path: -path.stat().st_mtime_ns):
            if (tie := self._read_tie(path)) and self.fingerprint(name).matches(tie):  # not of an earlier namesake
                found.setdefault(path.parent.name, path)
        return found

    def info(self, name: str, tag: str | None = None) -> dict[str, Any]:
        """What clients have noted about an image or, with a tag, about its label."""
        path = self._info_path(name, tag)
        return json.loads(path.read_bytes()) if path.exists() else {}

    def update_info(self, name: str, tag: str | None, info: Mapping[str, Any]) -> None:
        """Add to `info`."""
        write_json(self._info_path(name, tag), {**self.info(name, tag), **info})

    def stored_names(self) -> dict[int, str] | None:
        """The name of each mask value in the labels, if the server has run here before."""
        try:
            stored = read_record(self.folder / LABEL_NAMES)
            return None if stored is None else {int(value): name for value, name in stored["labels"].items()}
        except (ValueError, KeyError, AttributeError) as error:
            raise InputError(f"{self.folder / LABEL_NAMES}: cannot be used; delete it and give --labels") from error

    def store_names(self, names: Mapping[int, str]) -> None:
        """Record the labels' names. They may be renamed and added to, but a stored value keeps its meaning."""
        stored = self.stored_names() or {}
        value_of = {name: value for value, name in names.items()}
        changed = [value for value, name in stored.items() if value not in names or value_of.get(name, value) != value]
        if changed and (self.final or self.unmatched):
            text = ",".join(f"{value}={name}" for value, name in stored.items())
            raise InputError(f"{self.folder}: its masks use the labels {text}; keep those values in --labels")
        write_record(self.folder / LABEL_NAMES, {"labels": names})
        (self.folder / FINAL).mkdir(exist_ok=True)  # by this, `segment` knows not to take the labels for images

    def _find_labels(self, tag: str) -> dict[str, Path]:
        found: dict[str, Path] = {}
        strays: list[tuple[Path, Tie]] = []
        # MONAI Label's own datastore names a label by its image's stem; the whole name wins over that.
        for file in sorted(filter(format_by_name, _files_below(self.folder / tag)), key=len):
            path, name = self.folder / tag / file, self.name_of(stem(file))
            if not (tie := self._read_tie(path) or self._adopt(path, tag, stem(file))):
                if tag == FINAL:
                    self.unmatched.append(path)
            elif name and self.fingerprint(name).matches(tie):
                found[name] = path
                if (tie.name, tie.stamp) != (name, self.fingerprint(name).stamp):
                    self._try_to_tie(path, self.fingerprint(name).tie())
            else:
                strays.append((path, tie))
        if self.refiles:
            strays = [self._set_aside(path, tag, tie) for path, tie in strays]
        found |= self._follow_images(dict([*strays, *self._waiting(tag)]), tag, found)
        return found

    def _waiting(self, tag: str) -> Iterator[tuple[Path, Tie]]:
        for file in _files_below(self.folder / UNMATCHED / tag):
            if tie := self._read_tie(path := self.folder / UNMATCHED / tag / file):
                yield path, tie

    def _follow_images(self, strays: Mapping[Path, Tie], tag: str, taken: Mapping[str, Path]) -> dict[str, Path]:
        """Find the images of labels that are not filed under their names."""
        found, by_size = {}, defaultdict(list)
        for name in sorted(self.sources.keys() - taken.keys()) if strays else ():
            by_size[self.fingerprint(name).size].append(name)
        for path, tie in strays.items():
            names = sorted(by_size[tie.size], key=lambda name: name != tie.name)
            if name := next((name for name in names if name not in found and self.fingerprint(name).matches(tie)), ""):
                target = self.folder / tag / (name + path.name.removeprefix(stem(path.name)))
                found[name] = path
                if self.refiles and not target.exists():
                    write_json(self._info_path(name, tag), tie.info)
                    found[name] = self._move(path, target, self.fingerprint(name).tie())
            elif tag == FINAL:
                self.unmatched.append(path)
        return found

    def _adopt(self, path: Path, tag: str, name: str) -> Tie | None:
        """Tie a label that has no tie: version 1 of the store and MONAI Label's own datastore kept only names."""
        if self._tie_path(path).exists() or stamp(path) in self._passed_over:
            return None
        named = self.sources.get(self.name_of(name) or "")
        source = image_of(path, name, named, self.sources.values()) if tag == FINAL else named
        with suppress(InputError):
            if source:
                tie = self.fingerprint(source.name).tie()
                self._try_to_tie(path, tie := tie if source is named else replace(tie, name=name))
                return tie
        self._passed_over.add(stamp(path))
        return None

    def _read_tie(self, path: Path) -> Tie | None:
        try:
            record = read_record(self._tie_path(path))
            return Tie(**record) if record else None
        except InputError as error:
            if stamp(path) not in self._passed_over:
                logger.warning("%s. Delete it to tie its label to the image of the same name.", one_line(error))
            self._passed_over.add(stamp(path))
            return None

    def _try_to_tie(self, path: Path, tie: Tie) -> None:
        with suppress(InputError):  # a folder that is only read can still be exported
            write_record(self._tie_path(path), asdict(tie))

    def _set_aside(self, path: Path, tag: str, tie: Tie) -> tuple[Path, Tie]:
        tie = replace(tie, info=self.info(tie.name, tag))
        target = self.folder / UNMATCHED / tag / stamp(path)[:12] / path.relative_to(self.folder / tag)
        self._move(path, target, tie)
        self._info_path(tie.name, tag).unlink(missing_ok=True)
        logger.info("The image %s has changed or moved. Its label waits for it.", printable(tie.name))
        return target, tie

    def _move(self, path: Path, target: Path, tie: Tie) -> Path:
        """In this order, a kill at any point leaves the label with its tie."""
        write_record(self._tie_path(target), asdict(tie))
        with naming(path):
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
        self._unlink(path)
        return target

    def _unlink(self, path: Path) -> None:
        for file in (path, self._tie_path(path)):
            file.unlink(missing_ok=True)
            if UNMATCHED in file.relative_to(self.folder).parts[:2]:
                with suppress(OSError):
                    os.removedirs(file.parent)

    def _keep_copy(self, path: Path, name: str, tag: str) -> None:
        if path.exists():
            with atomic_write(kept := self.replaced_path(name, file_digest(path), tag) / path.name) as copy:
                shutil.copy2(path, copy)
            if tie := self._read_tie(path):
                self._try_to_tie(kept, tie)

    def _tie_path(self, path: Path) -> Path:
        return self.folder / ".ties" / f"{path.relative_to(self.folder)}.json"

    def _info_path(self, name: str, tag: str | None) -> Path:
        return self.folder / ".info" / (tag or ".images") / f"{name}.json"


def _is_tag(tag: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9_-]{1,64}", tag)) and tag not in (REPLACED, UNMATCHED)


def _files_below(folder: Path, leaving: Path | None = None) -> list[str]:
    """Relative POSIX names, without hidden files."""
    files = []
    for here, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and Path(here, name) != leaving]
        prefix = "".join(f"{part}/" for part in Path(here).relative_to(folder).parts)
        files += [prefix + name for name in names if not name.startswith(".")]
    return files
