"""Where a mask's grid lies in its image's.

A mask may follow nibabel's reading of its image's header or ITK's. It is refused if it lies on another grid, if it has
drawn voxels outside the image, or if it is reoriented and the two readings would put it on different voxels.
"""

from typing import NamedTuple

import numpy as np

from monai_fss.io.geometry import LPS_TO_RAS, Geometry, drift
from monai_fss.io.guards import UnusableError
from monai_fss.io.images.itk_geometry import itk_affine
from monai_fss.io.masks.rotation import settle_rotation

_AS_STORED = ((0, 1), (1, 1), (2, 1))
_AS_SLICER_LOADS = ((0, 1), (1, 1), (2, -1))  # It reverses the slices of a left-handed volume.


class _Fit(NamedTuple):
    """For each of a mask's axes, the image's axis and direction; then the image's voxel at which it starts."""

    orientation: tuple[tuple[int, int], ...]
    start: tuple[int, ...]


def align(labels: np.ndarray, own: Geometry, like: Geometry) -> np.ndarray:
    """Bring `labels` from the order of their own file into that of the image's.

    A mask with a placement may be stored in any orientation, and cropped to a part of the image's grid.
    """
    if own.placement is not None and (fit := _find_fit(own, like)):
        labels = _paste(labels, fit, like.stored_shape)
    elif own.placement is not None and like.placement is not None and _is_whole(own, like):
        # Scripts often save a mask's array with no affine. In a series, the order of its slices would be a guess.
        is_bare = _has_no_affine(own) or (_is_guessed(own) and _is_guessed(like))
        goes_by_index = not like.is_volume or (is_bare and len(like.dicom_files) < 2)
        if labels.shape != like.stored_shape or not goes_by_index:
            raise UnusableError("does not lie on its image: their origin, spacing or orientation differ")
    elif own.placement is None and len(like.dicom_files) > 1 and labels.shape == like.stored_shape:
        raise UnusableError("is a stack with no positions, so the order of its slices in the series is unknown")
    labels = settle_rotation(labels, own, like)
    if labels.shape != like.stored_shape:
        raise UnusableError(f"is {_size(labels.shape)}, but its image is {_size(like.stored_shape)}")
    return labels


def _find_fit(own: Geometry, like: Geometry) -> _Fit | None:
    """Where a mask lies. nibabel and ITK may read the image's header differently, and its writer followed one."""
    is_whole = _is_whole(own, like)
    if like.placement is None:  # Programs give a picture a spacing of their own, such as its dots per inch.
        grid = LPS_TO_RAS @ np.diag([*np.linalg.norm(own.affine[:3, :3], axis=0), 1])
        is_cropped = own.affine[:3, 3].any() and like.exif_orientation == 1
        return _fit(own.affine, grid, own, like) if is_whole or is_cropped else None
    if not is_whole and (_has_no_affine(own) or _is_guessed(own)):
        return None
    by_nibabel = _fit(own.affine, like.affine, own, like)
    if by_nibabel and by_nibabel.orientation != _AS_STORED and _is_guessed(own):
        return None
    if by_nibabel and by_nibabel.orientation == _AS_STORED and not own.follows_itk:
        return by_nibabel
    in_itk = itk_affine(like)
    by_itk = _fit(itk_affine(own), in_itk, own, like)
    if not by_nibabel or not by_itk or by_nibabel == by_itk:
        return by_nibabel or by_itk
    is_left_handed = np.linalg.det(in_itk) < 0
    if own.follows_itk and (
        by_itk.orientation == _AS_STORED or (is_left_handed and by_itk.orientation == _AS_SLICER_LOADS)
    ):
        return by_itk
    raise UnusableError(
        "is ambiguous: nibabel and ITK read its image's header differently, and would put it on different voxels. "
        "Save it with the image's own header and voxel order"
    )


def _fit(mask_affine: np.ndarray, image_affine: np.ndarray, own: Geometry, like: Geometry) -> _Fit | None:
    """None unless the mask's voxels coincide with the image's. One of the image's size must also cover it."""
    from nibabel.orientations import inv_ornt_aff, io_orientation

    to_image, shape = np.linalg.solve(image_affine, mask_affine), own.stored_shape[::-1]
    orientation = io_orientation(to_image)
    if np.isnan(orientation).any():
        return None
    from_reoriented, reoriented = (
        to_image @ inv_ornt_aff(orientation, shape),
        tuple(np.array(shape)[np.argsort(orientation[:, 0])]),
    )
    is_whole = _is_whole(own, like)
    start = np.zeros(3) if is_whole else np.rint(from_reoriented[:3, 3])
    from_reoriented[:3, 3] -= start
    if (is_whole and reoriented != like.stored_shape[::-1]) or drift(from_reoriented, reoriented) >= (
        0.5 if is_whole else 0.25
    ):
        return None
    return _Fit(tuple((int(axis), int(sign)) for axis, sign in orientation), tuple(map(int, start)))


def _paste(labels: np.ndarray, fit: _Fit, shape: tuple[int, int, int]) -> np.ndarray:
    from nibabel.orientations import apply_orientation

    reoriented, start = apply_orientation(labels.T, np.array(fit.orientation)).T, np.array(fit.start[::-1])
    if reoriented.shape == shape:
        return reoriented
    first, last = start.clip(0, shape), (start + reoriented.shape).clip(0, shape)
    pasted = np.zeros(shape, labels.dtype)
    pasted[tuple(map(slice, first, last, strict=True))] = reoriented[
        tuple(map(slice, first - start, last - start, strict=True))
    ]
    if outside := np.count_nonzero(reoriented) - np.count_nonzero(pasted):
        raise UnusableError(f"does not lie on its image: {outside:,} of its drawn voxels are outside it")
    return pasted


def _is_whole(own: Geometry, like: Geometry) -> bool:
    return sorted(own.stored_shape) == sorted(like.stored_shape)


def _has_no_affine(own: Geometry) -> bool:
    return any(np.array_equal(own.affine, blank) for blank in (np.eye(4), LPS_TO_RAS))


def _is_guessed(own: Geometry) -> bool:
    """Whether a header has no orientation, so that its placement is only nibabel's guess."""
    return bool(own.nifti_header and not own.nifti_header["qform_code"] and not own.nifti_header["sform_code"])


def _size(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape[::-1] if shape[0] > 1 else shape[:0:-1]))
