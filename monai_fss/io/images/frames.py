"""What each format's decoder hands over."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from monai_fss.io.geometry import Geometry

Extent = tuple[float, float, float, float]
Range = tuple[float, float]


@dataclass(frozen=True)
class Frames:
    """A file's values, before any scaling for display.

    Attributes:
        values: (frames, rows, columns, channels) in the file's order, in physical units where it has them.
        bits: the depth that the file declares, which may be less than its data type's.
        window: the file's own map from values to 0..255.
        inverted: whether low values are shown white.
        is_lossy: whether compression has changed the values, so that they cannot be labels.
        extent: for frames decoded at reduced size, the part of them (left, top, right, bottom) that the picture fills.
        padding: ranges of values (lowest, highest), in rising order, that only fill what is outside the field of view.
        is_hounsfield: whether the file says that its values are a CT's.
        are_timed: whether the header gives its channels a step in time, so that they may be time points.
    """

    values: np.ndarray
    geometry: Geometry
    bits: int = 16
    window: Callable[[np.ndarray], np.ndarray] | None = None
    inverted: bool = False
    is_lossy: bool = False
    extent: Extent | None = None
    padding: tuple[Range, ...] = ()
    is_hounsfield: bool = False
    are_timed: bool = False


def could_be_colours(values: np.ndarray) -> bool:
    """Whether the last axis, of which no header says what it is, holds the levels of RGB or RGBA and not channels."""
    if values.shape[-1] != 3 and not (values.shape[-1] == 4 and could_be_alpha(values[..., 3])):
        return False
    if values.dtype == np.uint8:
        return True
    peak = values.max()
    return bool(values.min() >= 0 and (peak <= 1 or (peak <= 255 and not (values % 1).any())))


def could_be_alpha(values: np.ndarray) -> bool:
    """Most of what is not transparent is opaque."""
    return bool(2 * np.count_nonzero(values == values.max()) >= np.count_nonzero(values))


def rescale(stored: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    """``stored * slope + intercept``, kept in 16 bits where that is exact, which halves a CT's memory."""
    if slope == 1 and intercept == 0:
        return stored
    if slope == 1 and intercept.is_integer() and stored.dtype.kind in "iu":
        low, high = int(stored.min()) + intercept, int(stored.max()) + intercept
        if max(abs(low), abs(high), abs(intercept)) < 2**15:
            return stored.astype(np.int16) + np.int16(intercept)
    return stored.astype(np.float32) * np.float32(slope) + np.float32(intercept)
