"""3D Slicer's ``.seg.nrrd``, which may be cropped to what is drawn, and have layers of segments that overlap."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from monai_fss.io.annotations.annotation import Annotation, Drawn, Renumbering, paint
from monai_fss.io.geometry import Geometry
from monai_fss.io.guards import check_size
from monai_fss.io.images.volumes import nrrd_to_ras, read_nrrd_header, read_nrrd_voxels

# MONAI Label's extension adds these segments, which are no part of a label.
_HELPERS = ("background", "foreground_scribbles", "background_scribbles")


def open_segmentation(path: Path) -> Annotation | None:
    """The segments of an NRRD file, or None if it is a plain volume."""
    with path.open("rb") as file:
        header = read_nrrd_header(file, may_detach=True)
    numbers = sorted({int(match[1]) for key in header if (match := re.match(r"Segment(\d+)_", key))})
    if not numbers:
        return None
    places = {number: _place(header, number) for number in numbers if _name(header, number).lower() not in _HELPERS}
    values = [value or 0 for _, value in places.values()]
    if not all(values) or len(set(values)) < len(values):  # Each layer counts from 1.
        values = list(range(1, len(places) + 1))
    names = {value: _name(header, number) for value, number in zip(values, places, strict=True)}
    draw = partial(_draw, path, dict(zip(values, places.values(), strict=True)))
    return Annotation(names, draw, is_numbered=True, needs_grid=True)


def _name(header: Mapping[str, Any], number: int) -> str:
    return header.get(f"Segment{number}_Name", f"Segment_{number + 1}")


def _place(header: Mapping[str, Any], number: int) -> tuple[int, int | None]:
    """A segment's layer, and its value there. Before Slicer 4.11 each had a layer to itself, and no value."""
    value = header.get(f"Segment{number}_LabelValue")
    if value is None and len(header["sizes"]) < 4:
        value = number + 1 if any(key.startswith("Segment1_") for key in header) else None
    return int(header.get(f"Segment{number}_Layer", 0 if value else number)), value and int(value)


def _draw(
    path: Path, places: Mapping[int, tuple[int, int | None]], like: Geometry | None, values: Renumbering
) -> Drawn:
    with path.open("rb") as file:
        header = read_nrrd_header(file)
        *layer_counts, columns, rows, frames = header["sizes"].tolist()
        check_size(int(np.prod(layer_counts)) * frames, rows, columns)
        layers = read_nrrd_voxels(header, file).reshape(-1, columns, rows, frames).transpose(0, 3, 2, 1)
    if like is not None and not layers.any():  # Slicer saves one voxel, which lies nowhere.
        return np.zeros(like.stored_shape, np.uint8), like
    segments = (
        (values[own], layers[layer] == value if value else layers[layer] != 0)
        for own, (layer, value) in places.items()
        if own in values and layers.size > 1
    )
    labels = paint(layers.shape[1:], segments, values, in_order=True)
    return _uncropped(labels, Geometry(labels.shape, True, _placement(header)), header, like)


def _placement(header: Mapping[str, Any]) -> np.ndarray:
    """Slicer writes LPS, and before 4.11 wrote RAS."""
    matrix = np.eye(4)
    matrix[:3] = np.transpose([*header.get("space directions", np.eye(3))[-3:], header.get("space origin", (0, 0, 0))])
    return nrrd_to_ras(header) @ matrix


def _uncropped(labels: np.ndarray, own: Geometry, header: Mapping[str, Any], like: Geometry | None) -> Drawn:
    """Pad a cropped segmentation to the size of its image, where no place in the patient could tell that."""
    if like is not None and like.placement is not None:
        return labels, own
    before = np.array(header.get("Segmentation_ReferenceImageExtentOffset", "0 0 0").split(), int)
    if stated := re.search(r"Reference image geometry\|([^|]+)", header.get("Segmentation_ConversionParameters", "")):
        extent = np.array(stated[1].strip(";").split(";")[-6:], int)
        columns, rows, frames = (extent[1::2] - extent[::2] + 1).tolist()
    else:
        frames, rows, columns = like.stored_shape if like and before.any() else labels.shape
    after = np.array([columns, rows, frames]) - before - labels.shape[::-1]
    if min(*before, *after) < 0:
        return labels, own
    check_size(frames, rows, columns)
    shift = np.eye(4)
    shift[:3, 3] = -before
    whole = replace(own, stored_shape=(frames, rows, columns), placement=own.affine @ shift)
    return np.pad(labels, np.c_[before, after][::-1]), whole
