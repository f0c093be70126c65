"""From the network's small logits to a mask on the source image.

All of it is NumPy and Pillow, which run beside the network in other threads without taking its cores.
"""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from scipy import ndimage
from scipy.special import expit, logit

from monai_fss.io.sampling import bands
from monai_fss.networks.components import label_components
from monai_fss.transforms.edges import BLOCK, edge_pull

Box = tuple[slice, slice]

MARGIN = 2  # logits, as far as an edge can pull an outline
BAND = 1024  # logits along the side of what is enlarged at once
CERTAIN = 6.0  # the logit given to what the clean-up decides
AS_SURE = 0.7  # a component stays if its mean logit is this share of the main one's: a nucleus may have several lobes
SURE = 1.5  # or this much, however much surer the main one is: a picture may hold two lesions


def clean_up(logits: ArrayLike, single_object: ArrayLike) -> np.ndarray:
    """In each slice, keep a flagged label's main component and any other that is sure, and fill their holes.

    Args:
        logits: (L, h, w) or (L, h, w, D).
        single_object: (L,) flags. A hole that holds another label is not filled.
    """
    flagged = np.flatnonzero(np.asarray(single_object)).tolist()
    cleaned = np.array(_floats(logits), copy=bool(flagged) or None)
    for planes in _slices(cleaned):
        for label in flagged:
            _keep_sure_components(planes, label)
    return cleaned


def restore_mask(
    logits: ArrayLike, shape: Sequence[int], values: Sequence[int] = (1,), pixels: np.ndarray | None = None
) -> np.ndarray:
    """Return the (D, H, W) mask that (L, h, w) or (L, h, w, D) logits stand for.

    The logits are enlarged before the threshold, so that outlines are smooth. A pixel is an object where the labels'
    probabilities sum to over a half, and takes the entry of ``values`` for the likeliest. With a picture's own
    (H, W, C) ``pixels``, an outline moves onto a clear edge in them.
    """
    mask = np.zeros(shape, np.min_scalar_type(max(values)))
    for planes, target in zip(_slices(_floats(logits)), mask, strict=True):
        objectness = _objectness(planes)
        for near, rows, columns in _blocks(objectness, target.shape, BAND if pixels is None else BLOCK):
            window = target[rows, columns]
            present = np.flatnonzero([plane[near].max() > -CERTAIN for plane in planes]) if len(values) > 1 else [0]
            window[:] = values[present[0]] if len(present) else 0
            if len(present) > 1:
                likeliest = np.argmax(
                    [_enlarge(planes[label], rows, columns, target.shape) for label in present], axis=0
                )
                window[:] = np.take(values, present)[likeliest]
            pull = 0 if pixels is None else _pull(objectness, near, rows, columns, pixels)
            window *= _enlarge(objectness, rows, columns, target.shape) + pull > 0
    return mask


def restore_probabilities(logits: ArrayLike, shape: Sequence[int], pixels: np.ndarray | None = None) -> np.ndarray:
    """Return the (L, D, H, W) probabilities that `restore_mask` takes the same logits for."""
    slices = _slices(_floats(logits))
    restored = np.empty((slices.shape[1], *shape), np.float32)
    for index, label in np.ndindex(slices.shape[:2]):
        for rows in bands(*shape[1:]):
            restored[label, index, rows] = _enlarge(slices[index, label], rows, slice(0, shape[2]), shape[1:])
    if pixels is not None:
        objectness = _objectness(slices[0])
        for near, rows, columns in _blocks(objectness, shape[1:], BLOCK):
            restored[:, 0, rows, columns] += _pull(objectness, near, rows, columns, pixels)
    return expit(restored, out=restored)


def _blocks(objectness: np.ndarray, shape: Sequence[int], step: int) -> Iterator[tuple[Box, slice, slice]]:
    """Yield the blocks in and round objects: each among the logits, with a margin, and then at ``shape``."""
    for box in ndimage.find_objects((objectness > 0).view(np.uint8)):
        ends = [(max(span.start - MARGIN, 0), span.stop + MARGIN) for span in box]
        for down, across in product(
            *([slice(at, min(at + step, end)) for at in range(start, end, step)] for start, end in ends)
        ):
            near = (
                slice(max(down.start - MARGIN, 0), down.stop + MARGIN),
                slice(max(across.start - MARGIN, 0), across.stop + MARGIN),
            )
            rows, columns = _scaled((down, across), objectness.shape, shape)
            if rows.start < rows.stop and columns.start < columns.stop and objectness[near].max() > 0:
                yield near, rows, columns


def _scaled(box: Box, small: Sequence[int], large: Sequence[int]) -> Box:
    rows, columns = (
        slice(min(span.start * b // a, b), min(span.stop * b // a, b))
        for span, a, b in zip(box, small, large, strict=True)
    )
    return rows, columns


def _pull(objectness: np.ndarray, near: Box, rows: slice, columns: slice, pixels: np.ndarray) -> np.ndarray | float:
    """What the image's edges add to the logits of one of `_blocks`."""
    if objectness[near].min() > 0:
        return 0.0
    around = _scaled(near, objectness.shape, pixels.shape[:2])
    pull = edge_pull(_enlarge(objectness, *around, pixels.shape[:2]), pixels[around])
    top, left = around[0].start, around[1].start
    return 0.0 if pull is None else pull[rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]


def _floats(logits: ArrayLike) -> np.ndarray:
    """Half precision stays, as the logits of a large image in tiles need it to."""
    logits = np.asarray(logits)
    return logits if logits.dtype == np.float16 else logits.astype(np.float32, copy=False)


def _slices(logits: np.ndarray) -> np.ndarray:
    """View logits as (D, L, h, w)."""
    return logits[None] if logits.ndim == 3 else np.moveaxis(logits, -1, 0)


def _objectness(planes: np.ndarray) -> np.ndarray:
    """The logit of "any label"."""
    if len(planes) == 1:
        return planes[0]
    objectness = np.empty_like(planes[0])
    for rows in bands(*objectness.shape):
        objectness[rows] = logit(expit(planes[:, rows].astype(np.float32, copy=False)).sum(0).clip(1e-6, 1 - 1e-6))
    return objectness


def _keep_sure_components(planes: np.ndarray, label: int) -> None:
    for box in ndimage.find_objects((_objectness(planes) > 0).view(np.uint8)):  # a large image may hold one speck
        _keep_in_box(planes[:, *box], label)


def _keep_in_box(planes: np.ndarray, label: int) -> None:
    own = _objectness(planes) > 0
    if len(planes) > 1:
        own &= planes.argmax(axis=0) == label
    if not own.any():
        return
    components, main = label_components(own, expit(planes[label], dtype=np.float32))
    means = np.bincount(components[own] - 1, planes[label][own]) / np.bincount(components[own] - 1)
    stays = means >= min(SURE, AS_SURE * means[main - 1], means[main - 1])  # among several labels, that can be < 0
    kept = np.r_[False, stays][components]
    planes[label][own & ~kept] = -CERTAIN
    planes[label][ndimage.binary_fill_holes(kept) & (_objectness(planes) <= 0)] = CERTAIN


def _enlarge(plane: np.ndarray, rows: slice, columns: slice, shape: Sequence[int]) -> np.ndarray:
    """One window of the plane as it would be at ``shape``: most of a large photograph is background."""
    (height, width), (full_height, full_width) = plane.shape, shape
    left, right = columns.start * width / full_width, columns.stop * width / full_width
    top, bottom = rows.start * height / full_height, rows.stop * height / full_height
    reach = 2 + max(height // full_height, width // full_width)  # Pillow would copy all of a large plane each time
    x, y = max(int(left) - reach, 0), max(int(top) - reach, 0)
    part = Image.fromarray(plane[y : int(bottom) + reach, x : int(right) + reach].astype(np.float32, copy=False))
    size = (columns.stop - columns.start, rows.stop - rows.start)
    return np.asarray(part.resize(size, Image.Resampling.BILINEAR, (left - x, top - y, right - x, bottom - y)))
