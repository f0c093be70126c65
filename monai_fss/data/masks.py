"""Reading a mask into the frame of its image."""

from itertools import product

import numpy as np

from monai_fss.data.formats import Format
from monai_fss.data.geometry import LPS_TO_RAS, Geometry
from monai_fss.data.guards import UnusableError, naming
from monai_fss.data.mask_values import label_values
from monai_fss.data.pairing import bare_name
from monai_fss.data.pictures import read_picture, turn_upright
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
        return np.ascontiguousarray(like.upright(_fit(labels, own, like))), like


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


def _fit(labels: np.ndarray, own: Geometry, like: Geometry) -> np.ndarray:
    """Bring `labels` from the order of their own file into that of the image's."""
    if own.placement is not None and like.placement is not None:
        turned = _reorient(labels, own, like)
        if turned is not None:
            return turned
        # Scripts often save a mask's array with no affine. In a series, the order of its slices would be a guess.
        has_no_affine = any(np.array_equal(own.placement, blank) for blank in (np.eye(4), LPS_TO_RAS))
        if labels.shape == like.stored_shape and (not like.is_volume or (has_no_affine and len(like.dicom_files) < 2)):
            return labels
        if sorted(labels.shape) == sorted(like.stored_shape):
            raise UnusableError("does not lie on its image: their origin, spacing or orientation differ")
    if labels.shape == like.stored_shape:
        if own.placement is None and len(like.dicom_files) > 1:
            raise UnusableError("is a stack with no positions, so the order of its slices in the series is unknown")
        return labels
    # Its size shows that it was drawn in a program that ignores the photograph's EXIF rotation.
    if own.exif_orientation == 1 and turn_upright(labels, like.exif_orientation).shape == like.stored_shape:
        return turn_upright(labels, like.exif_orientation)
    raise UnusableError(f"is {_size(labels.shape)}, but its image is {_size(like.stored_shape)}")


def _reorient(labels: np.ndarray, own: Geometry, like: Geometry) -> np.ndarray | None:
    """`labels` with axes swapped and reversed to the image's, or None if the two grids are not the same."""
    from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation

    to_image = np.linalg.solve(like.affine, own.affine)
    turn = io_orientation(to_image)
    turned = apply_orientation(labels.T, turn)
    corners = np.array([(*corner, 1) for corner in product(*((0, length - 1) for length in turned.shape))]).T
    drift = to_image @ inv_ornt_aff(turn, labels.T.shape) @ corners - corners
    return turned.T if turned.T.shape == like.stored_shape and np.abs(drift).max() < 0.5 else None


def _size(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape[::-1] if shape[0] > 1 else shape[:0:-1]))
