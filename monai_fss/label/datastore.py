"""The store behind MONAI Label's datastore interface."""

import hashlib
import shutil
import tempfile
from collections import Counter
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from monailabel.interfaces.datastore import Datastore

from monai_fss.data import dicom_header
from monai_fss.data.atomic import atomic_write
from monai_fss.data.formats import Format, format_by_content, format_by_name, stem
from monai_fss.data.guards import naming
from monai_fss.data.ledger import file_digest
from monai_fss.data.reading import read_geometry, read_image
from monai_fss.data.sources import Source
from monai_fss.errors import InputError
from monai_fss.label.export import copy_support
from monai_fss.label.incoming import read_label
from monai_fss.label.outgoing import write_view
from monai_fss.label.store import FINAL, LabelStore, NotFoundError

KEPT_VIEWS = 8


class StudiesDatastore(Datastore):
    """Lists every image that ``segment`` reads, by its path from the studies folder. A label's id is its image's.

    Args:
        store: the images and their labels.
        labels: the name of each value that a label may hold.
        scratch: a private folder for the copies that viewers open.
    """

    def __init__(self, store: LabelStore, labels: dict[int, str], scratch: Path) -> None:
        self.store = store
        self._labels = labels
        self._scratch = scratch
        self._name, self._description = store.studies.name, ""
        self._views: dict[str, Path] = {}

    def source(self, image_id: str) -> Source:
        """The image with this id, this id without its suffix, or this SeriesInstanceUID, which is what OHIF sends."""
        name = self.store.name_of(image_id)
        if name is None:
            self.store.refresh()
            name = self.store.name_of(image_id) or self._series_named(image_id)
        if name is None:
            raise NotFoundError(f"There is no image {image_id!r}")
        return self.store.sources[name]

    def name(self) -> str:
        return self._name

    def set_name(self, name: str) -> None:
        self._name = name

    def description(self) -> str:
        return self._description

    def set_description(self, description: str) -> None:
        self._description = description

    def refresh(self) -> None:
        self.store.refresh()

    def status(self) -> dict[str, Any]:
        tags = Counter({tag: len(labels) for tag, labels in self.store.labels.items()})
        return {"total": len(self.store.sources), "completed": tags[FINAL], "label_tags": dict(+tags)}

    def json(self) -> dict[str, Any]:
        self.store.refresh()
        objects: dict[str, Any] = {
            name: {"image": {"ext": _suffix(name), "info": {"name": name, **self.store.info(name)}}, "labels": {}}
            for name in self.store.sources
        }
        for tag, labels in self.store.labels.items():
            for name, path in labels.items():
                objects[name]["labels"][tag] = {"ext": _suffix(path.name), "info": self.get_label_info(name, tag)}
        return {"name": self._name, "description": self._description, "objects": objects}

    def datalist(self) -> list[dict[str, Any]]:
        pairs = ((self.store.sources[name].files, label) for name, label in self.store.final.items())
        return [
            {"image": str(files[0] if len(files) == 1 else files[0].parent), "label": str(to)} for files, to in pairs
        ]

    def list_images(self) -> list[str]:
        return list(self.store.sources)

    def get_labeled_images(self, label_tag: str | None = None, labels: list[str] | None = None) -> list[str]:
        return list(self.store.labels.get(label_tag or FINAL, {}))

    def get_unlabeled_images(self, label_tag: str | None = None, labels: list[str] | None = None) -> list[str]:
        labelled = self.store.labels.get(label_tag or FINAL, {})
        return [name for name in self.store.sources if name not in labelled]

    def get_image(self, image_id: str, params: Any = None) -> bytes:
        return Path(self.get_image_uri(image_id)).read_bytes()

    def get_image_uri(self, image_id: str) -> str:
        source = self.source(image_id)
        with naming(source):
            versions = [(str(file), file.stat().st_mtime_ns) for file in source.files]
        # Slicer caches downloads by name, and stacks numbered pictures that lie side by side.
        key = hashlib.sha256(repr(versions).encode()).hexdigest()[:12]
        view = self._views.pop(key, None)
        self._views[key] = view or write_view(source, self._scratch / f"{PurePosixPath(source.name).stem[:99]}-{key}")
        if len(self._views) > KEPT_VIEWS:
            self._views.pop(next(iter(self._views))).unlink()
        return str(self._views[key])

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        source, view = self.source(image_id), Path(self.get_image_uri(image_id))
        facts = {"name": view.name, "path": str(view), "checksum": f"SHA256:{file_digest(view)}"}
        return {**self.store.info(source.name), **facts, **_uids(source)}

    def update_image_info(self, image_id: str, info: dict[str, Any]) -> None:
        self.store.update_info(self.source(image_id).name, None, info)

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        """Copy an upload into the studies folder. Slicer uploads whatever was opened by hand before it submits."""
        pixels = read_image(image_filename).pixels
        self.store.refresh()
        if known := self.store.name_of(image_id):
            if np.array_equal(read_image(self.store.sources[known]).pixels, pixels):
                return known
            raise InputError(f"There is already another image called {image_id!r}: rename this one")
        name = stem(image_id) + _suffix(image_filename)
        path = self.store.studies / name
        if path.name != name or name.startswith(".") or not format_by_name(name) or path.exists():
            raise InputError(f"{name!r} must be a new file name with an image's suffix, and no folder")
        with atomic_write(path) as temporary:
            shutil.copyfile(image_filename, temporary)
        return self.source(name).name

    def remove_image(self, image_id: str) -> None:
        raise InputError("This server never deletes an image: move the file out of the studies folder")

    def get_labels_by_image_id(self, image_id: str) -> dict[str, str]:
        name = self.source(image_id).name
        return {tag: name for tag, labels in self.store.labels.items() if name in labels}

    def get_label_by_image_id(self, image_id: str, tag: str) -> str:
        return self.get_labels_by_image_id(image_id).get(tag, "")

    def get_label(self, label_id: str, label_tag: str, params: Any = None) -> bytes:
        return Path(self.get_label_uri(label_id, label_tag)).read_bytes()

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        return str(self.store.labels[label_tag][self._labelled(label_id, label_tag)])

    def get_label_info(self, label_id: str, label_tag: str) -> dict[str, Any]:
        name = self._labelled(label_id, label_tag)
        return {"name": self.store.labels[label_tag][name].name, **self.store.info(name, label_tag)}

    def update_label_info(self, label_id: str, label_tag: str, info: dict[str, Any]) -> None:
        self.store.update_info(self._labelled(label_id, label_tag), label_tag, info)

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        if not isinstance(label_info, dict):
            raise InputError("params must be a JSON object")
        source = self.source(image_id)
        geometry = read_geometry(source)
        mask = read_label(Path(label_filename), geometry, self._labels, label_info)
        self.store.save(source.name, label_tag, mask, geometry, label_info)
        return source.name

    def remove_label(self, label_id: str, label_tag: str) -> None:
        self.store.remove(self._labelled(label_id, label_tag), label_tag)

    def get_dataset_archive(self, limit_cases: int | None) -> str:
        """Zip the labelled images as a support folder."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            copy_support(self.store, Path(folder), limit_cases)
            archive = shutil.make_archive(folder, "zip", folder)
        return str(Path(archive).replace(self._scratch / "dataset.zip"))

    def _labelled(self, label_id: str, tag: str) -> str:
        name = self.source(label_id).name
        if name not in self.store.labels.get(tag, {}):
            self.store.refresh()  # batch inference saves from a process of its own
        if name not in self.store.labels.get(tag, {}):
            raise NotFoundError(f"{name!r} has no label tagged {tag!r}")
        return name

    def _series_named(self, uid: str) -> str | None:
        if not uid.replace(".", "").isdecimal():
            return None
        names = [name for name, source in self.store.sources.items() if _uids(source).get("SeriesInstanceUID") == uid]
        if len(names) > 1:
            raise InputError(f"The series {uid} holds {len(names)} images: ask for one by its id, such as {names[0]!r}")
        return names[0] if names else None


def _suffix(name: str) -> str:
    return name.removeprefix(stem(name))


@lru_cache(maxsize=2**16)
def _uids(source: Source) -> dict[str, str]:
    """What OHIF needs to open a DICOM image. The patient's name and ID stay in the file."""
    keywords = ["StudyInstanceUID", "SeriesInstanceUID", "Modality"]
    try:
        with naming(source):
            if format_by_content(source.files[0]) is not Format.DICOM:
                return {}
            header = dicom_header.read_header(source.files[0], keywords)
            return {keyword: dicom_header.text(header, keyword) for keyword in keywords}
    except InputError:
        return {}
