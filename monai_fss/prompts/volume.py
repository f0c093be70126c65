"""Carrying what a prompt did to one slice through the volume."""

from collections.abc import Callable, Collection

import numpy as np
from scipy import ndimage

from monai_fss.inference.drawn.drawing import EMPTY, bounding_box

REACH = 3.0  # of a change's radius in its slice: how far across the slices it is followed
SPREAD = 0.7  # millimetres by which it may widen for each of those

Complete = Callable[[np.ndarray], np.ndarray]  # from (D, H, W) drawn slices, 1 or `EMPTY`, to the boolean mask


def carry(
    mask: np.ndarray,
    index: int,
    changed: np.ndarray,
    drawn: Collection[int],
    complete: Complete,
    spacing: tuple[float, float, float],
) -> None:
    """Change the other slices of a (D, H, W) boolean ``mask`` as one was, in place.

    Args:
        changed: the (H, W) pixels that a click added to that slice, or took from it.
        drawn: the slices that earlier prompts lie on. They stay as they are.
    """
    side = bool(mask[index][changed].any())
    drawing = np.zeros(mask.shape, np.uint16)
    is_whole_section = not (ndimage.binary_dilation(changed) & mask[index] & ~changed).any()
    if is_whole_section and not side and _remove_object(mask, index, changed, drawn):
        return
    if is_whole_section:  # it is then a thing of its own
        drawing[index] = changed
        wanted = complete(drawing)
    else:
        for each in {*drawn, index}:
            drawing[each] = mask[each] if mask[each].any() else EMPTY
        wanted = complete(drawing) == side
    is_new = is_whole_section and side and not _touches(mask, index, changed)
    reach = np.inf if is_new else REACH * np.sqrt(changed.sum() * spacing[1] * spacing[2] / np.pi) + spacing[0]
    if is_whole_section and not side:  # a click is in the middle of a mistake, which so is as deep on either side
        reach = min(reach, spacing[0] * min(_overhang(mask[index:], changed), _overhang(mask[index::-1], changed)))
    outside = ndimage.distance_transform_edt(~changed, spacing[1:])
    for step in (-1, 1):
        last, at = changed, index + step
        while last.any() and 0 <= at < len(mask) and at not in drawn and abs(at - index) * spacing[0] <= reach:
            wrong = wanted[at] & (mask[at] != side)
            wrong &= is_new | (outside <= SPREAD * abs(at - index) * spacing[0])
            components = ndimage.label(wrong)[0]
            last = wrong & np.isin(components, components[ndimage.binary_dilation(last)])
            mask[at][last] = side
            at += step


def _overhang(slices: np.ndarray, section: np.ndarray) -> int:
    """For how many of ``slices`` after the first the mask goes on behind a ``section`` of that."""
    return next((count for count, plane in enumerate(slices[1:]) if not plane[section].any()), len(slices) - 1)


def _touches(mask: np.ndarray, index: int, section: np.ndarray) -> bool:
    return any((mask[at] & section).any() for at in (index - 1, index + 1) if 0 <= at < len(mask))


def _remove_object(mask: np.ndarray, index: int, section: np.ndarray, drawn: Collection[int]) -> bool:
    """Remove the object that had this ``section``, unless that was only its tip, or it shows on a drawn slice."""
    before = mask.copy()
    before[index] |= section
    box = bounding_box(before)
    components = ndimage.label(before[box])[0]
    own = np.isin(components, components[index - box[0].start][section[box[1:]]])
    areas = np.zeros(len(mask), int)
    areas[box[0]] = np.count_nonzero(own, axis=(1, 2))
    if 2 * section.sum() < areas.max() or areas[[each for each in drawn if each != index]].any():
        return False
    mask[box][own] = False
    return True
