"""Reading a mask into the frame of its image."""

import numpy as np

from monai_fss.data.alignment import align
from monai_fss.data.formats import Format
from monai_fss.data.geometry import Geometry
from monai_fss.data.guards import UnusableError, naming
from monai_fss.data.mask_values import label_values
from monai_fss.data.pairing import bare_name
from monai_fss.data.pictures import read_picture
from monai_fss.data.reading import format_of, read_frames
from monai_fss.data.sources import PathLike, Source, as_source


def read_mask(source: Source | PathLike, like: Geometry | None = None) -> np.ndarray:
    """Read a mask as label values (D, H, W), 0 for background, in the frame of its image's `Scan.pixels`.

    Args:
        source: a mask file in any format that is read, DICOM SEG included, or a source from `pair_masks`.
        like: the geometry of its image. A volume's mask may be stored in another orientation.

    Raises:
        InputError: it cannot be read, or does not fit the image. Nothing is resized.
    """
    return read_mask_with_geometry(source, like)[0]


def read_mask_with_geometry(source: Source | PathLike, like: Geometry | None = None) -> tuple[np.ndarray, Geometry]:
    """`read_mask`, with the geometry of the result: `like`, or else the mask's own, to read a second mask like it."""
    source = as_source(source)
    with naming(source):
        format = format_of(source)
        if format is Format.PICTURE and (len(source.files) > 1 or (like and like.slices_by_name)):
            labels, own = _read_slices(source, like)
        else:
            labels, own = _read_stored(source, format, like)
        if like is None or like is own:
            return np.ascontiguousarray(own.upright(labels)), own
        return np.ascontiguousarray(like.upright(align(labels, own, like))), like


def _read_stored(source: Source, format: Format, like: Geometry | None) -> tuple[np.ndarray, Geometry]:
    path = source.files[0]
    if format is Format.DICOM:
        from monai_fss.data.seg_reading import is_segmentation, read_segmentation

        if is_segmentation(path):
            return read_segmentation(path, like)
    frames = read_picture(path, as_mask=True) if format is Format.PICTURE else read_frames(source)
    return label_values(frames.values, frames.is_lossy), frames.geometry


def _read_slices(source: Source, like: Geometry | None) -> tuple[np.ndarray, Geometry]:
    """Stack the pictures of a series' slices: by their names where those are the slices', or else in name order."""
    if like is None or not like.slices_by_name:
        raise UnusableError("are masks of single slices, whose order only their DICOM series can tell")
    frame_named = {bare_name(file.name): frame for frame, file in enumerate(like.dicom_files)}
    stems = [bare_name(file.name) for file in source.files]
    if all(name in frame_named for name in stems):
        frames = [frame_named[name] for name in stems]
    elif len(stems) == len(like.slices_by_name):
        frames = list(like.slices_by_name)
    else:
        raise UnusableError(
            f"cannot be matched to the {len(like.slices_by_name)} slices of the series, by name or count"
        )
    one_slice = Geometry((1, *like.stored_shape[1:]))
    masks = [read_mask(file, one_slice)[0] for file in source.files]
    labels = np.zeros(like.stored_shape, np.result_type(*{mask.dtype for mask in masks}))
    labels[frames] = masks
    return labels, like
