"""From the network's small logits to a mask on the source image.

All of it is NumPy and Pillow, which run beside the network in other threads without taking its cores.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from scipy import ndimage
from scipy.special import expit, logit

from monai_fss.networks.components import label_components

CERTAIN = 6.0  # the logit given to what the clean-up decides
AS_SURE = 0.7  # a component stays if its mean logit is this share of the main one's: a nucleus may have several lobes
SURE = 1.5  # or this much, however much surer the main one is: a picture may hold two lesions


def clean_up(logits: ArrayLike, single_object: ArrayLike) -> np.ndarray:
    """In each slice, keep a flagged label's main component and any other that is sure, and fill their holes.

    Args:
        logits: (L, h, w) or (L, h, w, D).
        single_object: (L,) flags. A hole that holds another label is not filled.
    """
    cleaned = np.array(np.asarray(logits), dtype=np.float32)
    flagged = np.flatnonzero(np.asarray(single_object)).tolist()
    for planes in _slices(cleaned):
        for label in flagged:
            _keep_sure_components(planes, label)
    return cleaned


def restore_mask(logits: ArrayLike, shape: Sequence[int], values: Sequence[int] = (1,)) -> np.ndarray:
    """Return the (D, H, W) mask that (L, h, w) or (L, h, w, D) logits stand for.

    The logits are enlarged before the threshold, so that outlines are smooth. A pixel is an object where the labels'
    probabilities sum to over a half, and takes the entry of ``values`` for the likeliest.
    """
    mask = np.zeros(shape, np.min_scalar_type(max(values)))
    for planes, target in zip(_slices(np.asarray(logits, dtype=np.float32)), mask, strict=True):
        objectness = _objectness(planes)
        for box in ndimage.find_objects((objectness > 0).view(np.uint8)):
            rows, columns = map(_enlarge_span, box, objectness.shape, target.shape)
            window = target[rows, columns]
            window[:] = values[0]
            if len(values) > 1:
                enlarged = [_enlarge(plane, rows, columns, target.shape) for plane in planes]
                window[:] = np.take(values, np.argmax(enlarged, axis=0))
            window *= _enlarge(objectness, rows, columns, target.shape) > 0
    return mask


def restore_probabilities(logits: ArrayLike, shape: Sequence[int]) -> np.ndarray:
    """Return the (L, D, H, W) probabilities that `restore_mask` takes the same logits for."""
    whole = slice(0, shape[1]), slice(0, shape[2]), shape[1:]
    slices = _slices(np.asarray(logits, dtype=np.float32))
    probabilities = np.empty((slices.shape[1], *shape), np.float32)
    for index, label in np.ndindex(slices.shape[:2]):
        expit(_enlarge(slices[index, label], *whole), out=probabilities[label, index])
    return probabilities


def _slices(logits: np.ndarray) -> np.ndarray:
    """View logits as (D, L, h, w)."""
    return logits[None] if logits.ndim == 3 else np.moveaxis(logits, -1, 0)


def _objectness(planes: np.ndarray) -> np.ndarray:
    """The logit of "any label"."""
    return planes[0] if len(planes) == 1 else logit(expit(planes).sum(axis=0).clip(1e-6, 1 - 1e-6))


def _keep_sure_components(planes: np.ndarray, label: int) -> None:
    objects = _objectness(planes) > 0
    own = objects & (planes.argmax(axis=0) == label)
    if not own.any():
        return
    components, main = label_components(own, expit(planes[label]))
    means = np.bincount(components[own] - 1, planes[label][own]) / np.bincount(components[own] - 1)
    stays = means >= min(SURE, AS_SURE * means[main - 1], means[main - 1])  # among several labels, that can be < 0
    kept = np.r_[False, stays][components]
    planes[label][own & ~kept] = -CERTAIN
    planes[label][ndimage.binary_fill_holes(kept) & (_objectness(planes) <= 0)] = CERTAIN


def _enlarge_span(span: slice, small: int, large: int) -> slice:
    """The pixels of the large grid that a span of the small one can reach."""
    return slice(max((span.start - 1) * large // small, 0), min((span.stop + 1) * large // small + 1, large))


def _enlarge(plane: np.ndarray, rows: slice, columns: slice, shape: Sequence[int]) -> np.ndarray:
    """One window of the plane as it would be at ``shape``: most of a large photograph is background."""
    (height, width), (full_height, full_width) = plane.shape, shape
    box = (
        columns.start * width / full_width,
        rows.start * height / full_height,
        columns.stop * width / full_width,
        rows.stop * height / full_height,
    )
    size = (columns.stop - columns.start, rows.stop - rows.start)
    return np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR, box))
