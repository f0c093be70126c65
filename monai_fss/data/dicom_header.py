"""DICOM attributes, read as scanners and converters really write them."""

from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.multival import MultiValue

from monai_fss.data.geometry import LPS_TO_RAS
from monai_fss.data.guards import UnusableError

SEGMENTATION_CLASSES = ("1.2.840.10008.5.1.4.1.1.66.4", "1.2.840.10008.5.1.4.1.1.66.7")
_ROUNDING_PIXELS = 0.25


def read_header(path: Path, keywords: list[str] | None = None) -> Dataset:
    return pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=keywords)


def text(dataset: Dataset, keyword: str) -> str:
    """An attribute's text, or "", without the literal quotes that some converters leave in it."""
    value = _raw_value(dataset, keyword)
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    elif isinstance(value, MultiValue | list):
        value = "\\".join(map(str, value))
    return "" if value is None else str(value).strip('\0 "')


def numbers(dataset: Dataset, keyword: str, count: int | None = None) -> np.ndarray | None:
    """The values of a decimal or integer string; None unless they are all finite, and `count` where that is given."""
    try:
        values = np.array(text(dataset, keyword).split("\\"), float)
    except ValueError:
        return None
    return values if np.isfinite(values).all() and count in (None, len(values)) else None


def number(dataset: Dataset, keyword: str, default: float) -> float:
    """The first value of a decimal or integer string."""
    values = numbers(dataset, keyword)
    return default if values is None else float(values[0])


def _raw_value(dataset: Dataset, keyword: str) -> Any:
    # Unconverted bytes: pydicom's conversion is slow, and raises on a malformed number.
    element: RawDataElement | pydicom.DataElement | None = dataset.get_item(keyword)
    return None if element is None else element.value


def sop_class(dataset: Dataset) -> str:
    return text(dataset, "SOPClassUID") or text(getattr(dataset, "file_meta", dataset), "MediaStorageSOPClassUID")


def frame_count(dataset: Dataset) -> int:
    return max(1, int(number(dataset, "NumberOfFrames", 1)))


def frame_group(dataset: Dataset, frame: int, sequence: str) -> Dataset:
    """Where a frame's attributes are: its own functional group, the shared one, or else the top level."""
    for keyword, index in (("PerFrameFunctionalGroupsSequence", frame), ("SharedFunctionalGroupsSequence", 0)):
        groups = dataset.get(keyword) or ()
        if index < len(groups) and groups[index].get(sequence):
            return groups[index].get(sequence)[0]
    return dataset


def position(dataset: Dataset, frame: int = 0) -> np.ndarray | None:
    return numbers(frame_group(dataset, frame, "PlanePositionSequence"), "ImagePositionPatient", 3)


def orientation(dataset: Dataset, frame: int = 0) -> np.ndarray | None:
    """(3, 3): unit vectors along a row, down a column, and across slices."""
    cosines = numbers(frame_group(dataset, frame, "PlaneOrientationSequence"), "ImageOrientationPatient", 6)
    if cosines is None:
        return None
    normal = np.cross(cosines[:3], cosines[3:])
    length = np.linalg.norm(normal)
    return np.array([cosines[:3], cosines[3:], normal / length]) if length > 0.5 else None


def pixel_spacing(dataset: Dataset) -> tuple[float, float] | None:
    """Millimetres between rows, and between columns."""
    measures = frame_group(dataset, 0, "PixelMeasuresSequence")
    for keyword in ("PixelSpacing", "ImagerPixelSpacing"):
        spacing = numbers(measures, keyword, 2)
        if spacing is not None and spacing.min() > 0:
            return float(spacing[0]), float(spacing[1])
    return None


def placement(dataset: Dataset, positions: np.ndarray) -> tuple[np.ndarray, bool]:
    """The RAS matrix of slices at sorted `positions` (N, 3), and whether they are evenly spaced."""
    axes = orientation(dataset)
    if axes is None:
        raise UnusableError("has positions but no orientation")
    down = axes[1] - axes[0] * (axes[0] @ axes[1]) / (axes[0] @ axes[0])  # Rounded cosines are not quite orthogonal.
    axes = np.array([axis / np.linalg.norm(axis) for axis in (axes[0], down, axes[2])])
    pixel = np.array(pixel_spacing(dataset) or (1.0, 1.0))[::-1]
    offsets = (positions - positions[0]) @ axes.T  # along a row, down a column, and across slices
    if len(positions) > 1:
        step = offsets[-1] / (len(positions) - 1)
    else:
        thickness = number(frame_group(dataset, 0, "PixelMeasuresSequence"), "SliceThickness", 1)
        step = np.array([0, 0, abs(thickness) or 1])
    drift = np.abs(offsets - np.outer(np.arange(len(positions)), step)).max(axis=0)
    if (np.abs(offsets[-1, :2]) < _ROUNDING_PIXELS * pixel).all():  # Any more is a gantry's tilt.
        step[:2] = 0
    matrix = np.eye(4)
    matrix[:3] = np.transpose([axes[0] * pixel[0], axes[1] * pixel[1], step @ axes, positions[0]])
    return LPS_TO_RAS @ matrix, bool((drift < [*(pixel / 2), 0.15 * abs(step[2])]).all())


def is_regular(dataset: Dataset, positions: np.ndarray) -> bool:
    """Whether slices at sorted `positions` are evenly spaced and not tilted, so that NIfTI can hold them."""
    matrix, evenly_spaced = placement(dataset, positions)
    directions = matrix[:3, :3] / np.linalg.norm(matrix[:3, :3], axis=0)
    return evenly_spaced and np.allclose(directions.T @ directions, np.eye(3), atol=1e-9)
