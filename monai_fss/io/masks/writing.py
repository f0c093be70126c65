"""Naming masks, and writing them as PNG, NIfTI or DICOM SEG.

Images with equal stems in one folder keep their suffixes: ``a.jpg.png`` and ``a.bmp.png``. A NIfTI mask has its
source's voxel order, qform and sform, and a series is ordered as ITK orders it. A shear that moves a voxel by half a
voxel or more stays in the sform, which ITK does not open.
"""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
from isal import igzip
from PIL import Image, PngImagePlugin

from monai_fss.errors import InputError, one_of
from monai_fss.io.atomic import atomic_write
from monai_fss.io.folders.sources import PathLike, Source
from monai_fss.io.formats import MASK_SUFFIXES, stem
from monai_fss.io.geometry import Geometry
from monai_fss.io.images.nifti import NAMES_FALL, NAMES_RISE
from monai_fss.io.images.nifti_header import ROUNDING, fields_for, with_fields
from monai_fss.io.images.pictures import UPRIGHT


def mask_names(sources: Sequence[Source], format: str | None = None) -> dict[Source, str]:
    """The relative path of each source's mask: its own, with the format's suffix.

    A volume's is never a PNG. By default it is NIfTI, or DICOM SEG where NIfTI cannot hold the series.
    Sources with equal stems, in any letter case, keep their whole names: ``a.jpg.png`` and ``a.bmp.png``.
    """
    format = one_of("format", format or "png", MASK_SUFFIXES)
    uses = Counter(name.casefold() for source in sources for name in {source.name, stem(source.name)})
    return {
        source: (stem(source.name) if uses[stem(source.name).casefold()] == 1 else source.name)
        + MASK_SUFFIXES[_volume_format(source) if source.is_volume and format == "png" else format]
        for source in sources
    }


def write_mask(
    mask: np.ndarray,
    geometry: Geometry,
    path: PathLike,
    format: str | None = None,
    labels: Mapping[int, str] | None = None,
) -> None:
    """Write a mask so that it lies on its source. The file appears whole or not at all, and replaces any at `path`.

    Args:
        mask: label values (D, H, W), in the frame of the source's `Scan.pixels`.
        geometry: the source's.
        path: where to write.
        format: "png", "nifti" or "dicom-seg". By default, and for a volume in place of "png", the suffix tells.
        labels: the name of each value that the mask could hold. A PNG of one label has 0 and 255.

    Raises:
        InputError: the format cannot hold this mask, or the file cannot be written.
    """
    path = Path(path)
    if mask.shape != geometry.shape:
        raise InputError(f"{path}: a mask of shape {mask.shape} does not fit an image of shape {geometry.shape}")
    if format is None or (format == "png" and geometry.is_volume):
        format = _format_by_suffix(path)
    peak = int(mask.max())
    if peak > 65535 or (mask.dtype.kind in "if" and mask.min() < 0) or (mask.dtype.kind == "f" and (mask % 1).any()):
        raise InputError(f"{path}: a mask holds whole numbers from 0 to 65535")
    mask = mask.astype(np.min_scalar_type(peak), copy=False)

    if one_of("format", format, MASK_SUFFIXES) == "png":
        if len(mask) > 1:
            raise InputError(f"{path}: a PNG cannot hold {len(mask)} slices; use the nifti format")
        is_one_object = len(labels) == 1 if labels else peak == 1
        picture = geometry.to_source(mask).T[0]
        content = _encode_png((picture != 0) * np.uint8(255) if is_one_object and peak != 255 else picture, geometry)
    elif format == "nifti":
        if not geometry.evenly_spaced or (geometry.dicom_files and geometry.tilt > ROUNDING):
            cause = "tilted" if geometry.evenly_spaced else "missing or unevenly spaced"
            source = geometry.dicom_files[0].parent if geometry.dicom_files else path
            raise InputError(f"{source}: slices are {cause}, which NIfTI cannot hold; use the dicom-seg format")
        content = encode_nifti(geometry.to_source(mask), geometry, zipped=not path.name.lower().endswith(".nii"))
    else:
        from monai_fss.io.dicom.seg.writing import encode_segmentation

        content = encode_segmentation(mask, geometry, labels)
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)


def _volume_format(source: Source) -> str:
    return "nifti" if source.is_regular else "dicom-seg"


def _format_by_suffix(path: Path) -> str:
    for format, suffix in (*MASK_SUFFIXES.items(), ("nifti", ".nii")):
        if path.name.lower().endswith(suffix):
            return format
    raise InputError(f"{path}: a mask's name ends in .png, .nii.gz, .nii or .dcm")


def _encode_png(picture: np.ndarray, geometry: Geometry) -> bytes:
    """A grey PNG. Pillow's search for each row's best filter gains nothing on a mask, so it writes only comments."""
    picture = np.ascontiguousarray(picture)
    if geometry.exif_orientation != 1:
        file, notes = io.BytesIO(), PngImagePlugin.PngInfo()
        notes.add_text("Comment", f"{UPRIGHT}{geometry.exif_orientation}")
        Image.fromarray(picture).save(file, "PNG", pnginfo=notes, compress_level=1)
        return file.getvalue()
    from imagecodecs import PNG, png_encode

    return bytes(png_encode(picture, level=1, strategy=PNG.STRATEGY.RLE, filter=PNG.FILTER.NONE))


def encode_nifti(voxels: np.ndarray, geometry: Geometry, zipped: bool) -> bytes:
    """A NIfTI file of (columns, rows, frames[, labels]) that lies on its source."""
    image = with_fields(voxels[..., 0] if geometry.is_2d and voxels.ndim == 3 else voxels, fields_for(geometry))
    rising = tuple(range(geometry.stored_shape[0]))
    image.header["descrip"] = {rising: NAMES_RISE, rising[::-1]: NAMES_FALL}.get(geometry.slices_by_name, b"")
    if geometry.exif_orientation != 1:
        image.header["descrip"] = f"{UPRIGHT}{geometry.exif_orientation}"
    if not zipped:
        return image.to_bytes()
    with igzip.IGzipFile(fileobj=(packed := BytesIO()), mode="wb", compresslevel=1, mtime=0) as stream:
        image.to_stream(stream)  # slice by slice, so that a long volume is not held twice
    return packed.getvalue()
