"""Encoding a mask as a binary DICOM SEG.

highdicom lays the file out. It is shown clean stand-ins for the source's frames, because it refuses cines and
malformed attributes, and would quote a patient's name in doing so. The true references are put in afterwards.

The SEG of a photograph, radiograph or cine has no frame of reference. dcmqi needs a plane all the same, so it gets a
nominal one: axial, at the origin, with frames 1 mm apart.
"""

import io
from collections.abc import Mapping
from importlib.metadata import version

import highdicom
import numpy as np
from pydicom import Dataset, uid
from pydicom.sr.coding import Code
from pydicom.tag import Tag
from pydicom.valuerep import format_number_as_ds

from monai_fss.errors import InputError
from monai_fss.io.dicom import header
from monai_fss.io.dicom.image import frame_order
from monai_fss.io.dicom.seg.reading import VALUE_NOTE
from monai_fss.io.geometry import Geometry
from monai_fss.io.guards import UnusableError, naming

_PRODUCT = "monai-fss"
_TISSUE = Code("85756007", "SCT", "Tissue")
_ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
_COLOURS = ((64, 224, 96), (255, 200, 32), (64, 176, 255), (255, 96, 192), (255, 112, 64), (176, 128, 255))
_REQUIRED_EVEN_IF_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
)

Frame = tuple[Dataset, int]
"""A source file's header, and the index of a frame in it."""


def encode_segmentation(mask: np.ndarray, geometry: Geometry, labels: Mapping[int, str] | None) -> bytes:
    """A SEG file with one segment for each label, and one frame of it for each frame of the source."""
    if not geometry.dicom_files:
        raise InputError("the dicom-seg format needs a DICOM image to refer to; use png or nifti for this one")
    stored = geometry.to_source(mask).T
    if labels and len(labels) == 1:
        segments = np.ascontiguousarray(stored != 0).view(np.uint8)
    else:
        present = [value for value in np.unique(stored).tolist() if value]
        labels = dict(sorted((dict.fromkeys(present, "") | dict(labels or {})).items()))
        labels = labels or {1: "object"}
        numbers = np.zeros(max(labels) + 1, np.min_scalar_type(len(labels)))
        numbers[list(labels)] = np.arange(1, len(labels) + 1)
        segments = numbers[stored]

    with naming(geometry.dicom_files[0]):
        headers = [header.read_header(file) for file in geometry.dicom_files]
        frames = [(dataset, frame) for dataset in headers for frame in frame_order(dataset)]
        segmentation = highdicom.seg.Segmentation(
            source_images=_stand_ins(frames, geometry),
            pixel_array=segments,
            segmentation_type="BINARY",
            segment_descriptions=[_describe(number, *label) for number, label in enumerate(labels.items(), 1)],
            series_instance_uid=highdicom.UID(),
            series_number=1000 + int(header.number(headers[0], "SeriesNumber", 0)) % 10**9,
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            manufacturer=_PRODUCT,
            manufacturer_model_name=_PRODUCT,
            software_versions=version(_PRODUCT),
            device_serial_number="0",
            content_label="SEGMENTATION",
            series_description=f"{_PRODUCT} segmentation",
            specific_character_set="ISO_IR 192",
            omit_empty_frames=False,
        )
        _refer_to_source(segmentation, frames)
        if geometry.placement is None:
            segmentation.PatientOrientation = None
            if len(frames) > 1:
                _index_by_time(segmentation)
            _add_nominal_planes(segmentation, geometry)
        headers[0].SOPClassUID = uid.SecondaryCaptureImageStorage  # highdicom copies only from classes it knows.
        try:
            segmentation.copy_patient_and_study_information(headers[0])
            content = io.BytesIO()
            segmentation.save_as(content, enforce_file_format=True)
        except Exception:
            raise UnusableError("has patient or study attributes too malformed to copy into a DICOM SEG") from None
    return content.getvalue()


def _describe(number: int, value: int, name: str) -> highdicom.seg.SegmentDescription:
    segment = highdicom.seg.SegmentDescription(
        segment_number=number,
        segment_label=(name or f"label {value}").replace("\\", "/").encode()[:64].decode(errors="ignore"),
        segmented_property_category=_TISSUE,
        segmented_property_type=_TISSUE,
        algorithm_type="AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            _PRODUCT, _ARTIFICIAL_INTELLIGENCE, version(_PRODUCT)
        ),
        display_color=highdicom.color.CIELabColor.from_rgb(*_COLOURS[(number - 1) % len(_COLOURS)]),
    )
    segment.SegmentDescription = f"{VALUE_NOTE}{value}"
    return segment


def _identifier(dataset: Dataset, keyword: str) -> str:
    if not (value := header.text(dataset, keyword)):
        raise UnusableError(f"has no {keyword} for a DICOM SEG to refer to; use the png or nifti format")
    return value


def _stand_ins(frames: list[Frame], geometry: Geometry) -> list[Dataset]:
    """One single-frame image for each frame. The last part of its instance UID is its place in `frames`, from 1."""
    source = frames[0][0]
    shared = dict.fromkeys(_REQUIRED_EVEN_IF_EMPTY, None) | {
        "StudyInstanceUID": _identifier(source, "StudyInstanceUID"),
        "SeriesInstanceUID": _identifier(source, "SeriesInstanceUID"),
        "Rows": source.Rows,
        "Columns": source.Columns,
        "LossyImageCompression": "01" if header.text(source, "LossyImageCompression") == "01" else "00",
    }
    is_placed = geometry.placement is not None
    if is_placed or len(frames) > 1:
        axes = header.orientation(source) if is_placed else None
        measures = header.frame_group(source, 0, "PixelMeasuresSequence")
        shared |= {
            "SOPClassUID": uid.CTImageStorage,
            "FrameOfReferenceUID": header.text(source, "FrameOfReferenceUID") or highdicom.UID(),
            "ImageOrientationPatient": _decimals(np.eye(3)[:2] if axes is None else axes[:2]),
            "PixelSpacing": _decimals(header.pixel_spacing(source) or (1, 1)),
            "SliceThickness": _decimals(
                header.number(measures, "SliceThickness", 0) or np.linalg.norm(geometry.affine[:3, 2])
            ),
        }
    else:
        shared["SOPClassUID"] = uid.SecondaryCaptureImageStorage
    stand_ins = []
    for place, (dataset, frame) in enumerate(frames, 1):
        stand_in = Dataset()
        for keyword, value in (shared | {"SOPInstanceUID": f"2.25.{place}"}).items():
            setattr(stand_in, keyword, value)
        if "FrameOfReferenceUID" in shared:  # highdicom orders frames from the highest down.
            stand_in.ImagePositionPatient = _decimals(header.position(dataset, frame) if is_placed else (0, 0, -place))
        stand_ins.append(stand_in)
    return stand_ins


def _decimals(values: object) -> list[str]:
    return [format_number_as_ds(float(value)) for value in np.ravel(np.asarray(values))]


def _refer_to_source(segmentation: Dataset, frames: list[Frame]) -> None:
    def point(reference: Dataset, dataset: Dataset) -> Dataset:
        reference.ReferencedSOPClassUID = header.sop_class(dataset)
        reference.ReferencedSOPInstanceUID = _identifier(dataset, "SOPInstanceUID")
        return reference

    groups = segmentation.PerFrameFunctionalGroupsSequence
    references = [group.DerivationImageSequence[0].SourceImageSequence[0] for group in groups]
    # All are looked up before any is changed, since highdicom shares them between segments.
    places = [int(reference.ReferencedSOPInstanceUID.rpartition(".")[2]) - 1 for reference in references]
    for reference, place in zip(references, places, strict=True):
        dataset, frame = frames[place]
        point(reference, dataset)
        if header.frame_count(dataset) > 1:
            reference.ReferencedFrameNumber = frame + 1
    files = [point(Dataset(), dataset) for dataset, frame in frames if frame == 0]
    segmentation.SourceImageSequence = segmentation.ReferencedSeriesSequence[0].ReferencedInstanceSequence = files


def _index_by_time(segmentation: Dataset) -> None:
    """Take out the frame of reference that a cine's stand-ins were lent."""
    del segmentation.FrameOfReferenceUID, segmentation.PositionReferenceIndicator
    segmentation.pop("DimensionOrganizationType", None)
    dimension = segmentation.DimensionIndexSequence[-1]
    dimension.DimensionIndexPointer = Tag("TemporalPositionIndex")
    dimension.FunctionalGroupPointer = Tag("FrameContentSequence")
    dimension.DimensionDescriptionLabel = "Frame"
    for group in segmentation.PerFrameFunctionalGroupsSequence:
        content = group.FrameContentSequence[0]
        content.TemporalPositionIndex = int(np.ravel(content.DimensionIndexValues)[-1])


def _add_nominal_planes(segmentation: Dataset, geometry: Geometry) -> None:
    """dcmqi reads no SEG without planes. These are a NIfTI mask's, and belong to no frame of reference."""
    shared = segmentation.SharedFunctionalGroupsSequence[0]
    shared.PlaneOrientationSequence = highdicom.PlaneOrientationSequence("PATIENT", (1, 0, 0, 0, 1, 0))
    shared.PixelMeasuresSequence = highdicom.PixelMeasuresSequence(geometry.itk_spacing or (1, 1), 1, 1)
    for group in segmentation.PerFrameFunctionalGroupsSequence:
        frame = group.FrameContentSequence[0].get("TemporalPositionIndex", 1) - 1
        group.PlanePositionSequence = highdicom.PlanePositionSequence("PATIENT", (0, 0, frame))
