"""The store behind MONAI Label's datastore interface."""

import hashlib
import os
import shutil
import tempfile
from collections import Counter
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from monailabel.interfaces.datastore import Datastore

from monai_fss.digests import file_digest
from monai_fss.errors import InputError
from monai_fss.io.dicom import header as dicom_header
from monai_fss.io.folders.sources import Source
from monai_fss.io.formats import Format, format_by_content, stem
from monai_fss.io.geometry import Geometry
from monai_fss.io.guards import naming
from monai_fss.io.images.reading import read_geometry
from monai_fss.io.masks.reading import read_mask
from monai_fss.label.export import copy_support
from monai_fss.label.grid import Grid, as_offered
from monai_fss.label.incoming import read_label
from monai_fss.label.outgoing import view_suffix, write_nrrd, write_renumbered, write_view
from monai_fss.label.page.display import upright_grid
from monai_fss.label.store import FINAL, LabelStore, NotFoundError
from monai_fss.label.ties import Tie, stamp
from monai_fss.label.uploads import add_image, file_name, opened_grid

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
        self._views: dict[Path, str] = {}  # with the stamp of what each shows
        self._opened: dict[str, Tie] = {}  # what viewers were given, and may be drawing on, by name
        self._spared: str | None = None

    def source(self, image_id: str) -> Source:
        """The image with this id, this id without its suffix, or this SeriesInstanceUID, which is what OHIF sends."""
        if name := self._name_of(image_id):
            self.store.notice_changes(name)
        else:
            self.store.refresh()
        if not (name := self._name_of(image_id) or self._otherwise_named(image_id)):
            raise NotFoundError(f"There is no image {image_id!r}")
        return self.store.sources[name]

    def grid(self, image_id: str, geometry: Geometry) -> Grid:
        """The voxels in which the viewer that asks by this id sees the image."""
        return opened_grid(self.store, image_id, self.source(image_id).name, geometry) or Grid.of_view(geometry)

    def key(self, name: str) -> str:
        """Tells an image from one that has replaced it, and from its copy in a folder with other labels."""
        return hashlib.sha256(os.fsencode(f"{self.store.folder}{self.store.fingerprint(name).digest}")).hexdigest()[:32]

    def checked_name(self, image_id: str, key: object) -> str:
        """The name of an image, if it still has the `key` that it had when a client opened it."""
        if self.key(name := self.source(image_id).name) != key:
            raise InputError(f"{image_id!r} was replaced by another image after it was opened: open it again")
        return name

    def spare_copy(self, image_id: str) -> None:
        """Write no copy for the `get_image_info` that follows a next sample: a large image's takes seconds."""
        self._spared = image_id

    def write_version(self, name: str, id: str, grid: Grid, path: Path) -> None:
        """Write one of the store's `versions` as a NRRD of the labels' places."""
        if not (label := self.store.versions(name).get(id)):
            raise NotFoundError(f"{name!r} has no label {id!r}")
        is_ours = stem(label.name) == PurePosixPath(name).name  # as the store names them
        mask = read_mask(label, as_offered(grid.geometry)) if is_ours else None
        if mask is None or not np.isin(mask, [0, *self._labels]).all():
            mask = read_label(label, Grid.of_view(grid.geometry), self._labels, {})
        places = np.zeros(max(self._labels) + 1, np.uint8)
        places[list(self._labels)] = range(1, len(self._labels) + 1)
        write_nrrd(grid.voxels(places[mask]), grid, path, compress=True)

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
        self.store.notice_changes()
        tags = Counter({tag: len(labels) for tag, labels in self.store.labels.items()})
        return {"total": len(self.store.sources), "completed": tags[FINAL], "label_tags": dict(+tags)}

    def json(self) -> dict[str, Any]:
        self.store.refresh()
        objects: dict[str, Any] = {}
        for name, source in self.store.sources.items():
            info = {**self.store.info(name), "name": _view_name(source)}
            objects[name] = {"image": {"ext": view_suffix(source), "info": info}, "labels": {}}
        for tag, labels in self.store.labels.items():
            for name, path in labels.items():
                info = {**self.store.info(name, tag), "name": path.name}
                objects[name]["labels"][tag] = {"ext": path.name.removeprefix(stem(path.name)), "info": info}
        return {"name": self._name, "description": self._description, "objects": objects}

    def datalist(self) -> list[dict[str, Any]]:
        self.store.refresh()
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
        image, view = self.store.fingerprint(source.name), self._scratch / _view_name(source)
        if self._views.pop(view, None) != image.stamp:
            write_view(source, view)
        self._views[view], self._opened[source.name] = image.stamp, image.tie()
        if len(self._views) > KEPT_VIEWS:
            del self._views[oldest := next(iter(self._views))]
            oldest.unlink()
        return str(view)

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        spared, self._spared = self._spared, None
        if image_id == spared:
            return self.store.info(image_id)
        source, view = self.source(image_id), Path(self.get_image_uri(image_id))
        facts = {"name": view.name, "path": str(view), "checksum": f"SHA256:{file_digest(view)}"}
        return {**self.store.info(source.name), **facts, **_uids(source.files[0])}

    def update_image_info(self, image_id: str, info: dict[str, Any]) -> None:
        if not isinstance(info.get("strategy", {}), dict):  # MONAI Label adds to it at each next sample
            raise InputError("The note strategy must be an object")
        self.store.update_info(self.source(image_id).name, None, info)

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        return add_image(self.store, image_id, Path(image_filename))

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
        name = self._labelled(label_id, label_tag)  # first, since it may refresh the labels
        path = self.store.labels[label_tag][name]
        if label_tag == FINAL or not path.name.endswith(".nii.gz"):
            return str(path)
        # Slicer takes a saved proposal's 1, 2, ... for the names that were saved with it.
        params = self.store.info(name, label_tag).get("params")
        named = params.get("label_names") if isinstance(params, dict) else None
        saved = {value: named.get(text) for value, text in self._labels.items()} if isinstance(named, dict) else {}
        places = {value: place for value, place in saved.items() if isinstance(place, int) and 0 < place < 256}
        if all(value == place for value, place in places.items()):
            return str(path)
        return str(write_renumbered(path, places, self._scratch / "proposal" / path.name))

    def get_label_info(self, label_id: str, label_tag: str) -> dict[str, Any]:
        name = self._labelled(label_id, label_tag)
        return {**self.store.info(name, label_tag), "name": self.store.labels[label_tag][name].name}

    def update_label_info(self, label_id: str, label_tag: str, info: dict[str, Any]) -> None:
        self.store.update_info(self._labelled(label_id, label_tag), label_tag, info)

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        source = self.source(image_id)
        opened, label_info = self._opened.get(source.name), dict(label_info)
        if key := label_info.pop("image_key", None):
            self.checked_name(image_id, key)
        elif label_tag == FINAL and opened and not self.store.fingerprint(source.name).matches(opened):
            raise InputError(f"{image_id!r} was replaced by another image after it was opened: open it again")
        geometry = read_geometry(source)
        grid = upright_grid(geometry) if label_info.pop("upright", None) else self.grid(image_id, geometry)
        mask = read_label(Path(label_filename), grid, self._labels, label_info)
        self.store.save(source.name, label_tag, mask, geometry, label_info)
        if label_tag == FINAL:
            self._opened.pop(source.name, None)
        return source.name

    def remove_label(self, label_id: str, label_tag: str) -> None:
        self.store.remove(self._labelled(label_id, label_tag), label_tag)

    def get_dataset_archive(self, limit_cases: int | None) -> str:
        """Zip the labelled images as a support folder."""
        self.store.refresh()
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

    def _name_of(self, image_id: str) -> str | None:
        return self.store.name_of(image_id) or self.store.name_of(file_name(image_id))

    def _otherwise_named(self, image_id: str) -> str | None:
        """By the name that it had when it was opened, the name of its download, or its series."""
        sources = self.store.sources
        if opened := self._opened.get(image_id):
            names = [name for name in sources if self.store.fingerprint(name).matches(opened)]
        elif image_id.replace(".", "").isdecimal():
            names = [name for name in sources if _uids(sources[name].files[0]).get("SeriesInstanceUID") == image_id]
            if len(names) > 1:
                raise InputError(f"The series {image_id} holds {len(names)} images: ask by id, such as {names[0]!r}")
        else:
            names = [name for name in sources if _view_name(sources[name]) == image_id]
        return names[0] if names else None


def _view_name(source: Source) -> str:
    """Slicer caches downloads by name, and stacks numbered pictures that lie side by side."""
    key = hashlib.sha256(os.fsencode(source.name + stamp(source.files[0]))).hexdigest()[:12]
    return f"{file_name(stem(PurePosixPath(source.name).name))}-{key}{view_suffix(source)}"


def _uids(file: Path) -> dict[str, str]:
    """What OHIF needs to open a DICOM image. The patient's name and ID stay in the file."""
    return _read_uids(file, stamp(file))


@lru_cache(maxsize=2**16)
def _read_uids(file: Path, version: str) -> dict[str, str]:
    keywords = ["StudyInstanceUID", "SeriesInstanceUID", "Modality"]
    try:
        with naming(file):
            if format_by_content(file) is not Format.DICOM:
                return {}
            header = dicom_header.read_header(file, keywords)
            return {keyword: dicom_header.text(header, keyword) for keyword in keywords}
    except InputError:
        return {}
