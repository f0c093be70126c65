"""A DICOM image, cine or series as frames of physical values."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.pixels import apply_modality_lut, apply_voi

from monai_fss.data import dicom_header as header
from monai_fss.data.dicom_pixels import decode_frames
from monai_fss.data.formats import natural_order
from monai_fss.data.frames import Extent, Frames, rescale
from monai_fss.data.geometry import Geometry
from monai_fss.data.guards import UnusableError, check_size, naming

SAME_POSITION_MM = 0.005


def open_dataset(path: Path, is_segmentation: bool = False) -> Dataset:
    """An image's attributes, within the size limits. Its pixel data is read when it is first used."""
    dataset = pydicom.dcmread(path, force=True, defer_size="64 KB")
    if not is_segmentation and (kind := non_image_kind(dataset)):
        raise UnusableError(f"is not an image but a {kind}")
    if not dataset.get("Rows") or not dataset.get("Columns"):
        raise UnusableError("is cut off, or is a DICOM file with no image")
    check_size(header.frame_count(dataset), dataset.Rows, dataset.Columns)
    return dataset


def non_image_kind(dataset: Dataset) -> str | None:
    """What a file is, if it holds no image of the patient."""
    sop_class = header.sop_class(dataset)
    name = uid.UID(sop_class).name
    if sop_class == uid.MediaStorageDirectoryStorage:
        return "DICOMDIR"
    if sop_class in header.SEGMENTATION_CLASSES:
        return "DICOM segmentation"
    if "Image Storage" in name or (dataset.get("Rows") and sop_class != uid.RTDoseStorage):
        return None
    if name == sop_class:  # Without its series, an unknown class may be that of an image that was cut off.
        return "private DICOM file" if sop_class and header.text(dataset, "SeriesInstanceUID") else None
    return "DICOM report" if " SR " in name else f"DICOM {name.partition(' Storage')[0]} file"


def read_dicom(files: Sequence[Path], size: int | None = None) -> Frames:
    """Read one file, or the slices of one series in any order."""
    if len(files) > 1:
        return _read_series(files)
    dataset = open_dataset(files[0])
    count = header.frame_count(dataset)
    geometry = Geometry(
        (count, dataset.Rows, dataset.Columns),
        is_volume=count > 1,
        pixel_spacing=header.pixel_spacing(dataset) if count == 1 else None,
        dicom_files=tuple(files),
    )
    positions = [header.position(dataset, frame) for frame in range(count)]
    order = _spatial_order(dataset, positions)
    if order is not None:
        geometry = _placed(geometry, dataset, np.array(positions)[order])
    decoded = list(decode_frames(dataset, size if count == 1 else None))
    frames = [_physical(decoded[frame][0], dataset, frame) for frame in (range(count) if order is None else order)]
    return _frames(np.stack(frames) if count > 1 else frames[0][None], geometry, dataset, decoded[0][1])


def frame_order(dataset: Dataset) -> list[int]:
    """The frames of one file, in the order in which `read_dicom` gives them."""
    frames = range(header.frame_count(dataset))
    return _spatial_order(dataset, [header.position(dataset, frame) for frame in frames]) or list(frames)


def _read_series(files: Sequence[Path]) -> Frames:
    files = sorted(files, key=lambda file: natural_order(file.as_posix()))
    with naming(files[0]):
        first = open_dataset(files[0])
    check_size(len(files), first.Rows, first.Columns)
    slices, positions = [], []
    for file in files:
        with naming(file):
            dataset = open_dataset(file)
            if (header.frame_count(dataset), dataset.Rows, dataset.Columns) != (1, first.Rows, first.Columns):
                raise UnusableError("is not a slice of the same size as the others")
            positions.append(header.position(dataset))
            slices.append(_physical(next(decode_frames(dataset))[0], dataset, 0))
    order = _spatial_order(first, positions)
    if order is None:
        raise UnusableError("is not one series of slices at distinct positions")
    values = np.empty((len(files), *slices[0].shape), np.result_type(*{part.dtype for part in slices}))
    by_name = np.argsort(order).tolist()
    for place in reversed(by_name):  # Letting each slice go keeps the peak near one copy of the volume.
        values[place] = slices.pop()
    geometry = Geometry(
        (len(files), first.Rows, first.Columns),
        is_volume=True,
        dicom_files=tuple(files[index] for index in order),
        slices_by_name=tuple(by_name),
    )
    return _frames(values, _placed(geometry, first, np.array(positions)[order]), first)


def _spatial_order(dataset: Dataset, positions: list[np.ndarray | None]) -> list[int] | None:
    """The frames from first to last along their normal, if they make one stack of parallel slices."""
    axes = header.orientation(dataset)
    last_axes = header.orientation(dataset, header.frame_count(dataset) - 1)
    if axes is None or last_axes is None or any(position is None for position in positions):
        return None
    heights = np.array(positions) @ axes[2]
    if not np.allclose(axes, last_axes, atol=0.01) or (np.diff(np.sort(heights)) < SAME_POSITION_MM).any():
        return None
    return np.argsort(heights).tolist()


def _placed(geometry: Geometry, dataset: Dataset, positions: np.ndarray) -> Geometry:
    matrix, evenly_spaced = header.placement(dataset, positions)
    return replace(geometry, placement=matrix, evenly_spaced=evenly_spaced)


def _physical(stored: np.ndarray, dataset: Dataset, frame: int) -> np.ndarray:
    if stored.shape[-1] > 1:
        return stored
    if dataset.get("ModalityLUTSequence"):
        return apply_modality_lut(stored, dataset)
    group = header.frame_group(dataset, frame, "PixelValueTransformationSequence")
    return rescale(
        stored, header.number(group, "RescaleSlope", 1.0) or 1.0, header.number(group, "RescaleIntercept", 0.0)
    )


def _frames(values: np.ndarray, geometry: Geometry, dataset: Dataset, extent: Extent | None = None) -> Frames:
    photometric = header.text(dataset, "PhotometricInterpretation")
    return Frames(
        values,
        geometry,
        bits=8 if photometric == "PALETTE COLOR" else dataset.get("BitsStored") or 16,
        window=_window(dataset) if values.shape[-1] == 1 else None,
        inverted=photometric == "MONOCHROME1",
        extent=extent,
    )


def _window(dataset: Dataset) -> Callable[[np.ndarray], np.ndarray] | None:
    """The file's first window, or else its lookup table (PS3.3 C.11.2)."""
    group = header.frame_group(dataset, 0, "FrameVOILUTSequence")
    centre, width = header.number(group, "WindowCenter", 0), header.number(group, "WindowWidth", 0)
    function = header.text(group, "VOILUTFunction")
    if width > 0 and function == "SIGMOID":
        return lambda values: 127.5 + 127.5 * np.tanh(2 * (values - centre) / width)
    if width > 0:
        top = centre + width / 2 - (function != "LINEAR_EXACT" and width > 1)
        return lambda values: np.interp(values, (centre - width / 2, top), (0, 255))
    if dataset.get("VOILUTSequence"):
        _, first, bits = dataset.VOILUTSequence[0].LUTDescriptor
        entries = np.arange(first, first + (dataset.VOILUTSequence[0].LUTDescriptor[0] or 2**16))
        levels = apply_voi(entries, dataset) * (255 / (2**bits - 1))
        return lambda values: np.interp(values, entries, levels.clip(0, 255))
    return None
