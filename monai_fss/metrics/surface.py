"""The edges of masks, and the distance between them."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree


def edge(mask: np.ndarray, at_frame: bool = True) -> np.ndarray:
    """The pixels of a bool mask that share a side with the background or, if ``at_frame``, with the frame."""
    padded = np.full(np.add(mask.shape, 2), not at_frame)
    padded[(slice(1, -1),) * mask.ndim] = mask
    inside = mask.copy()
    for axis in range(mask.ndim):
        for shift in (slice(None, -2), slice(2, None)):
            inside &= padded[tuple(shift if other == axis else slice(1, -1) for other in range(mask.ndim))]
    return mask ^ inside


def diagonal(shape: Sequence[int], spacing: Sequence[float] | None = None) -> float:
    """The longest distance between two pixels of an image."""
    return math.hypot(*((np.array(shape) - 1) * (spacing or 1)))


def compute_hd95(predicted: np.ndarray, true: np.ndarray, spacing: Sequence[float] | None = None) -> float:
    """The 95th-percentile Hausdorff distance between two bool masks, 2D or 3D, in the unit of ``spacing``.

    It equals MONAI's ``compute_hausdorff_distance(percentile=95)``, which spends most of its time on cropping and
    erosion. Where that has no finite value, this gives 0 for two empty masks and the image's diagonal for one, so
    that a miss counts against a mean and does not drop out of it.
    """
    found = predicted.any(), true.any()
    if not all(found):
        return diagonal(true.shape, spacing) if any(found) else 0.0
    ours, theirs = (_edge_points(mask) * (spacing or 1.0) for mask in (predicted, true))
    return max(_directed_95(ours, theirs), _directed_95(theirs, ours))


def _edge_points(mask: np.ndarray) -> np.ndarray:
    """(N, dimensions) coordinates. Only the mask's box is searched, which is little of a volume."""
    corner = []
    for axis in range(mask.ndim):
        used = np.flatnonzero(mask.any(axis=tuple(other for other in range(mask.ndim) if other != axis)))
        mask = mask[(slice(None),) * axis + (slice(used[0], used[-1] + 1),)]
        corner.append(used[0])
    return np.column_stack(np.unravel_index(np.flatnonzero(edge(mask)), mask.shape)) + corner


def _directed_95(points: np.ndarray, targets: np.ndarray) -> float:
    distances, _ = KDTree(targets, leafsize=32, balanced_tree=False).query(points)
    return float(np.percentile(distances, 95))
