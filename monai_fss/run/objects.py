"""``objects.csv``. Each image's rows are a file of their own, so a run holds none in memory and can be resumed.

An object is a connected component of one label, joined by sides or corners, across slices too. Objects are numbered
from 1 for each image and label. ``centre_x``, ``centre_y`` and ``centre_z`` are the mean column, row and slice of the
mask's file, from 0. The centre in millimetres is in RAS space: negate the first two for the LPS of DICOM and ITK.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from monai_fss.digests import file_digest
from monai_fss.io.geometry import Geometry
from monai_fss.io.ledger import Ledger
from monai_fss.io.own_folders import LEDGER_FOLDER, OBJECTS
from monai_fss.io.tables import join_tables, write_table
from monai_fss.metrics.size import SIZES, count_columns, measure_labels_and_objects

_INDICES, _IN_PATIENT = ("centre_x", "centre_y", "centre_z"), ("centre_r_mm", "centre_a_mm", "centre_s_mm")
COLUMNS = ("image", "label", "object", *SIZES, "voxels", *_INDICES, *_IN_PATIENT)


class ObjectTable:
    """Keeps the objects of each image in an output folder, and joins those of one run."""

    def __init__(self, ledger: Ledger, labels: Mapping[int, str]) -> None:
        self._ledger, self._labels = ledger, labels

    def save(self, image: str, slices: np.ndarray, geometry: Geometry) -> dict[str, float | None]:
        """Keep the rows of an image's (D, H, W) mask, and return its sizes and counts for ``results.csv``."""
        spacing = geometry.spacing or geometry.plane_spacing
        sizes, measured = measure_labels_and_objects(slices, spacing, self._labels, geometry.voxel_volumes)
        rows = (
            {"image": image, "label": label, **row}
            for label, objects in zip(self._labels.values(), measured, strict=True)
            for row in _rows(objects, geometry)
        )
        write_table(self._path(image), COLUMNS, rows)
        counts = (len(objects["voxels"]) for objects in measured)
        return sizes | dict(zip(count_columns(self._labels), counts, strict=True))

    def digest(self, image: str) -> str | None:
        """Return the digest of the rows that are kept for an image, if any are."""
        return file_digest(path) if (path := self._path(image)).is_file() else None

    def join(self, images: Iterable[str]) -> None:
        """Write ``objects.csv`` for these images, whichever run or process kept their rows."""
        with self._ledger.write(OBJECTS) as path:
            join_tables(path, COLUMNS, map(self._path, images))

    def _path(self, image: str) -> Path:
        name = hashlib.sha256(os.fsencode(image)).hexdigest()[:24]
        return self._ledger.output / LEDGER_FOLDER / "objects" / f"{name}.csv"


def _rows(objects: Mapping[str, np.ndarray], geometry: Geometry) -> Iterator[dict[str, float]]:
    indices = apply_affine(geometry.upright_to_source, objects["centre"])
    columns = {name: objects[name] for name in COLUMNS if name in objects}
    columns |= {"object": np.arange(len(indices)) + 1}
    columns.update(zip(_INDICES[: 3 if geometry.is_volume else 2], indices.T, strict=False))
    if (places := geometry.in_patient(indices)) is not None:
        columns.update(zip(_IN_PATIENT, places.T, strict=True))
    for cells in zip(*(column.tolist() for column in columns.values()), strict=True):
        yield dict(zip(columns, cells, strict=True))
