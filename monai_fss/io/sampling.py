"""Picking rows, columns and slices."""

from collections.abc import Iterator, Sequence

import numpy as np

PIXELS_AT_ONCE = 1_000_000


def bands(height: int, width: int) -> Iterator[slice]:
    """Split the rows of a picture, so that work on one band at a time makes no copy of the whole."""
    step = max(PIXELS_AT_ONCE // width, 1)
    return (slice(top, min(top + step, height)) for top in range(0, height, step))


def middles(length: int, count: int) -> np.ndarray:
    """The middle index of each of ``count`` equal parts of ``length``."""
    return (2 * np.arange(count) + 1) * length // (2 * max(count, 1))


def nearest(plane: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Resize the first two axes by nearest neighbour, at a cost that does not depend on the size of ``plane``."""
    return plane.take(middles(plane.shape[0], shape[0]), axis=0).take(middles(plane.shape[1], shape[1]), axis=1)
