"""A DICOM image, cine or series as frames of physical values."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from monai_fss.io.dicom import header
from monai_fss.io.dicom.pixels import decode_frames
from monai_fss.io.dicom.repeats import SAME_POSITION_MM, volumes_in_file
from monai_fss.io.dicom.values import as_frames, padding_range, physical
from monai_fss.io.formats import natural_order
from monai_fss.io.geometry import Geometry
from monai_fss.io.guards import UnusableError, check_size, naming
from monai_fss.io.images.frames import Frames

_SPLIT_IT = "convert it with dcm2niix, and give one 3D volume to a file"
_VOLUME_CLASS = re.compile(r"\b(CT|MR|PET|Positron|3D|Tomosynthesis|Volume)\b")
_SIEMENS_IMAGES_IN_MOSAIC = 0x0019100A


def open_dataset(path: Path, is_segmentation: bool = False) -> Dataset:
    """An image's attributes, within the size limits. Its pixel data is read when it is first used."""
    dataset = header.read_lazily(path)
    if not is_segmentation:
        _check_kind(dataset)
    if not dataset.get("Rows") or not dataset.get("Columns"):
        raise UnusableError(
            "is damaged or cut off, or is a DICOM file with no image" if path.stat().st_size else "is empty"
        )
    check_size(header.frame_count(dataset), dataset.Rows, dataset.Columns)
    return dataset


def _check_kind(dataset: Dataset) -> None:
    """Refuse a file whose frames are neither pictures nor the slices of one volume."""
    if kind := non_image_kind(dataset):
        raise UnusableError(f"is not an image but a {kind}")
    sop_class, words, count = header.sop_class(dataset), header.image_type(dataset), header.frame_count(dataset)
    if sop_class == uid.VLWholeSlideMicroscopyImageStorage or (count > 1 and "TotalPixelMatrixRows" in dataset):
        raise UnusableError("is part of a tiled whole-slide image: export the region that you need as a picture")
    is_siemens_mr = header.text(dataset, 0x00190010) == "SIEMENS MR HEADER"
    tiles = header.converted(dataset, _SIEMENS_IMAGES_IN_MOSAIC) if is_siemens_mr else None
    if "MOSAIC" in words or {"GRID", "VFRAME"} <= set(words) or (isinstance(tiles, int) and tiles > 1):
        raise UnusableError(f"is a mosaic, with many slices tiled in one picture: {_SPLIT_IT}")
    if count > 1 and (sop_class == uid.NuclearMedicineImageStorage or header.text(dataset, "Modality") == "NM"):
        is_one_volume = "RECON TOMO" in words and (dataset.get("NumberOfSlices") or count) == count
        if not is_one_volume or not header.number(dataset, "SpacingBetweenSlices", 0):
            raise UnusableError(
                "is a nuclear medicine file of projections, views, gates, time points or energy windows: "
                "only one reconstructed SPECT volume (RECON TOMO), with its spacing between slices, is read"
            )


def non_image_kind(dataset: Dataset) -> str | None:
    """What a file is, if it holds no image of the patient. `dataset` includes its pixel data, if it has any."""
    sop_class = header.sop_class(dataset)
    name = uid.UID(sop_class).name
    if sop_class == uid.MediaStorageDirectoryStorage:
        return "DICOMDIR"
    if sop_class in header.SEGMENTATION_CLASSES:
        return "DICOM segmentation"
    # Philips' XX_ files and MR spectra have rows and columns, but no pixels.
    has_pixels = dataset.get("Rows") and any(keyword in dataset for keyword in header.PIXEL_KEYWORDS)
    if is_image_class(dataset) or (has_pixels and sop_class != uid.RTDoseStorage):
        return None
    if name == sop_class:  # Without its series, an unknown class may be that of an image that was cut off.
        return "private DICOM file" if sop_class and header.text(dataset, "SeriesInstanceUID") else None
    return "DICOM report" if " SR " in name else f"DICOM {name.partition(' Storage')[0]} file"


def is_image_class(dataset: Dataset) -> bool:
    """Whether a file says that it is an image, whether or not its pixels are there."""
    name = uid.UID(header.sop_class(dataset)).name
    if "Storage" not in name:  # The class is given twice, and one may be damaged.
        name = uid.UID(header.text(dataset.file_meta, "MediaStorageSOPClassUID")).name
    return "Image Storage" in name


def read_dicom(files: Sequence[Path], size: int | None = None) -> Frames:
    """Read one file, or the slices of one series in any order."""
    if len(files) > 1:
        return _read_series(files)
    dataset = open_dataset(files[0])
    count = header.frame_count(dataset)
    geometry = Geometry(
        (count, dataset.Rows, dataset.Columns),
        is_volume=count > 1,
        pixel_spacing=header.pixel_spacing(dataset),
        itk_spacing=header.itk_spacing(dataset),
        dicom_files=tuple(files),
    )
    order, positions = frame_stack(dataset)
    if positions is not None:
        geometry = _placed(geometry, dataset, positions)
    decoded = list(decode_frames(dataset, size if count == 1 else None))
    frames = [physical(decoded[frame][0], dataset, frame) for frame in order]
    paddings = [padding_range(dataset, frame) for frame in order]
    return as_frames(np.stack(frames) if count > 1 else frames[0][None], geometry, dataset, paddings, decoded[0][1])


def frame_order(dataset: Dataset) -> list[int]:
    """The frames of one file, in the order in which `read_dicom` gives them."""
    return frame_stack(dataset)[0]


def frame_stack(dataset: Dataset) -> tuple[list[int], np.ndarray | None]:
    """A file's frames in order, and their positions (N, 3) unless it is a picture or a cine."""
    frames = list(range(header.frame_count(dataset)))
    positions = [header.position(dataset, frame) for frame in frames]
    if len(frames) > 1 and (cause := volumes_in_file(dataset)):
        raise UnusableError(f"holds several {cause}: {_SPLIT_IT}")
    axes = header.orientation(dataset)
    if axes is None or any(position is None for position in positions):
        is_slices = _VOLUME_CLASS.search(uid.UID(header.sop_class(dataset)).name) or "RECON TOMO" in header.image_type(
            dataset
        )
        if len(frames) > 1 and is_slices:
            raise UnusableError("is a volume that does not give the position and orientation of each slice")
        return frames, None
    if "PerFrameFunctionalGroupsSequence" in dataset and not all(
        _is_parallel(dataset, frame, dataset) for frame in frames
    ):
        raise UnusableError(f"holds several stacks, which differ in orientation or pixel spacing: {_SPLIT_IT}")
    if order := _spatial_order(axes, positions):
        return order, np.array(positions)[order]
    if np.ptp(np.array(positions) @ axes[2]) >= SAME_POSITION_MM:
        raise UnusableError(f"holds several volumes, with slices at the same positions: {_SPLIT_IT}")
    if not header.is_timed(dataset) and "PerFrameFunctionalGroupsSequence" not in dataset:
        raise UnusableError("has a position for its first frame, but neither a distance nor a time to the next")
    return frames, None


def _is_parallel(dataset: Dataset, frame: int, first: Dataset) -> bool:
    """Whether a frame has the orientation and the pixel spacing of the first frame of `first`."""
    axes, first_axes = header.orientation(dataset, frame), header.orientation(first)
    if axes is None or first_axes is None or not np.allclose(axes, first_axes, atol=0.01):
        return False
    return np.allclose(header.pixel_spacing(dataset, frame) or 0, header.pixel_spacing(first) or 0, rtol=0.005)


def _read_series(files: Sequence[Path]) -> Frames:
    files = sorted(files, key=lambda file: natural_order(file.as_posix()))
    with naming(files[0]):
        first = open_dataset(files[0])
    check_size(len(files), first.Rows, first.Columns)
    slices, positions, paddings = [], [], []
    for file in files:
        with naming(file):
            dataset = open_dataset(file)
            if (header.frame_count(dataset), dataset.Rows, dataset.Columns) != (1, first.Rows, first.Columns):
                raise UnusableError(f"is not a slice of the same size as {files[0].name}")
            positions.append(header.position(dataset))
            if positions[-1] is None or header.orientation(dataset) is None:
                raise UnusableError("is a slice whose position or orientation is missing or damaged")
            if not _is_parallel(dataset, 0, first):
                raise UnusableError(f"is not a slice of the same orientation and pixel spacing as {files[0].name}")
            slices.append(physical(next(decode_frames(dataset))[0], dataset, 0))
            paddings.append(padding_range(dataset, 0))
    order = _spatial_order(np.asarray(header.orientation(first)), positions)
    if order is None:
        raise UnusableError(
            "hold several slices at one position, and their headers do not tell which volume each belongs to: "
            "put each volume in a folder of its own"
        )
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
    return as_frames(values, _placed(geometry, first, np.array(positions)[order]), first, paddings)


def _spatial_order(axes: np.ndarray, positions: list[np.ndarray | None]) -> list[int] | None:
    """Parallel slices from first to last along their normal, unless two lie at one position."""
    heights = np.array(positions) @ axes[2]
    return None if (np.diff(np.sort(heights)) < SAME_POSITION_MM).any() else np.argsort(heights).tolist()


def _placed(geometry: Geometry, dataset: Dataset, positions: np.ndarray) -> Geometry:
    matrix, evenly_spaced = header.placement(dataset, positions)
    heights = () if evenly_spaced else tuple((positions @ np.asarray(header.orientation(dataset))[2]).tolist())
    return replace(geometry, placement=matrix, evenly_spaced=evenly_spaced, slice_heights=heights)
