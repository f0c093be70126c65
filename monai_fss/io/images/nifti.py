"""NIfTI files, and the pairs of ``.hdr`` and ``.img`` that NIfTI and Analyze share.

A fourth axis holds channels. It is refused as time if the header has a unit of time and a step other than 1, or the
intent of a time series, unless a ``dataset.json`` names the channels.
"""

import gzip
import io
import math
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from monai_fss.io.formats import detached_files
from monai_fss.io.geometry import Geometry
from monai_fss.io.guards import UnusableError
from monai_fss.io.images.frames import Frames, rescale
from monai_fss.io.images.nifti_header import MILLIMETRES_PER_UNIT, copied_fields, is_itks
from monai_fss.io.images.pictures import UPRIGHT
from monai_fss.io.images.volumes import INFLATES, as_frames, check_channel_count, volume_geometry
from monai_fss.io.units import millimetres

# Left in the description of a series' mask, so that it can later be compared with one PNG for each slice.
NAMES_RISE, NAMES_FALL = b"DICOM file names rise with k", b"DICOM file names fall with k"
_MOST_INFLATION = 1032  # of any deflate stream
_MOST_OFFSET, _MOST_PADDING = 2**28, 2**20
_TIME_BITS, _TIME_UNITS, _TIME_SERIES = 0b111000, (8, 16, 24), 2001


def read_nifti(path: Path) -> Frames:
    import nibabel

    voxel_file, *orientation = detached_files(path) or (path,)
    with ExitStack() as files:
        block = open_unzipped(path, files).read(nibabel.Nifti2Header.sizeof_hdr)
        kinds: tuple[Any, ...] = (nibabel.Nifti2Pair, nibabel.Nifti1Pair, nibabel.Spm2AnalyzeImage)
        kind = next((kind for kind in kinds if kind.header_class.may_contain_header(block)), None)
        if kind is None or (voxel_file == path and kind is nibabel.Spm2AnalyzeImage):
            raise UnusableError("is damaged or cut off: it has no NIfTI header")
        block, stream = block[: kind.header_class.sizeof_hdr], open_unzipped(voxel_file, files)  # Extensions go unread.
        parts = {"header": io.BytesIO(block), "image": stream}
        parts["mat"] = io.BytesIO(open_unzipped(orientation[0], files).read(_MOST_PADDING) if orientation else b"")
        image = kind.from_file_map({key: nibabel.FileHolder(fileobj=part) for key, part in parts.items()}, mmap=False)
        geometry = _geometry(image, kind.header_class(block, check=False), path)
        stored = _read_voxels(image.dataobj, stream, voxel_file.stat().st_size)
    if stored.dtype.names:
        return as_frames(structured_to_unstructured(stored), geometry, is_colour=True)
    values = rescale(stored, float(image.dataobj.slope), float(image.dataobj.inter))
    frames = as_frames(values, geometry, None if _is_byte_vector(image) else False)
    return replace(frames, are_timed=_has_time_points(image))


def open_unzipped(path: Path, files: ExitStack) -> Any:
    """Open a file that may be gzipped, whatever its suffix says, until `files` closes."""
    file = files.enter_context(path.open("rb"))
    is_zipped = path.suffix.lower() != ".img" and file.peek(2).startswith(b"\x1f\x8b")  # Voxels may start so.
    return gzip.GzipFile(fileobj=file) if is_zipped else file


def _geometry(image: Any, header: Any, path: Path) -> Geometry:
    """`header` is as it is stored; nibabel has repaired the image's."""
    if sum(length != 1 for length in image.shape[3:]) > 1:
        raise UnusableError("holds both time points and channels: save one time point to a file")
    check_channel_count(math.prod(image.shape[3:]))
    is_flat_vector = image.shape[2:4] == (1, 1) and math.prod(image.shape[4:]) > 1  # as ITK saves two axes
    geometry = volume_geometry(image.shape[: 2 if is_flat_vector else 3], image.affine, _units(header))
    fields = copied_fields(header, image.affine, geometry.stored_shape[::-1])
    description, rising = header["descrip"].item(), tuple(range(geometry.stored_shape[0]))
    return replace(
        geometry,
        millimetres_per_unit=MILLIMETRES_PER_UNIT.get(fields["xyzt_units"], 1.0),
        slices_by_name={NAMES_RISE: rising, NAMES_FALL: rising[::-1]}.get(description, ()),
        nifti_header=fields,
        follows_itk=is_itks(header),
        says_upright=description.startswith(UPRIGHT.encode()),
        file=path,
    )


def _is_byte_vector(image: Any) -> bool:
    """ITK saves a colour picture as a vector along the fifth axis."""
    return image.shape[3:4] == (1,) and image.get_data_dtype() == np.uint8


def _has_time_points(image: Any) -> bool:
    """A unit of time says nothing by itself: ITK gives every fourth axis steps of one second."""
    header, has_fourth_axis = image.header, math.prod(image.shape[3:4]) > 1
    has_step = int(header.get("xyzt_units", 0)) & _TIME_BITS in _TIME_UNITS and header["pixdim"][4] not in (0, 1)
    return has_fourth_axis and (has_step or header.get("intent_code") == _TIME_SERIES)


def _units(header: Any) -> list[float]:
    """With neither form, only ``pixdim`` gives lengths, and programs that know none leave it at 0 or 1."""
    if header.get("qform_code") or header.get("sform_code"):
        return [1.0] * 3
    if "vox_units" in header:
        unit = millimetres(header["vox_units"].item().decode(errors="replace"))
    else:
        unit = MILLIMETRES_PER_UNIT.get(int(header["xyzt_units"]) % 8, 0.0)
    steps = header["pixdim"][1:4]
    return [(unit or 1.0) if step and (unit or (steps != 1).any()) else 0.0 for step in steps]


def _read_voxels(proxy: Any, stream: Any, file_size: int) -> np.ndarray:
    is_zipped = isinstance(stream, gzip.GzipFile)
    end = proxy.offset + math.prod(proxy.shape) * proxy.dtype.itemsize
    if proxy.offset > _MOST_OFFSET or end > file_size * (_MOST_INFLATION if is_zipped else 1):
        raise UnusableError("is damaged or cut off: it has fewer voxels than its header declares")
    stored = proxy.get_unscaled()
    if is_zipped and len(stream.read(_MOST_PADDING)) == _MOST_PADDING:  # Only at its end does gzip test its checksum.
        raise UnusableError(INFLATES)
    return stored
