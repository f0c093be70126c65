"""How large each object of a mask is."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist

SIZES = ("area_px", "diameter_px", "area_mm2", "diameter_mm", "volume_mm3", "volume_ml")
_PIXEL_SIDES = np.array([[-0.5, 0], [0.5, 0], [0, -0.5], [0, 0.5]])


def size_columns(labels: Mapping[int, str] | None = None) -> list[str]:
    """The keys that `measure` returns: `SIZES`, once for each label and after its name if there are several."""
    return [prefix + size for prefix in _prefixes(labels) for size in SIZES]


def measure(
    mask: np.ndarray,
    spacing: Sequence[float] | None = None,
    labels: Mapping[int, str] | None = None,
    voxel_volumes: np.ndarray | None = None,
) -> dict[str, float | None]:
    """Area and diameter of each label, in pixels and, where ``spacing`` is known, in millimetres.

    The diameter is the longest line between two points of the label's outline, over all its components. For a volume,
    area and diameter are the largest in any slice.

    Args:
        mask: label values, (H, W) or (D, H, W).
        spacing: millimetres between pixels along the mask's axes. With H's and W's only, there is no volume.
        labels: mask value to name. With fewer than two, every value but 0 is the object.
        voxel_volumes: cubic millimetres of each voxel (D, H, W), in place of the product of ``spacing``.

    Returns:
        A value for each of `size_columns`; None where it cannot be known.
    """
    slices = mask.reshape(-1, *mask.shape[-2:])
    objects = (slices == value for value in labels) if labels and len(labels) > 1 else [slices != 0]
    sizes = (size for each in objects for size in _sizes(each, spacing, voxel_volumes))
    return dict(zip(size_columns(labels), sizes, strict=True))


def _prefixes(labels: Mapping[int, str] | None) -> list[str]:
    return [f"{name}_" for name in labels.values()] if labels and len(labels) > 1 else [""]


def _sizes(
    slices: np.ndarray, spacing: Sequence[float] | None, voxel_volumes: np.ndarray | None
) -> tuple[float | None, ...]:
    areas = [int(np.count_nonzero(plane)) for plane in slices]
    outlines = [_convex_outline(plane) for plane, area in zip(slices, areas, strict=True) if area]

    def diameter(pixel: Sequence[float]) -> float:
        longest = max((float(pdist(outline * pixel).max()) for outline in outlines), default=0.0)
        return round(longest, 3 if min(pixel) >= 0.01 else 9)  # A microscope's pixel may be under 0.001 mm.

    if spacing is None:
        return max(areas), diameter((1, 1)), None, None, None, None
    pixel_area = float(spacing[-2] * spacing[-1])
    volume = sum(areas) * pixel_area * float(spacing[0]) if len(slices) > 1 and len(spacing) == 3 else None
    if voxel_volumes is not None:
        volume = float(sum(voxel_volumes[index][slices[index]].sum() for index in np.flatnonzero(areas)))
    return (
        max(areas),
        diameter((1, 1)),
        max(areas) * pixel_area,
        diameter(spacing[-2:]),
        volume,
        volume and volume / 1000,
    )


def _convex_outline(plane: np.ndarray) -> np.ndarray:
    """(N, 2) corners of the hull round the midpoints of the pixels' sides. Only each row's two ends can be on it."""
    rows = np.flatnonzero(plane.any(axis=1))
    occupied = plane[rows]
    first, last = occupied.argmax(axis=1), plane.shape[1] - 1 - occupied[:, ::-1].argmax(axis=1)
    ends = np.concatenate([_bulges(rows, first, -1), _bulges(rows, last, 1)])
    points = (ends[:, None] + _PIXEL_SIDES).reshape(-1, 2)
    return points[ConvexHull(points).vertices]


def _bulges(rows: np.ndarray, columns: np.ndarray, outward: int) -> np.ndarray:
    """(N, 2) points of one side that stand out from their two neighbours. No other is a corner, and Qhull is slow."""
    slopes = np.r_[np.inf, outward * np.diff(columns) / np.diff(rows), -np.inf]
    return np.column_stack([rows, columns])[slopes[:-1] > slopes[1:]]
