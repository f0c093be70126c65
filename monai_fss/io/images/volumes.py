"""NRRD and MetaImage files, and what their readers share with NIfTI's.

A detached header's voxels must be in one file, in its folder or below. A vector of three 8-bit levels is RGB, and one
of four is RGBA if the last is mostly opaque; other vectors are channels.
"""

import bz2
import io
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from monai_fss.io.channels import MAX_CHANNELS, unnamed
from monai_fss.io.formats import detached_files, text_fields
from monai_fss.io.geometry import LPS_TO_RAS, Geometry
from monai_fss.io.guards import UnusableError, check_size
from monai_fss.io.images.frames import Frames, could_be_colours
from monai_fss.io.images.itk_geometry import itk_placement, open_with_itk
from monai_fss.io.units import millimetres

INFLATES = "is damaged: it inflates past the size that its header declares"
_CUT_OFF = "is cut off: it has fewer voxels than its header declares"
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS
_NRRD_SPACES = {
    **dict.fromkeys(("right-anterior-superior", "ras", "right-anterior-superior-time", "rast"), (1, 1, 1, 1)),
    **dict.fromkeys(("left-anterior-superior", "las", "left-anterior-superior-time", "last"), (-1, 1, 1, 1)),
}
_NRRD_DATA_FILE = {"data file", "datafile"}
_NRRD_GRID_KINDS = ("domain", "space", "time", "???", "none")
_NRRD_COLOUR_KINDS = ("rgb-color", "rgba-color", "3-color", "4-color")


def read_nrrd(path: Path) -> Frames:
    with path.open("rb") as file:
        detached = detached_files(path)
        header = read_nrrd_header(file, may_detach=bool(detached))
        sizes = header["sizes"].tolist()
        kinds = [kind.lower() for kind in header.get("kinds", ["none"] * len(sizes))]
        is_placed = ~np.isnan(header.get("space directions", np.zeros((len(sizes), 1)))).any(axis=1)
        grid = [axis for axis, kind in enumerate(kinds) if kind in _NRRD_GRID_KINDS and is_placed[axis]]
        if len(grid) == 2 and "time" in kinds and kinds.index("time") not in grid:  # a cine
            grid.append(kinds.index("time"))
        others = [axis for axis in range(len(sizes)) if axis not in grid]
        count = math.prod(sizes[axis] for axis in others)
        kind = kinds[others[0]] if len(others) == 1 else ""
        is_colour = count in (3, 4) and kind in _NRRD_COLOUR_KINDS
        if count > 1 and not is_colour and kind != "vector":
            raise UnusableError(f"holds {count} volumes (time points or layers): save one to a file")
        check_channel_count(count)
        affine = _nrrd_affine(header, [axis for axis in grid if is_placed[axis]])
        geometry = volume_geometry([sizes[axis] for axis in grid], affine, _nrrd_units(header, grid, affine))
        with detached[0].open("rb") if detached else file as voxel_file:
            stored = read_nrrd_voxels(header, voxel_file)
    names_axes = header.keys() & {"kinds", "space directions", "spacings"}
    if not names_axes and stored.dtype == np.uint8 and len(sizes) == 3 and 3 in sizes[::2]:
        raise UnusableError(
            "is ambiguous: its header does not say whether its axis of 3 holds colours or slices; set kinds"
        )
    return as_frames(stored.transpose(*grid, *others), geometry, is_colour or None)


def read_nrrd_header(file: BinaryIO, may_detach: bool = False) -> dict[str, Any]:
    """The header of an NRRD file, which is left at its voxels."""
    import nrrd

    header = nrrd.read_header(line.decode(errors="replace") for line in file)  # pynrrd would make "m" of "µm".
    if header.keys() & _NRRD_DATA_FILE and not may_detach:
        raise UnusableError("keeps its voxels in another file, but is not named .nhdr")
    return {key: value for key, value in header.items() if key not in _NRRD_DATA_FILE}  # pynrrd would open any file.


def read_nrrd_voxels(header: dict[str, Any], file: BinaryIO) -> np.ndarray:
    """pynrrd's `read_data`, except that it inflates no more than the header declares."""
    import nrrd

    if header["encoding"] not in ("gzip", "gz", "bzip2", "bz2"):
        return nrrd.read_data(header, file)
    one_voxel: dict[str, Any] = {key: header[key] for key in ("type", "endian") if key in header}
    one_voxel |= {"dimension": 1, "sizes": np.ones(1, int), "encoding": "raw"}
    dtype = nrrd.read_data(one_voxel, io.BytesIO(bytes(8))).dtype
    if any(header.get(key, 0) > 0 for key in ("line skip", "lineskip", "byte skip", "byteskip")):
        raise UnusableError("skips a part of its compressed data: save it as one .nrrd")
    inflater = bz2.BZ2Decompressor() if header["encoding"].startswith("b") else zlib.decompressobj(_ZLIB_OR_GZIP)
    content = _inflate(file, inflater, math.prod(header["sizes"].tolist()) * dtype.itemsize)
    return np.frombuffer(content, dtype).reshape(header["sizes"], order="F")


def _nrrd_affine(header: dict[str, Any], spatial: list[int]) -> np.ndarray:
    affine = np.eye(4)
    if "space directions" in header:
        directions = np.asarray(header["space directions"], float)[spatial][:3, :3]
        affine[: directions.shape[1], : len(directions)] = directions.T
        if directions.shape == (2, 3):
            normal = np.cross(*directions)
            affine[:3, 2] = normal / np.linalg.norm(normal)
    elif "spacings" in header:
        spacings = np.nan_to_num(header["spacings"][spatial][:3], nan=1.0)
        affine[: len(spacings), : len(spacings)] = np.diag(spacings)
    origin = header.get("space origin")
    if origin is None and (edges := header.get("axis mins", header.get("axismins"))) is not None:
        is_cell = np.array(header.get("centerings", ["cell"] * len(edges)))[spatial][:3] != "node"
        origin = np.nan_to_num(edges[spatial][:3] + is_cell * affine.diagonal()[: len(is_cell)] / 2)
    if origin is not None:
        affine[: len(origin[:3]), 3] = origin[:3]
    return nrrd_to_ras(header) @ affine


def nrrd_to_ras(header: Mapping[str, Any]) -> np.ndarray:
    """The matrix from a header's space, by default LPS, to RAS."""
    signs = _NRRD_SPACES.get(header.get("space", "").lower())
    return np.diag(signs) if signs else LPS_TO_RAS


def _nrrd_units(header: dict[str, Any], grid: list[int], affine: np.ndarray) -> list[float]:
    """As `volume_geometry` takes them. Where a length has no unit, it is in millimetres."""
    if "space directions" in header:
        steps, lengths = affine[:3, :3], np.linalg.norm(header["space directions"], axis=1)
        space = [millimetres(unit or "mm") for unit in (*header.get("space units", ()), "", "", "")[:3]]
        units = np.linalg.norm(steps.T * space, axis=1) / np.linalg.norm(steps, axis=0)
    else:
        lengths = header.get("spacings", np.full(header["dimension"], np.nan))
        units = np.array([millimetres(unit or "mm") for unit in header.get("units", [""] * len(lengths))])[grid]
    kinds = header.get("kinds", [""] * len(lengths))
    return [
        0.0 if np.isnan(lengths[axis]) or kinds[axis] == "time" else float(unit)
        for axis, unit in zip(grid, units, strict=False)
    ]


def read_metaimage(path: Path) -> Frames:
    """ITK reads the header. It would not notice damage to compressed voxels, and would open any file for them."""
    import SimpleITK

    with path.open("rb") as file:
        fields, detached = text_fields(file), detached_files(path)
        start = 0 if detached else file.tell()
    if not {"NDims", "DimSize", "ElementType", "ElementDataFile"} <= fields.keys():
        raise UnusableError("is damaged or cut off: its MetaImage header is not whole")
    if not detached and fields["ElementDataFile"].upper() != "LOCAL":
        raise UnusableError("keeps its voxels in another file, but is not named .mhd")
    with open_with_itk(path, "MetaImageIO") as reader:
        shape, affine, channels = reader.GetSize(), itk_placement(reader), reader.GetNumberOfComponents()
        dtype = SimpleITK.GetArrayFromImage(SimpleITK.Image([1, 1], reader.GetPixelID())).dtype
    check_channel_count(channels)
    has_spacing = fields.keys() & {"ElementSpacing", "ElementSize"}
    unit = millimetres(fields.get("DistanceUnits", "").strip("?") or "mm") if has_spacing else 0.0
    geometry = volume_geometry(shape, affine, [unit] * 3)
    flags = {key: value[:1] in ("T", "t", "1") for key, value in fields.items()}
    if not flags.get("BinaryData", True):
        raise UnusableError("holds its voxels as text: save it in binary")
    dtype = dtype.newbyteorder(">" if flags.get("BinaryDataByteOrderMSB", flags.get("ElementByteOrderMSB")) else "<")
    size, skip = math.prod(shape) * channels * dtype.itemsize, int(fields.get("HeaderSize", 0))
    with (voxel_file := detached[0] if detached else path).open("rb") as file:
        end = voxel_file.stat().st_size
        start = end - size if skip < 0 and not flags.get("CompressedData") else max(skip, 0) or start
        if not flags.get("CompressedData") and not 0 <= start <= end - size:
            raise UnusableError(_CUT_OFF)
        file.seek(start)
        if flags.get("CompressedData"):
            stored = np.frombuffer(_inflate(file, zlib.decompressobj(_ZLIB_OR_GZIP), size), dtype)
        else:
            stored = np.fromfile(file, dtype, size // dtype.itemsize)
    return as_frames(np.moveaxis(stored.reshape(channels, *shape, order="F"), 0, -1), geometry)


def volume_geometry(shape: Sequence[int], affine: np.ndarray, units: Sequence[float]) -> Geometry:
    """The geometry that a header declares, if it is within the limits.

    Args:
        shape: columns, rows and frames.
        affine: the RAS matrix.
        units: for each axis, the millimetres in one unit of `affine`; 0 if the file gives no length.
    """
    if (volumes := math.prod(shape[3:])) != 1:
        raise UnusableError(f"holds {volumes} volumes along a fourth axis: save one to a file")
    columns, rows, frames = (int(length) for length in (*shape, 1, 1)[:3])
    geometry = Geometry((frames, rows, columns), True, _checked_affine(affine), is_2d=len(shape) == 2)
    if not np.allclose(units, 1):
        steps = np.linalg.norm(affine[:3, :3], axis=0)
        across, down, between = (steps * (*units, 0, 0)[:3]).tolist()
        geometry = replace(geometry, voxel_size=(between, down, across))
    check_size(*geometry.shape)  # These are the slices that the network gets, whichever axis they lie across.
    return geometry


def check_channel_count(count: int) -> None:
    if count > MAX_CHANNELS:
        raise UnusableError(f"holds {count} volumes: save one time point, or up to {MAX_CHANNELS} channels, to a file")


def as_frames(stored: np.ndarray, geometry: Geometry, is_colour: bool | None = None) -> Frames:
    """From (columns, rows, frames, channels), where axes of length 1 may be missing.

    Where the header does not say whether it `is_colour`, the values do.
    """
    if stored.dtype.kind == "c":
        raise UnusableError("holds complex numbers: save their magnitude")
    values = stored.reshape(*geometry.stored_shape[::-1], -1).transpose(2, 1, 0, 3)
    if values.shape[-1] == 1 or (could_be_colours(values) if is_colour is None else is_colour):
        return Frames(values, geometry)
    return Frames(values, replace(geometry, channels=unnamed(values.shape[-1])))


def _checked_affine(affine: np.ndarray) -> np.ndarray:
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise UnusableError("has an orientation matrix that does not span three dimensions")
    return affine


def _inflate(file: BinaryIO, inflater: Any, size: int) -> bytearray:
    content = inflater.decompress(file.read(), size + 1)
    if len(content) > size:
        raise UnusableError(INFLATES)
    if len(content) < size or not inflater.eof:
        raise UnusableError(_CUT_OFF)
    return bytearray(content)
