"""Label files and clicks as viewers send them."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nrrd
import numpy as np

from monai_fss.data.geometry import Geometry
from monai_fss.data.guards import check_size, naming
from monai_fss.data.masks import read_mask
from monai_fss.data.volumes import read_nrrd_header
from monai_fss.errors import InputError
from monai_fss.inference.support_notes import some_of
from monai_fss.label.clicks import Prompts

MOST_CLICKS = 500
# Slicer's own helper segments, which are no part of a label.
_NOT_LABELS = ("background", "foreground_scribbles", "background_scribbles")


def read_label(path: Path, geometry: Geometry, labels: Mapping[int, str], params: Mapping[str, Any]) -> np.ndarray:
    """Read a submitted file as a (D, H, W) mask that holds the values of ``labels``.

    Raises:
        InputError: it is no mask, does not fit the image, or holds something that is not one of ``labels``.
    """
    # Slicer numbers the segments that it exports by their place in this list, whatever their "idx" says.
    segments = params.get("label_info")
    listed = [segment for segment in segments if isinstance(segment, dict)] if isinstance(segments, list) else []
    names = [str(segment.get("name")) for segment in listed]
    try:
        if path.suffix == ".bin":
            mask = _read_raw(path, geometry)
        else:
            with tempfile.TemporaryDirectory() as folder:
                if segment_names := _flatten_segments(path, geometry, flat := Path(folder, "flat.nrrd")):
                    path, names = flat, segment_names
                mask = read_mask(path, geometry)
    except InputError as error:  # a temporary file's name means nothing to the annotator
        raise InputError(str(error).replace(f"{path}:", "The label")) from error
    drawn = [int(value) for value in np.unique(mask[mask > 0])]
    by_name = names and max(drawn, default=0) <= len(names)
    values = _by_name(drawn, names, labels) if by_name else _by_value(drawn, labels)
    stored = np.zeros(mask.shape, np.min_scalar_type(max(labels)))
    for old, new in zip(drawn, values, strict=True):
        stored[mask == old] = new
    return stored


def read_prompts(request: Mapping[str, Any], geometry: Geometry) -> Prompts | None:
    """Read ``foreground`` and ``background`` clicks and a ``roi``, all in the voxels (x, y[, z]) of the image."""
    size = np.array(geometry.stored_shape[::-1])
    to_upright = np.linalg.solve(geometry.upright_affine, geometry.affine)

    def fractions(voxels: np.ndarray) -> np.ndarray:
        return (voxels @ to_upright[:3, :3].T + to_upright[:3, 3] + 0.5) / geometry.shape

    clicks = []
    for key in ("foreground", "background"):
        points = _numbers(request, key)
        if points.size and (points.ndim != 2 or points.shape[1] not in (3, 2 if size[2] == 1 else 3)):
            raise InputError(f"{key} must be a list of [x, y, z] points, or of [x, y] on a picture")
        if len(points) > MOST_CLICKS:
            raise InputError(f"{key} has {len(points)} clicks, which is past the limit of {MOST_CLICKS}")
        points = np.pad(points, ((0, 0), (0, 3 - points.shape[1]))) if points.size else np.zeros((0, 3))
        if (outside := ((points < -0.5) | (points > size - 0.5)).any(axis=1)).any():
            raise InputError(f"the click at {points[outside][0].tolist()} is outside the image of {size.tolist()}")
        clicks.append(fractions(points))
    roi, box = _numbers(request, "roi").ravel(), None
    if len(roi) == 6:  # Slicer: x0, x1, y0, y1, z0, z1
        corners = roi.reshape(3, 2).T
    elif len(roi) == 4:  # CVAT: x0, y0, x1, y1
        corners = np.c_[roi.reshape(2, 2), [0, size[2] - 1]]
    elif len(roi):
        raise InputError("roi must be [x0, y0, x1, y1] or [x0, x1, y0, y1, z0, z1]")
    if len(roi):
        box = fractions(np.sort(corners, axis=0) + np.array([[-0.5], [0.5]]))
        box = np.sort(box, axis=0).clip(0, 1)
        if (box[0] >= box[1]).any():
            raise InputError(f"the box {roi.tolist()} is outside the image of {size.tolist()}")
    return Prompts(clicks[0], clicks[1], box) if box is not None or any(map(len, clicks)) else None


def _numbers(request: Mapping[str, Any], key: str) -> np.ndarray:
    try:
        return np.atleast_1d(np.asarray_chkfinite(request.get(key) or [], dtype=float))
    except (TypeError, ValueError):
        raise InputError(f"{key} must hold lists of numbers, all of one length") from None


def _by_name(drawn: list[int], names: list[str], labels: Mapping[int, str]) -> list[int]:
    value_of = {name.casefold(): value for value, name in labels.items()}
    if len(labels) == len(drawn) == 1 and not value_of.keys() & {name.casefold() for name in names}:
        return list(labels)  # the only segment was renamed
    unknown = [names[place - 1] for place in drawn if names[place - 1].casefold() not in value_of]
    if unknown:
        raise InputError(f"The label has the segment {some_of(unknown)}, {_advice(labels)}")
    return [value_of[names[place - 1].casefold()] for place in drawn]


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


def _flatten_segments(path: Path, geometry: Geometry, target: Path) -> list[str]:
    """If the file is a Slicer segmentation, write it to ``target`` as one layer of 1, 2, ... and return their names.

    Where segments overlap, the later one wins, as it does in Slicer's own export.
    """
    if path.suffix.lower() != ".nrrd":
        return []
    with naming(path), path.open("rb") as file:
        header = read_nrrd_header(file)
        prefixes = [key.removesuffix("Name") for key in header if re.fullmatch(r"Segment\d+_Name", key)]
        prefixes = [prefix for prefix in prefixes if header[f"{prefix}Name"] not in _NOT_LABELS]
        if not prefixes:
            return []
        check_size(int(np.prod(header["sizes"][:-3]) * header["sizes"][-1]), *header["sizes"][-3:-1].tolist())
        layers = nrrd.read_data(header, file).reshape(-1, *header["sizes"][-3:])
        flat = np.zeros(layers.shape[1:], np.uint16)
        for place, prefix in enumerate(prefixes, 1):
            flat[layers[int(header.get(f"{prefix}Layer", 0))] == int(header.get(f"{prefix}LabelValue", place))] = place
        plain: dict[str, Any] = {key: header[key] for key in ("space", "space origin") if key in header}
        if "space directions" in header:
            plain["space directions"] = header["space directions"][-3:]
        nrrd.write(str(target), _uncropped(flat, header, plain, geometry), plain, compression_level=1)
    return [header[f"{prefix}Name"] for prefix in prefixes]


def _uncropped(flat: np.ndarray, header: Mapping[str, Any], plain: dict[str, Any], geometry: Geometry) -> np.ndarray:
    """Slicer can crop a segmentation to what is drawn. Pad it again, and move the origin in ``plain`` to match."""
    size = np.array(geometry.stored_shape[::-1])
    before = np.array(header.get("Segmentation_ReferenceImageExtentOffset", "0 0 0").split(), int)
    after = size - before - flat.shape
    stated = re.search(r"Reference image geometry\|([^|]+)", header.get("Segmentation_ConversionParameters", ""))
    extent = np.array(stated[1].strip(";").split(";")[-6:], int) if stated else None
    is_cropped = before.any() if extent is None else np.array_equal(extent[1::2] - extent[::2] + 1, size)
    if not is_cropped or min(*before, *after) < 0:
        return flat
    plain["space origin"] = plain["space origin"] - before @ plain["space directions"]
    return np.pad(flat, np.c_[before, after])
