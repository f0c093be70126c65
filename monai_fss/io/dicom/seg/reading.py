"""Reading DICOM SEG: binary, fractional and label map."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from monai_fss.errors import InputError
from monai_fss.io.annotations.annotation import Annotation, Drawn, Renumbering, distinct_values, renumber
from monai_fss.io.annotations.rtstruct import contoured_instances, frames_of_reference, open_structures
from monai_fss.io.dicom import header
from monai_fss.io.dicom.image import SAME_POSITION_MM, frame_order, open_dataset
from monai_fss.io.dicom.pixels import decode_frames
from monai_fss.io.geometry import Geometry
from monai_fss.io.guards import UnusableError, check_size, naming

VALUE_NOTE = "mask value "
"""Segments must be numbered from 1, so a segment's description keeps the label's own value."""
_BACKGROUND_CODE = "125040"


def open_dicom_annotation(path: Path) -> Annotation | None:
    """The labels of a SEG or an RTSTRUCT file. Any other DICOM file has none."""
    dataset = header.read_header(path, ["SOPClassUID", "SegmentSequence", "PixelPaddingValue"])
    if header.sop_class(dataset) == uid.RTStructureSetStorage:
        return open_structures(path)
    if header.sop_class(dataset) not in header.SEGMENTATION_CLASSES:
        return None
    segments = _object_segments(dataset)
    own = dict(zip(segments, distinct_values(map(_label_value, segments.values())), strict=True))
    names = {own[number]: str(segment.get("SegmentLabel") or "") for number, segment in segments.items()}
    names = {value: name or f"label_{value}" for value, name in names.items()}
    return Annotation(names, partial(_draw, path, own), is_numbered=True, needs_grid=True)


def _object_segments(dataset: Dataset) -> dict[int, Dataset]:
    """By number, without the background. In a label map that is 0, unless the file says otherwise."""
    segments = {segment.SegmentNumber: segment for segment in dataset.SegmentSequence}
    backgrounds = {dataset.get("PixelPaddingValue")} - {None}
    for number, segment in segments.items():
        codes = [code.get("CodeValue") for code in segment.get("SegmentedPropertyTypeCodeSequence", ())]
        if _BACKGROUND_CODE in codes or header.text(segment, "SegmentLabel").lower() == "background":
            backgrounds.add(number)
    return {number: segment for number, segment in segments.items() if number not in (backgrounds or {0})}


def instance_uid(path: Path) -> str:
    """A file's SOP Instance UID, or "" if it cannot be read."""
    return header.text(_header_or_empty(path, ["SOPInstanceUID"]), "SOPInstanceUID")


def referenced_instances(path: Path) -> set[str]:
    """The SOP Instance UIDs of the images that a SEG or an RTSTRUCT file outlines. Any other file has none."""
    outlines = ["ROIContourSequence", "ReferencedFrameOfReferenceSequence"]
    dataset = _header_or_empty(path, ["SOPClassUID", "ReferencedSeriesSequence", *outlines])
    if header.sop_class(dataset) == uid.RTStructureSetStorage:
        with naming(path):
            return contoured_instances(dataset)
    if header.sop_class(dataset) not in header.SEGMENTATION_CLASSES:
        return set()
    with naming(path):
        series = dataset.get("ReferencedSeriesSequence", ())
        items = (item for one in series for item in one.get("ReferencedInstanceSequence", ()))
        return {header.text(item, "ReferencedSOPInstanceUID") for item in items} - {""}


def spaces_of(path: Path) -> set[str]:
    """The Frame of Reference UIDs of an image, a SEG or an RTSTRUCT file."""
    with naming(path):
        return frames_of_reference(_header_or_empty(path, ["FrameOfReferenceUID", "StructureSetROISequence"]))


def _header_or_empty(path: Path, keywords: list[str]) -> Dataset:
    try:
        with naming(path):
            return header.read_header(path, keywords)
    except InputError:  # Reading the file reports the cause.
        return Dataset()


def _draw(path: Path, own: Mapping[int, int], like: Geometry | None, wanted: Renumbering) -> Drawn:
    """Label values on the grid of `like`, or else on the file's own. Where segments overlap, the smaller shows."""
    dataset = open_dataset(path, is_segmentation=True)
    dataset.PhotometricInterpretation = "MONOCHROME2"  # A label map's palette only colours it.
    frames = [frame[..., 0] for frame, _ in decode_frames(dataset)]
    slots = _referenced_slots(dataset, like) if like and like.dicom_files else None
    can_place = like and like.placement is not None and like.evenly_spaced and header.position(dataset) is not None
    if like is None or (slots is None and not can_place):
        slots, like = _own_grid(dataset)

    values = {number: wanted[value] for number, value in own.items() if value in wanted}
    kind = header.text(dataset, "SegmentationType")
    if kind == "LABELMAP":
        described = [dataset.get("PixelPaddingValue"), *(segment.SegmentNumber for segment in dataset.SegmentSequence)]
        segments, frames = [0] * len(frames), [renumber(frame, described, values) for frame in frames]
    else:
        groups = (header.frame_group(dataset, index, "SegmentIdentificationSequence") for index in range(len(frames)))
        segments = [group.ReferencedSegmentNumber for group in groups]
    if kind == "FRACTIONAL":
        frames = [frame > dataset.MaximumFractionalValue / 2 for frame in frames]
    areas: Counter[int] = Counter()
    for segment, frame in zip(segments, frames, strict=True):
        areas[segment] += int(np.count_nonzero(frame))

    labels = np.zeros(like.stored_shape, np.min_scalar_type(max(values.values(), default=0)))
    for index in sorted(range(len(frames)), key=lambda index: -areas[segments[index]]):
        if kind != "LABELMAP" and segments[index] not in values:
            continue
        rows, columns = np.nonzero(frames[index])
        voxels = (slots[index], rows, columns) if slots else _voxels(dataset, index, rows, columns, like)
        labels[voxels] = frames[index][rows, columns] if kind == "LABELMAP" else values[segments[index]]
    return labels, like


def _label_value(segment: Dataset) -> int:
    note = re.fullmatch(rf"{VALUE_NOTE}(\d{{1,5}})", header.text(segment, "SegmentDescription"))
    return int(note[1]) if note else segment.SegmentNumber


def _reference(dataset: Dataset, index: int) -> tuple[str, int]:
    """The instance, and the frame in it, that one frame of the segmentation was drawn on."""
    sources = header.frame_group(dataset, index, "DerivationImageSequence").get("SourceImageSequence")
    source = sources[0] if sources else Dataset()
    return header.text(source, "ReferencedSOPInstanceUID"), int(header.number(source, "ReferencedFrameNumber", 1)) - 1


def _referenced_slots(dataset: Dataset, like: Geometry) -> list[int] | None:
    """The image's frame under each of the segmentation's, if it references them and shares their pixel grid."""
    image = header.read_header(like.dicom_files[0])
    if len(like.dicom_files) > 1:
        slot_of = {(instance_uid(file), 0): slot for slot, file in enumerate(like.dicom_files)}
    else:
        slot_of = {(header.text(image, "SOPInstanceUID"), frame): slot for slot, frame in enumerate(frame_order(image))}
    references = [_reference(dataset, index) for index in range(header.frame_count(dataset))]
    if not slot_of.keys() & references:
        space = header.text(dataset, "FrameOfReferenceUID")
        if references[0][0] and not (space and space == header.text(image, "FrameOfReferenceUID")):
            raise UnusableError(f"is the segmentation of another image than {like.dicom_files[0]}")
        return None
    axes, image_axes = header.orientation(dataset), header.orientation(image)
    is_rotated = axes is not None and image_axes is not None and not np.allclose(axes, image_axes, atol=0.01)
    if is_rotated or (dataset.Rows, dataset.Columns) != like.stored_shape[1:] or not slot_of.keys() >= set(references):
        return None
    return [slot_of[reference] for reference in references]


def _own_grid(dataset: Dataset) -> tuple[list[int], Geometry]:
    """The slot of each frame, in a grid that reaches from the first to the last of them."""
    indices = range(header.frame_count(dataset))
    axes, matrix, evenly_spaced = header.orientation(dataset), None, True
    if axes is None or header.position(dataset) is None:
        instances, frames = zip(*(_reference(dataset, index) for index in indices), strict=True)
        if len(set(instances)) > 1:
            raise UnusableError("has no positions, so only its DICOM series can tell the order of its frames")
        slots = np.array(frames)
    else:
        positions = np.array([header.position(dataset, index) for index in indices])
        heights = positions @ axes[2] - (positions @ axes[2]).min()
        _, firsts, slots = np.unique(np.rint(heights / SAME_POSITION_MM), return_index=True, return_inverse=True)
        matrix, evenly_spaced = header.placement(dataset, positions[firsts])
        measures = header.frame_group(dataset, 0, "PixelMeasuresSequence")
        step = abs(header.number(measures, "SpacingBetweenSlices", 0))
        steps = heights / (step or np.nan)
        if steps.max() > 0.5 and np.allclose(steps, np.rint(steps), atol=0.15):  # Empty frames may have been left out.
            slots, evenly_spaced = np.rint(steps).astype(int), True
            matrix[:3, 2] *= (len(firsts) - 1) / slots.max()
    shape = (int(slots.max()) + 1, dataset.Rows, dataset.Columns)
    check_size(*shape)
    return slots.tolist(), Geometry(shape, shape[0] > 1, matrix, evenly_spaced=evenly_spaced)


def _voxels(
    dataset: Dataset, index: int, rows: np.ndarray, columns: np.ndarray, like: Geometry
) -> tuple[np.ndarray, ...]:
    """The image's voxels at some pixels of one frame, by their place in the patient."""
    matrix, _ = header.placement(dataset, np.array([header.position(dataset, index)]))
    to_image = np.linalg.solve(like.affine, matrix)[:3, [0, 1, 3]]  # from (column, row, 1)
    exact = to_image @ np.array([columns, rows, np.ones_like(rows)])
    voxels = np.rint(exact).astype(int)[::-1]
    has_same_pixels = np.allclose(np.abs(to_image[:, :2]).sum(axis=0), 1, atol=0.01)
    if not has_same_pixels or np.abs(exact - voxels[::-1]).max(initial=0) > 0.25:
        raise UnusableError("does not lie on its image: their origin, spacing or orientation differ")
    if ((voxels < 0) | (like.stored_shape <= voxels.T).T).any():
        raise UnusableError("reaches outside its image")
    return tuple(voxels)
