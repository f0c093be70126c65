"""DICOM attributes, read as scanners and converters really write them."""

import io
import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.errors import BytesLengthException
from pydicom.filereader import read_dataset, read_preamble
from pydicom.multival import MultiValue

from monai_fss.io.geometry import LPS_TO_RAS
from monai_fss.io.guards import UnusableError, check_size

SEGMENTATION_CLASSES = ("1.2.840.10008.5.1.4.1.1.66.4", "1.2.840.10008.5.1.4.1.1.66.7")
PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_ROUNDING_PIXELS = 0.25
_DEFLATED_HEADER_BYTES = 2**26
_CENTIMETRES = 3


def read_header(path: Path, keywords: list[str] | None = None) -> Dataset:
    _check_deflated_size(path)
    return pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=keywords)


def read_lazily(path: Path) -> Dataset:
    """All of a file. Its pixel data is read when it is first used."""
    _check_deflated_size(path)
    return pydicom.dcmread(path, force=True, defer_size="64 KB")


def _check_deflated_size(path: Path) -> None:
    """pydicom inflates a whole file before it reads any of it, however large that makes it."""
    with path.open("rb") as file:
        read_preamble(file, force=True)
        meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
        if text(meta, "TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
            return
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        part = inflater.decompress(file.read(), _DEFLATED_HEADER_BYTES)
    if len(part) < _DEFLATED_HEADER_BYTES:
        return
    dataset = read_dataset(io.BytesIO(part), False, True, stop_when=lambda tag, *_: tag.group > 0x28)
    shape = (frame_count(dataset), dataset.get("Rows") or 1, dataset.get("Columns") or 1)
    check_size(*shape)
    left = math.prod(shape) * min(dataset.get("SamplesPerPixel", 1) * dataset.get("BitsAllocated", 8), 96) // 8
    while part := inflater.decompress(inflater.unconsumed_tail, 2**24):
        if (left := left - len(part)) < 0:
            raise UnusableError("inflates far past the size that its header says")


def text(dataset: Dataset, keyword: str | int) -> str:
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


def converted(dataset: Dataset, key: str | int) -> Any:
    """The value of a binary or private attribute, or None if it is absent or malformed."""
    try:
        return dataset[key].value
    except KeyError, ValueError, OverflowError, BytesLengthException:
        return None


def image_type(dataset: Dataset) -> list[str]:
    return [word.strip() for word in text(dataset, "ImageType").upper().split("\\")]


def _raw_value(dataset: Dataset, keyword: str | int) -> Any:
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
    """The centre of a frame's first pixel, in the patient's LPS space."""
    group = _plane_group(dataset, frame, "PlanePositionSequence")
    first, axes = numbers(group, "ImagePositionPatient", 3), orientation(dataset) if frame else None
    if first is None or axes is None or "PerFrameFunctionalGroupsSequence" in dataset:
        return first
    # SPECT, and other files older than functional groups, give the first frame's position and a signed step.
    return first if is_timed(dataset) else first + frame * number(dataset, "SpacingBetweenSlices", 0) * axes[2]


def is_timed(dataset: Dataset) -> bool:
    return any(text(dataset, keyword) for keyword in ("FrameTime", "FrameTimeVector", "CineRate"))


def _plane_group(dataset: Dataset, frame: int, sequence: str) -> Dataset:
    is_unplaced = "PatientOrientation" in dataset and "FrameOfReferenceUID" not in dataset
    if is_unplaced and sop_class(dataset) in SEGMENTATION_CLASSES:  # The planes of a picture's SEG are nominal.
        return Dataset()
    if "DetectorInformationSequence" in dataset and "RECON TOMO" in image_type(dataset):
        for detector in dataset.DetectorInformationSequence:
            if text(detector, "ImageOrientationPatient") and text(detector, "ImagePositionPatient"):
                return detector
    return frame_group(dataset, frame, sequence)


def orientation(dataset: Dataset, frame: int = 0) -> np.ndarray | None:
    """(3, 3): unit vectors along a row, down a column, and across slices."""
    cosines = numbers(_plane_group(dataset, frame, "PlaneOrientationSequence"), "ImageOrientationPatient", 6)
    if cosines is None:
        return None
    normal = np.cross(cosines[:3], cosines[3:])
    length = np.linalg.norm(normal)
    return np.array([cosines[:3], cosines[3:], normal / length]) if length > 0.5 else None


def pixel_spacing(dataset: Dataset, frame: int = 0) -> tuple[float, float] | None:
    """Millimetres in the patient between rows, and between columns."""
    if regions := _tissue_regions(dataset):
        return _ultrasound_spacing(dataset, regions)
    calibration = frame_group(dataset, frame, "ProjectionPixelCalibrationSequence")
    spacing = _pair(converted(calibration, "ObjectPixelSpacingInCenterOfBeam")) or _pair(
        numbers(frame_group(dataset, frame, "PixelMeasuresSequence"), "PixelSpacing")
    )
    detector = _pair(numbers(frame_group(dataset, frame, "FramePixelDataPropertiesSequence"), "ImagerPixelSpacing"))
    # A radiograph's PixelSpacing that merely repeats the detector's has not been corrected (PS3.3 10.7.1.1).
    if detector is None or (spacing and (spacing != detector or text(dataset, "PixelSpacingCalibrationType"))):
        return spacing
    return _pair(np.divide(detector, _magnification(dataset, frame)))


def itk_spacing(dataset: Dataset) -> tuple[float, float]:
    """What ITK takes for `pixel_spacing`: one attribute, which depends on the SOP class."""
    name = uid.UID(sop_class(dataset)).name
    if "X-Ray" in name or "Radiography" in name:
        keyword = "PixelSpacing" if "SharedFunctionalGroupsSequence" in dataset else "ImagerPixelSpacing"
    else:
        keyword = "NominalScannedPixelSpacing" if name.startswith("Multi-frame") else "PixelSpacing"
    return _pair(numbers(frame_group(dataset, 0, "PixelMeasuresSequence"), keyword)) or (1.0, 1.0)


def _pair(values: Any) -> tuple[float, float] | None:
    is_valid = np.shape(values) == (2,) and all(0 < value < np.inf for value in values)
    return (float(values[0]), float(values[1])) if is_valid else None


def _magnification(dataset: Dataset, frame: int) -> float:
    """How much larger than the patient the shadow on the detector is."""
    beam = frame_group(dataset, frame, "XRayGeometrySequence")
    to_patient = number(beam, "DistanceSourceToPatient", 0) or converted(beam, "DistanceSourceToIsocenter") or np.inf
    by_distances = number(beam, "DistanceSourceToDetector", 0) / to_patient
    return max(1.0, number(dataset, "EstimatedRadiographicMagnificationFactor", 0) or by_distances)


def _tissue_regions(dataset: Dataset) -> list[Dataset]:
    """The parts of an ultrasound picture that have a length along both axes, unlike a Doppler or M-mode trace."""
    return [
        region
        for region in dataset.get("SequenceOfUltrasoundRegions") or ()
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
    ]


def _ultrasound_spacing(dataset: Dataset, regions: list[Dataset]) -> tuple[float, float] | None:
    """None where regions differ in scale, or lie outside a picture that was shrunk after they were measured."""
    steps = 10 * np.abs([[region.get(f"PhysicalDelta{axis}") or 0 for axis in "YX"] for region in regions])
    fits = all((region.get("RegionLocationMaxX1") or 0) <= dataset.Columns for region in regions)
    return _pair(steps[0]) if fits and np.allclose(steps, steps[0], rtol=0.01) else None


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
