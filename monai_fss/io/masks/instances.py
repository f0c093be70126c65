"""Telling masks that number their objects, such as nuclei, from masks whose values are classes, such as organs.

The whole folder decides. The values must be single connected regions of similar size, and one of these must hold:

- a mask has over 255 values, or is a picture with over 32 separate objects;
- of several masks numbered from 1, the fullest has 5 or more, and the counts vary more than a missing class explains;
- of several with random colours or one count for all, the fullest has 5 or more, and values seldom come back;
- a lone mask has over 32 values, or is a picture of separate objects numbered from 1 to 14 or more;
- true masks have 3 or more separate objects, and the predictions are binary or count further.

Labels that a file names, or that ``--labels`` picks, are never merged.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from monai_fss.io.guards import MAX_LABELS
from monai_fss.io.masks.ramps import has_one_value

_FEWEST_OBJECTS = 5  # With fewer, 1, 2, 3 may as well be an organ, its tumour and its cyst.
_MOST_CLASSES = 255
_USUAL_CLASSES = 13


@dataclass(frozen=True, eq=False, slots=True)
class Layout:
    """The values of one mask, and how they lie in it.

    Attributes:
        values: in order, without 0.
        has_objects: there are three or more, each is one connected component, and they are of similar size.
        are_apart: those hardly touch each other.
    """

    values: tuple[int, ...]
    is_volume: bool = False
    has_objects: bool = False
    are_apart: bool = False

    @classmethod
    def of(cls, mask: np.ndarray) -> Layout:
        """Measure (D, H, W) label values."""
        peak, is_volume = mask.max(), len(mask) > 1
        if has_one_value(mask):
            return cls((int(peak),) if peak else (), is_volume)
        distinct, sizes = np.unique(mask[mask != 0], return_counts=True)
        values = tuple(distinct.tolist())
        is_crowded = len(values) > (_MOST_CLASSES if is_volume or peak > len(values) else MAX_LABELS)
        if len(values) < 3 or not (is_crowded or _are_similar(sizes)):
            return cls(values, is_volume)
        from skimage.measure import label

        if label(mask, return_num=True)[1] > 1.25 * len(values):
            return cls(values, is_volume)
        borders = mask[..., 1:] != mask[..., :-1]
        between = borders & (mask[..., 1:] != 0) & (mask[..., :-1] != 0)
        return cls(values, is_volume, True, bool(5 * np.count_nonzero(between) < np.count_nonzero(borders)))

    @property
    def counts_from_one(self) -> bool:
        return self.values == tuple(range(1, len(self.values) + 1))


def _are_similar(sizes: np.ndarray) -> bool:
    """Among organs, most pixels belong to ones that are far larger than the median."""
    return bool(sizes[sizes > 4 * np.median(sizes)].sum() < sizes.sum() / 2)


def _show_objects(masks: Iterable[Layout], apart: bool = False) -> bool:
    """Whether most masks with several values hold similar objects. Vertebrae and teeth do too, and are classes."""
    verdicts = [mask.has_objects and (mask.are_apart or not apart) for mask in masks if len(mask.values) > 2]
    return 2 * sum(verdicts) > len(verdicts)


def may_be_instances(folder: Iterable[Layout]) -> bool:
    """Whether the masks hold separate, similar objects, and are not all of the same few values, as two kidneys are."""
    masks = [mask for mask in folder if mask.values]
    recur = len(masks) > 1 and len({mask.values for mask in masks}) == 1 and len(masks[0].values) < _FEWEST_OBJECTS
    return _show_objects(masks, apart=True) and not recur


def are_instances(folder: Iterable[Layout]) -> bool:
    """Whether the values of these masks number objects of one class. Classes come back in mask after mask."""
    masks = [mask for mask in folder if mask.values not in ((), (255,))]
    if not _show_objects(masks):
        return False
    fullest = max(masks, key=lambda mask: len(mask.values))
    most, counts = len(fullest.values), [len(mask.values) for mask in masks]
    is_picture, count_from_one = not fullest.is_volume, all(mask.counts_from_one for mask in masks)
    if most > (MAX_LABELS if is_picture and fullest.are_apart else _MOST_CLASSES):
        return True
    if most < _FEWEST_OBJECTS:
        return False
    if len(masks) == 1:
        if most > MAX_LABELS:
            return is_picture or fullest.are_apart
        return most > _USUAL_CLASSES and is_picture and fullest.are_apart and count_from_one
    if count_from_one:  # up to a number that varies more than a missing class would explain
        return 2 * min(counts) <= most or len(set(counts)) > (1 if is_picture and most > _USUAL_CLASSES else 2)
    distinct = len({value for mask in masks for value in mask.values})  # random colours, or one count for all masks
    seldom_repeat = distinct > MAX_LABELS or (is_picture and distinct >= 0.8 * sum(counts))
    return distinct >= 1.5 * most and seldom_repeat
