"""A volume with what was drawn on it, and which slices that was.

A label's slices may lie across any axis, adjacent or apart. Up to `MOST_CROSSING` may cross each other; each axis is
then walked alone, and their logits are averaged. A cine's frames are its slices. A blank slice counts as not drawn, and
only a mark of `EMPTY` says that the labels are not there.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage

from monai_fss.io.geometry import Geometry

EMPTY = 65535  # anywhere on a slice, says that the labels which are not drawn there are not there
MOST_CROSSING = 12  # slices of one label, if they lie across more than one axis
# A whole object is about as thick as it is wide, or it tapers. A slab that was cut out of one does neither.
THIN, BLUNT = 0.8, 0.7

Slices = dict[int, list[int]]  # indices, by the axis that they lie across
Box = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Drawing:
    """A volume or a cine, and its labels on some slices.

    Attributes:
        pixels: uint8 (D, H, W, C).
        mask: (D, H, W) label values, or `EMPTY`; 0 where nothing was drawn.
        is_whole: whether every slice counts as labelled, so that nothing is left to complete.
    """

    pixels: np.ndarray
    mask: np.ndarray
    geometry: Geometry
    is_whole: bool = False

    @property
    def spacing(self) -> tuple[float, float, float]:
        """Millimetres along (D, H, W), or else pixels. A cine's frames count as a pixel apart."""
        height, width = self.geometry.plane_spacing or (1.0, 1.0)
        return self.geometry.spacing or (min(height, width), height, width)

    @cached_property
    def boxes(self) -> dict[int, Box]:
        """The box round each label that was drawn, by its value."""
        return {value: box for value, box in enumerate(ndimage.find_objects(self.mask), 1) if box and value != EMPTY}

    @cached_property
    def slices(self) -> dict[int, Slices]:
        """The slices on which each label was drawn."""
        return {value: _drawn_slices(self.mask[box] == value, box) for value, box in self.boxes.items()}

    @cached_property
    def empty_slices(self) -> Slices:
        """The slices with a mark of `EMPTY`. They lie as the labels' slices do, unless they are filled with it."""
        if self.mask.max() < EMPTY:
            return {}
        marks = self.mask == EMPTY
        filled = {axis: np.flatnonzero(marks.all(_others(axis))).tolist() for axis in range(3)}
        if any(filled.values()):
            return filled
        box = bounding_box(marks)
        axes = {axis for slices in self.slices.values() for axis in slices}
        return _across(marks[box], box, *axes) if len(axes) == 1 else _drawn_slices(marks[box], box)

    def relabelled(self, values: Mapping[int, int]) -> Self:
        """Give the labels other values, and leave out those that get none."""
        values = {**values, EMPTY: EMPTY} if self.empty_slices else values
        table = np.zeros(EMPTY + 1, np.min_scalar_type(max(values.values(), default=0)))
        table[list(values)] = list(values.values())
        return replace(self, mask=table[self.mask])

    def is_partial(self) -> bool:
        """Whether this looks like a few slices of the objects, and not like all of them."""
        if not self.boxes or len(self.mask) == 1:
            return False
        drawn = np.flatnonzero(self.mask.any((1, 2)))
        # Nothing that is worth segmenting in a volume is one slice thick.
        if len(drawn) == 1 or (np.diff(drawn) > 1).any() or self.empty_slices:
            return True
        return all(map(self._is_cut_out, self.boxes))

    def _is_cut_out(self, value: int) -> bool:
        """Whether each run of a label's slices is one slice, or a thin slab with blunt ends."""
        (axis, indices), *crossing = self.slices[value].items()
        if crossing:
            return True
        box = self.boxes[value]
        areas = np.count_nonzero(self.mask[box] == value, _others(axis))
        width = min((box[other].stop - box[other].start) * self.spacing[other] for other in _others(axis))
        for run in np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1):
            own = areas[run - box[axis].start]
            ends = [own[end] for end in (0, -1) if 0 < run[end] < self.mask.shape[axis] - 1]
            is_thin = len(run) * self.spacing[axis] < THIN * width
            if len(run) > 1 and not (is_thin and ends and np.mean(ends) > BLUNT * own.max()):
                return False
        return True


def bounding_box(mask: np.ndarray, margin: int = 0) -> Box:
    """Return the box round a boolean mask that is not empty."""
    (box,) = ndimage.find_objects(mask.view(np.uint8))
    spans = zip(box, mask.shape, strict=True)
    return tuple(slice(max(span.start - margin, 0), min(span.stop + margin, length)) for span, length in spans)


def _drawn_slices(drawn: np.ndarray, box: Box) -> Slices:
    """The slices that hold the voxels ``drawn`` in a ``box``."""
    # Slices begin and end at once, so most of the drawing's faces look along their axis.
    faces = [np.count_nonzero(np.diff(drawn, axis=axis, prepend=False, append=False)) for axis in range(3)]
    parallel = _across(drawn, box, int(np.argmax(faces)))
    (count,) = map(len, parallel.values())
    most, left = min(count // 3, MOST_CROSSING), drawn.copy()
    crossing: Slices = {}
    for turn in range(most):
        areas = [np.count_nonzero(left, _others(axis)) for axis in range(3)]
        axis = int(np.argmax([each.max() for each in areas]))
        index = int(areas[axis].argmax())
        if (most - turn) * areas[axis][index] < areas[axis].sum():
            break
        crossing[axis] = sorted([*crossing.get(axis, []), box[axis].start + index])
        np.moveaxis(left, axis, 0)[index] = False
        if not left.any():
            return crossing
    return parallel


def _across(drawn: np.ndarray, box: Box, axis: int) -> Slices:
    return {axis: (box[axis].start + np.flatnonzero(drawn.any(_others(axis)))).tolist()}


def _others(axis: int) -> tuple[int, ...]:
    return tuple(other for other in range(3) if other != axis)
