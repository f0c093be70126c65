"""What every format of annotation hands over."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from monai_fss.io.geometry import Geometry
from monai_fss.io.guards import UnusableError

VOID = "(void)"
"""The name of pixels that were left unlabelled on purpose."""
VOID_VALUE = 2**16
"""A value for them, past that of any label."""

Renumbering = Mapping[int, int]
"""From an annotation's own values to those wanted. A label that is not in it is left out."""

Drawn = tuple[np.ndarray, Geometry]
"""Labels in the order of a file, (frames, rows, columns), and where they lie."""


@dataclass(frozen=True)
class Annotation:
    """A mask that says more than its pixels do.

    Attributes:
        names: the name of each of its values.
        draw: makes its labels, given the image's geometry if that is known. Without it, its file is a label map.
        is_numbered: whether the values are the annotator's, and not just the names' places in a list.
        per_class: whether it has a file for each name, in the order of `names`.
        lists_images: whether its data set says which images are labelled, so that it may hold others.
        needs_grid: whether it may cover less than its image.
        is_run: whether this product wrote it, from a support that showed just these labels.
    """

    names: Mapping[int, str]
    draw: Callable[[Geometry | None, Renumbering], Drawn] | None = None
    is_numbered: bool = False
    per_class: bool = False
    lists_images: bool = False
    needs_grid: bool = False
    is_run: bool = False


def paint(
    shape: tuple[int, ...], segments: Iterable[tuple[int, np.ndarray]], values: Renumbering, in_order: bool = False
) -> np.ndarray:
    """One label map from segments, each a wanted value and a bool mask.

    Where they overlap, the smaller shows. With `in_order` the later does, unless it would hide most of a smaller one.
    """
    peak = max(values.values(), default=0)
    labels, areas = np.zeros(shape, np.min_scalar_type(peak)), np.zeros(peak + 1, int)
    for value, mask in segments:
        under = labels[mask]
        areas[value] += len(under)
        stays = (areas > 0) & (areas < areas[value]) & (value > 0)
        if in_order:
            stays &= 2 * np.bincount(under, minlength=len(areas)) > areas
        stays[0] = False
        labels[mask] = np.where(stays[under], under, value)
    return labels


def renumber(labels: np.ndarray, named: Iterable[int], values: Renumbering) -> np.ndarray:
    """Give a label map the values wanted. Each of its own but 0 must be `named`."""
    known = {0, *named}
    held = np.unique(labels[labels != 0]).tolist()
    if strays := [value for value in held if value not in known]:
        raise UnusableError(f"holds the value {strays[0]}, which is none of its named labels")
    table = np.zeros(max(held, default=0) + 1, np.min_scalar_type(max(values.values(), default=0)))
    table[[0, *held]] = [values.get(value, 0) for value in (0, *held)]
    return table[labels]


def distinct_values(wishes: Iterable[int]) -> list[int]:
    """Each label's own value, or the lowest free one where that is taken, 0 or too large."""
    wishes, values = list(wishes), {}
    taken = set(wishes)
    free = (value for value in range(1, 2**16) if value not in taken)
    for wish in wishes:
        values[wish if 0 < wish < 2**16 and wish not in values else next(free)] = wish
    return list(values)
