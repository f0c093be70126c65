"""Telling labels, which fill regions or draw lines, from a ramp: soft edges, probabilities, JPEG's ringing."""

from itertools import product

import numpy as np

from monai_fss.io.guards import MAX_LABELS

_MOST_PIXELS = 200_000  # A sample of this many decides.


def has_one_value(mask: np.ndarray) -> bool:
    """Whether it holds at most one value besides 0. That is far quicker than sorting its pixels."""
    peak = mask.max()
    return not peak or np.count_nonzero(mask) == np.count_nonzero(mask == peak)


def is_ramp(grey: np.ndarray) -> bool:
    """Whether most of the whole values in (D, H, W) between 0 and the highest only blend or speckle the others."""
    peak = grey.max()
    if peak <= MAX_LABELS:
        return False
    middle = np.flatnonzero((grey > 0) & (grey < peak))
    if len(middle) > _MOST_PIXELS:
        middle = middle[np.random.default_rng(0).integers(len(middle), size=_MOST_PIXELS)]
    places = np.unravel_index(middle, grey.shape)
    own = grey[places]
    values, value_of, counts = np.unique(own, return_inverse=True, return_counts=True)
    is_nearly_white = np.count_nonzero(values >= 240) >= 2 or 254 in values
    may_ring = peak <= 255 and is_nearly_white
    if len(values) <= 2 and not may_ring:
        return False

    def beside(*step: int) -> np.ndarray:
        """Each pixel's neighbour, 0 beyond the border."""
        moved = [place + each for place, each in zip(places, step, strict=True)]
        inside = np.all([(place >= 0) & (place < size) for place, size in zip(moved, grey.shape, strict=True)], axis=0)
        return np.where(inside, grey[tuple(place * inside for place in moved)], 0)

    def mean_by_value(of_pixels: np.ndarray) -> np.ndarray:
        return np.bincount(value_of, of_pixels) / counts

    steps = product((-1, 0, 1) if len(grey) > 1 else (0,), (-1, 0, 1), (-1, 0, 1))
    around = {step: beside(*step) for step in steps if any(step)}
    equal = np.sum([other == own for other in around.values()], axis=0)
    opposite = [(around[z, y, x], around[-z, -y, -x]) for z, y, x in around if (z, y, x).count(0) == 2]
    on_slope = np.any([(lower < own) & (own < higher) for lower, higher in opposite], axis=0)
    is_point = (counts == 1) & (mean_by_value(np.any(list(around.values()), axis=0)) == 0)  # a numbered click
    is_loose = (mean_by_value(on_slope) >= 0.5) | ((mean_by_value(equal) < 1) & ~is_point)
    if is_loose.mean() > 0.5:  # Slivers that are numbered in order look like a slope, but each number comes once.
        return bool(peak >= 255 or len(values) < peak - 1 or _count_regions(grey) > 1.25 * peak)
    is_flat = (around[0, 0, 1] == own) & (around[0, 1, 0] == own)
    if may_ring and _is_ringing(values, is_loose, mean_by_value(is_flat) >= 0.4):
        return True
    return len(values) > MAX_LABELS and _is_terraced(grey, len(values))


def _is_ringing(values: np.ndarray, is_loose: np.ndarray, is_flat: np.ndarray) -> bool:
    """Compression leaves lines and patches just over black and just under white, and nothing solid between."""
    is_between = (values > 40) & (values < 215)
    return bool(is_loose[is_between].all() and not is_flat.all())


def _is_terraced(grey: np.ndarray, distinct: int) -> bool:
    """An enlarged probability map is flat in steps, which keep rising or falling, and each level comes up again."""
    line = grey.ravel()
    runs = line[np.r_[True, line[1:] != line[:-1]]]
    rises = runs[1:] > runs[:-1]
    keeps_on = (rises[1:] == rises[:-1])[runs[1:-1] > 0]
    return bool(keeps_on.mean() >= 0.6 and _count_regions(grey) > 1.5 * distinct)


def _count_regions(grey: np.ndarray) -> int:
    from skimage.measure import label

    return label(grey.astype(np.int32), return_num=True)[1]


def plateaus(grey: np.ndarray, least_share: float = 0.05) -> np.ndarray:
    """The values but 0 of which more than a share of the marked pixels lie in even patches of 3 x 3, in order."""
    centre = grey[:, 1:-1, 1:-1]
    is_even = centre > 0
    for row, column in product(range(3), repeat=2):
        is_even &= centre == grey[:, row : row + centre.shape[1], column : column + centre.shape[2]]
    values, counts = np.unique(centre[is_even], return_counts=True)
    return values[counts > least_share * np.count_nonzero(grey)]
