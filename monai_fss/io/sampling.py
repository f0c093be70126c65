"""Picking evenly spread rows, columns and slices."""

from collections.abc import Sequence

import numpy as np


def middles(length: int, count: int) -> np.ndarray:
    """The middle index of each of ``count`` equal parts of ``length``."""
    return (2 * np.arange(count) + 1) * length // (2 * max(count, 1))


def nearest(plane: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Resize the first two axes by nearest neighbour, at a cost that does not depend on the size of ``plane``."""
    return plane.take(middles(plane.shape[0], shape[0]), axis=0).take(middles(plane.shape[1], shape[1]), axis=1)
