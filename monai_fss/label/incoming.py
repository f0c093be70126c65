"""Label files and clicks as viewers send them."""

from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from monai_fss.errors import InputError, some_of
from monai_fss.io.formats import Format, format_by_name
from monai_fss.io.geometry import Geometry
from monai_fss.io.images.pictures import rotate_upright
from monai_fss.io.images.reading import read_geometry
from monai_fss.io.masks.reading import read_named_mask
from monai_fss.label.grid import Grid, as_offered
from monai_fss.prompts.prompts import Prompts, numbers


def read_label(path: Path, grid: Grid, labels: Mapping[int, str], params: Mapping[str, Any]) -> np.ndarray:
    """Read a submitted file as a (D, H, W) mask that holds the values of ``labels``.

    Raises:
        InputError: it is no mask, does not fit the image, or holds something that is not one of ``labels``.
    """
    # Slicer numbers the segments that it exports by their place in this list, whatever their "idx" says.
    segments = params.get("label_info") or []
    if not isinstance(segments, list) or not all(isinstance(segment, dict) for segment in segments):
        raise InputError('label_info must be a list of segments, such as [{"name": "liver"}]')
    try:
        mask, own_names = (_read_raw(path, grid.geometry), {}) if path.suffix == ".bin" else read_drawn(path, grid)
    except InputError as error:  # a temporary file's name means nothing to the annotator
        raise InputError(str(error).replace(f"{path}:", "The label")) from error
    drawn = [int(value) for value in np.unique(mask[mask > 0])]
    names = own_names or {place: str(segment.get("name")) for place, segment in enumerate(segments, 1)}
    by_name = names and names.keys() >= set(drawn)
    values = _by_name(drawn, names, labels) if by_name else _by_value(drawn, labels)
    stored = np.zeros(mask.shape, np.min_scalar_type(max(labels)))
    for old, new in zip(drawn, values, strict=True):
        stored[mask == old] = new
    return stored


def read_prompts(request: Mapping[str, Any], grid: Grid) -> Prompts:
    """Read ``foreground`` and ``background`` clicks and a ``roi``, all in the client's voxels (x, y[, z])."""
    if request.get("points") is not None:  # OHIF's form for a model of the type vista3d
        points, sides = _numbers(request, "points"), _numbers(request, "point_labels")
        if sides.shape != points.shape[:1]:
            raise InputError("point_labels must hold a 1 or a 0 for each of the points")
        request = {**request, "foreground": points[sides > 0].tolist(), "background": points[sides <= 0].tolist()}
    if request.get("foreground") == request.get("background"):  # OHIF, while its row "background" is selected
        request = {**request, "foreground": None}
    roi, corners = _numbers(request, "roi").ravel(), None
    if len(roi) == 6:  # Slicer: x0, x1, y0, y1, z0, z1
        corners = roi.reshape(3, 2).T
        if "result_dtype" in request:
            corners = _round_slicers_box(corners, grid.affine[:3, :3])
    elif len(roi) == 4:  # CVAT: x0, y0, x1, y1
        corners = np.c_[roi.reshape(2, 2), [0, grid.size[2] - 1]]
    elif len(roi):
        raise InputError("roi must be [x0, y0, x1, y1] or [x0, x1, y0, y1, z0, z1]")
    clicks = _numbers(request, "foreground"), _numbers(request, "background")
    return Prompts.on_grid(*clicks, corners, grid.size, grid.to_slices)


def _round_slicers_box(corners: np.ndarray, to_patient: np.ndarray) -> np.ndarray:
    """Slicer sends two corners of a box along the patient's axes. In an oblique volume, the other six reach further."""
    all_corners = np.array(list(product(*(to_patient @ corners.T)))) @ np.linalg.inv(to_patient).T
    return np.array([all_corners.min(axis=0), all_corners.max(axis=0)])


def _numbers(request: Mapping[str, Any], key: str) -> np.ndarray:
    return numbers(key, request.get(key) or [])


def _by_name(drawn: list[int], names: Mapping[int, str], labels: Mapping[int, str]) -> list[int]:
    value_of = {name.casefold(): value for value, name in labels.items()}
    if len(labels) == len(drawn) == 1 and not value_of.keys() & {name.casefold() for name in names.values()}:
        return list(labels)  # the only segment was renamed
    unknown = [names[place] for place in drawn if names[place].casefold() not in value_of]
    if unknown:
        raise InputError(f"The label has the segment {some_of(unknown)}, {_advice(labels)}")
    return [value_of[names[place].casefold()] for place in drawn]


def _by_value(drawn: list[int], labels: Mapping[int, str]) -> list[int]:
    """A file may hold the labels' own values, as ``segment`` writes them, or their places, as viewers get them."""
    if len(labels) == len(drawn) == 1:
        return list(labels)
    readings = [drawn] if set(drawn) <= set(labels) else []
    if max(drawn, default=0) <= len(labels):
        readings.append([sorted(labels)[place - 1] for place in drawn])
    if not readings:
        raise InputError(f"The label has the values {some_of(list(map(str, drawn)))}, {_advice(labels)}")
    if readings[0] != readings[-1]:
        raise InputError(f"The label's values {drawn} could be values or places in --labels: name them in label_info")
    return readings[0]


def _advice(labels: Mapping[int, str]) -> str:
    known = ",".join(f"{value}={name}" for value, name in labels.items())
    return f"but this server's labels are {known}. Start it with --labels to add one"


def _read_raw(path: Path, geometry: Geometry) -> np.ndarray:
    """OHIF sends bare voxels, of one byte or two."""
    voxels, size = int(np.prod(geometry.stored_shape)), path.stat().st_size
    if size not in (voxels, 2 * voxels):
        raise InputError(f"{path}: has {size} bytes, but its image has {voxels} voxels")
    return geometry.upright(np.fromfile(path, f"<u{size // voxels}").reshape(geometry.stored_shape))


def read_drawn(path: Path, grid: Grid) -> tuple[np.ndarray, dict[int, str]]:
    """A label file's own values as upright slices (D, H, W), and the names that it gives them."""
    geometry = grid.geometry
    if grid.is_clients_own and format_by_name(path.name) not in (Format.PICTURE, Format.DICOM):
        columns, rows, frames = grid.size
        like = Geometry((frames, rows, columns), geometry.is_volume, grid.affine)
        mask, names = read_named_mask(path, like)
        return grid.slices(like.to_source(mask)), names
    if geometry.exif_orientation != 1 and _is_on_stored_pixels(path, geometry):
        frames, rows, columns = rotate_upright(np.empty(geometry.stored_shape, bool), geometry.exif_orientation).shape
        mask, names = read_named_mask(path, Geometry((frames, rows, columns)))
        return rotate_upright(mask, geometry.exif_orientation), names
    return read_named_mask(path, as_offered(geometry))


def _is_on_stored_pixels(path: Path, photograph: Geometry) -> bool:
    """Whether a label was drawn on a photograph's own file, by a program that ignores its EXIF rotation.

    Its size can tell, and so can the spacing that ITK takes from a JPEG's dots per inch.
    """
    try:
        own = read_geometry(path)
    except InputError:  # layers, which only `read_named_mask` reads
        return False
    is_swapped = own.stored_shape != photograph.stored_shape == (1, *own.stored_shape[:0:-1])
    return is_swapped or not np.allclose(np.abs(own.affine[:2, :2]), np.eye(2))
