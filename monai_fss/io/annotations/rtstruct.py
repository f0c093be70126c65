"""DICOM RT Structure Sets: contours in the patient's space, filled on the slices of their image."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from pydicom import Dataset

from monai_fss.io.annotations.annotation import Annotation, Drawn, Renumbering, paint
from monai_fss.io.dicom import header
from monai_fss.io.geometry import LPS_TO_RAS, Geometry
from monai_fss.io.guards import UnusableError

_OFF_SLICE = 0.25  # of the distance between slices


def open_structures(path: Path) -> Annotation:
    """The regions of interest, without those that only mark points, such as an isocentre."""
    dataset = header.read_header(path)
    contours = _contours(dataset)
    regions = [
        region
        for region in dataset.StructureSetROISequence
        if {contour.ContourGeometricType for contour in contours[region.ROINumber]} != {"POINT"}
    ]
    names = {value: str(region.get("ROIName") or f"label_{value}") for value, region in enumerate(regions, 1)}
    numbers = {value: int(region.ROINumber) for value, region in enumerate(regions, 1)}
    return Annotation(names, partial(_draw, path, numbers), needs_grid=True)


def contoured_instances(dataset: Dataset) -> set[str]:
    """The SOP Instance UIDs of the images that a structure set was drawn on."""
    holders = [contour for contours in _contours(dataset).values() for contour in contours] + [
        series
        for space in dataset.get("ReferencedFrameOfReferenceSequence", ())
        for study in space.get("RTReferencedStudySequence", ())
        for series in study.get("RTReferencedSeriesSequence", ())
    ]
    images = (image for holder in holders for image in holder.get("ContourImageSequence", ()))
    return {header.text(image, "ReferencedSOPInstanceUID") for image in images} - {""}


def frames_of_reference(dataset: Dataset) -> set[str]:
    """The spaces that a structure set, a SEG or an image lies in."""
    regions = dataset.get("StructureSetROISequence", ())
    spaces = {header.text(region, "ReferencedFrameOfReferenceUID") for region in regions}
    return (spaces | {header.text(dataset, "FrameOfReferenceUID")}) - {""}


def _contours(dataset: Dataset) -> dict[int, list[Dataset]]:
    contours: dict[int, list[Dataset]] = defaultdict(list)
    for region in dataset.get("ROIContourSequence", ()):
        contours[region.ReferencedROINumber] += region.get("ContourSequence", ())
    return contours


def _draw(path: Path, numbers: Mapping[int, int], like: Geometry | None, values: Renumbering) -> Drawn:
    if like is None or like.placement is None:
        raise UnusableError("is an RTSTRUCT, whose contours need the DICOM series or the volume that they outline")
    dataset, images = header.read_header(path), [header.read_header(file) for file in like.dicom_files]
    instances = {header.text(image, "SOPInstanceUID") for image in images}
    shares_space = not images or frames_of_reference(dataset) & frames_of_reference(images[0])
    if not shares_space and not instances & contoured_instances(dataset):
        raise UnusableError(f"is the structure set of another image than {like.dicom_files[0]}")
    to_voxels = np.linalg.solve(like.affine, LPS_TO_RAS)[2::-1]  # from LPS to (frame, row, column)
    # The slices of a series need not be evenly spaced, so each has an origin of its own.
    origins = np.array([to_voxels @ np.r_[header.position(image), 1] for image in images]) if len(images) > 1 else None
    contours, names = _contours(dataset), {roi.ROINumber: roi.get("ROIName") for roi in dataset.StructureSetROISequence}

    def region(number: int) -> np.ndarray:
        mask = np.zeros(like.stored_shape, bool)
        for contour in contours[number]:
            if contour.ContourGeometricType.startswith("OPEN"):
                raise UnusableError(f"has an open contour, with no area, in {names[number]}: pick others with --labels")
            if (numbers := header.numbers(contour, "ContourData")) is None:
                raise UnusableError(f"has a contour with no valid points in {names[number]}")
            if len(numbers) >= 9:
                _toggle(mask, numbers.reshape(-1, 3) @ to_voxels[:, :3].T + to_voxels[:, 3], origins)
        return mask

    segments = ((values[own], region(number)) for own, number in numbers.items() if own in values)
    return paint(like.stored_shape, segments, values), like


def _toggle(mask: np.ndarray, points: np.ndarray, origins: np.ndarray | None) -> None:
    """Invert the voxels inside a contour, so that one within another is a hole (PS3.3 C.8.8.6.3)."""
    axis = 0 if origins is not None else int(np.ptp(points, axis=0).argmin())
    if origins is None:
        origins = np.outer(np.arange(mask.shape[axis]), np.eye(3)[axis])
    index = np.abs(origins[:, axis] - points[:, axis].mean()).argmin()
    points = points - origins[index]
    if np.abs(points[:, axis]).max() > _OFF_SLICE * np.diff(origins[:, axis]).min(initial=1):
        raise UnusableError("has contours that lie on none of its image's slices")
    plane = np.moveaxis(mask, axis, 0)[index]
    points = np.delete(points, axis, axis=1).round(4)
    if (points.max(axis=0) < -1).any() or (points.min(axis=0) > plane.shape).any():
        raise UnusableError("has contours outside its image")
    plane ^= _inside(points, *plane.shape)


def _inside(points: np.ndarray, height: int, width: int) -> np.ndarray:
    """The pixels whose centres are in a polygon. scikit-image tests each against every edge, which is slow."""
    (y0, x0), (y1, x1) = points.T, np.roll(points, -1, axis=0).T
    heights = np.arange(height)[:, None]
    rows, edges = np.nonzero((y0 <= heights) != (y1 <= heights))
    crossings = x0[edges] + (rows - y0[edges]) * (x1 - x0)[edges] / (y1 - y0)[edges]
    flips = np.zeros((height, width + 1), bool)
    np.logical_xor.at(flips, (rows, np.ceil(crossings.round(4)).clip(0, width).astype(int)), True)
    return np.logical_xor.accumulate(flips, axis=1)[:, :-1]
