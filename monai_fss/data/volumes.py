"""NIfTI and NRRD files."""

import gzip
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from monai_fss.data.frames import Frames, rescale
from monai_fss.data.geometry import LPS_TO_RAS, Geometry
from monai_fss.data.guards import UnusableError, check_size
from monai_fss.data.nifti_header import copied_fields, is_itks, millimetres_per_unit

# Left in the description of a series' mask, so that it can later be compared with one PNG for each slice.
NAMES_RISE, NAMES_FALL = b"DICOM file names rise with k", b"DICOM file names fall with k"
_NRRD_SPACES = {
    **dict.fromkeys(("right-anterior-superior", "ras"), (1, 1, 1, 1)),
    **dict.fromkeys(("left-anterior-superior", "las"), (-1, 1, 1, 1)),
}
_NRRD_COLOUR_KINDS = ("rgb-color", "rgba-color", "3-color", "4-color", "vector")


def read_nifti(path: Path) -> Frames:
    import nibabel

    with path.open("rb") as file:
        is_zipped = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        stream: Any = gzip.GzipFile(fileobj=file) if is_zipped else file
        version = nibabel.Nifti2Image if stream.read(8)[4:7] == b"n+2" else nibabel.Nifti1Image
        stream.seek(0)
        header = version.header_class(stream.read(version.header_class.sizeof_hdr), check=False)
        stream.seek(0)
        image: Any = version.from_file_map({"image": nibabel.FileHolder(fileobj=stream)}, mmap=False)
        # ITK saves a colour picture as a vector along the fifth axis.
        is_colour = image.shape[3:] in ((1, 3), (1, 4)) and image.get_data_dtype() == np.uint8
        shape = _checked_shape(image.shape[:3] if is_colour else image.shape)
        stored = image.dataobj.get_unscaled()
        stream.read(1)  # Only at its end does gzip check the data against its checksum.
    if stored.dtype.names:
        stored = structured_to_unstructured(stored)
    else:
        stored = rescale(stored, float(image.dataobj.slope), float(image.dataobj.inter))
    rising = tuple(range(shape[2]))
    fields = copied_fields(header, _checked_affine(image.affine), shape)
    geometry = Geometry(
        shape[::-1],
        is_volume=True,
        placement=_checked_affine(image.affine),
        millimetres_per_unit=millimetres_per_unit(fields),
        is_2d=len(image.shape) == 2,
        nifti_header=fields,
        follows_itk=is_itks(header),
        slices_by_name={NAMES_RISE: rising, NAMES_FALL: rising[::-1]}.get(image.header["descrip"].item(), ()),
    )
    return _frames(stored, geometry)


def read_nrrd_header(file: BinaryIO) -> dict[str, Any]:
    """The header of an NRRD file that holds its own voxels."""
    import nrrd

    header = nrrd.read_header(file)
    if header.keys() & {"data file", "datafile"}:  # It could name any file, and a change there would go unseen.
        raise UnusableError("keeps its voxels in another file: save it as one .nrrd")
    return header


def read_nrrd(path: Path) -> Frames:
    import nrrd

    with path.open("rb") as file:
        header = read_nrrd_header(file)
        sizes, kinds = header["sizes"].tolist(), header.get("kinds", ["domain"])
        first_is_not_spatial = kinds[0].lower() not in ("domain", "space", "???", "none") and len(sizes) > 2
        is_colour = kinds[0].lower() in _NRRD_COLOUR_KINDS and sizes[0] in (3, 4)
        spatial = slice(int(first_is_not_spatial), None)
        if first_is_not_spatial and not is_colour and sizes[0] > 1:
            raise UnusableError(f"holds {sizes[0]} volumes or layers of overlapping segments: save one to a file")
        shape = _checked_shape(tuple(sizes[spatial]))
        stored = nrrd.read_data(header, file)
    if first_is_not_spatial:
        stored = np.moveaxis(stored, 0, -1)
    return _frames(stored, Geometry(shape[::-1], True, _checked_affine(_nrrd_affine(header, spatial))))


def _nrrd_affine(header: dict[str, Any], spatial: slice) -> np.ndarray:
    affine = np.eye(4)
    if "space directions" in header:
        directions = np.asarray(header["space directions"], float)[spatial][:3]
        affine[: directions.shape[1], : len(directions)] = directions.T
        if directions.shape == (2, 3):
            normal = np.cross(*directions)
            affine[:3, 2] = normal / np.linalg.norm(normal)
    elif "spacings" in header:
        spacings = np.nan_to_num(header["spacings"][spatial][:3], nan=1.0)
        affine[: len(spacings), : len(spacings)] = np.diag(spacings)
    origin = header.get("space origin", ())[:3]
    affine[: len(origin), 3] = origin
    signs = _NRRD_SPACES.get(header.get("space", "").lower())
    return (np.diag(signs) if signs else LPS_TO_RAS) @ affine


def _checked_shape(shape: tuple[int, ...]) -> tuple[int, int, int]:
    if (volumes := int(np.prod(shape[3:]))) != 1:
        raise UnusableError(f"holds {volumes} volumes (time points or channels): save one to a file")
    columns, rows, frames = (int(length) for length in (*shape, 1, 1)[:3])
    check_size(*sorted((frames, rows, columns)))
    return columns, rows, frames


def _checked_affine(affine: np.ndarray) -> np.ndarray:
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise UnusableError("has an orientation matrix that does not span three dimensions")
    return affine


def _frames(stored: np.ndarray, geometry: Geometry) -> Frames:
    if stored.dtype.kind == "c":
        raise UnusableError("holds complex numbers: save their magnitude")
    return Frames(stored.reshape(*geometry.stored_shape[::-1], -1).transpose(2, 1, 0, 3), geometry)
