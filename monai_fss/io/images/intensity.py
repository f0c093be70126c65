"""From a file's values to the 256 levels that the encoder was trained on.

An 8-bit picture keeps its levels, even if it was widened to 16 bits or to floats. CT is recognised by its Hounsfield
units and gets `CT_CURVE`, so a slice looks the same alone as in its series. Other grey values are scaled between
`PERCENTILES` of the whole volume, and other colours by their maximum.

Several channels are each scaled so, and mixed by `CHANNEL_COLOURS`. Three colours cannot hold all of four channels:
where the first and third rise by as much as the second and fourth fall, the mix stays the same.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from monai_fss.io.images.frames import Frames, Range

Curve = Callable[[np.ndarray], np.ndarray]

# Hounsfield units and their levels: most go to soft tissue, and the rest keep lung and bone from being flat.
CT_CURVE = ((-1000, -160, 240, 1500), (0, 32, 232, 255))
PERCENTILES = (0.5, 99.5)
# The red, green and blue of each channel, by their number. Where all are equal, the mix is that grey.
# Four are equally bright, and over 60 degrees apart, which takes shares below zero.
CHANNEL_COLOURS = {
    2: np.array([(1, 0.5, 0), (0, 0.5, 1)], np.float32),
    3: np.eye(3, dtype=np.float32),
    4: np.array([(0.6, 0.25, -0.1), (0.05, 0.65, 0.05), (-0.1, 0.25, 0.6), (0.45, -0.15, 0.45)], np.float32),
}
_SAMPLE_SIZE = 500_000


def display_map(frames: Frames) -> Curve:
    """The one function that takes every slice of `frames` to uint8. Channels are scaled each alone, and mixed."""
    if not frames.geometry.channels:
        return _level_map(frames)
    count = frames.values.shape[-1]
    maps = [_level_map(replace(frames, values=frames.values[..., index, None])) for index in range(count)]

    def to_colours(part: np.ndarray) -> np.ndarray:
        # No matrix product, whose threads would compete with the network's.
        shares = (maps[index](part[..., index, None]) * colour for index, colour in enumerate(CHANNEL_COLOURS[count]))
        return np.rint(sum(shares)).clip(0, 255).astype(np.uint8)

    return to_colours


def _level_map(frames: Frames) -> Curve:
    values = frames.values
    curve = _choose_curve(frames)
    if curve is None:
        if values.dtype == np.uint8 and not frames.inverted and not frames.padding:
            return np.asarray
        curve = _line(0, 255)

    def to_levels(part: np.ndarray) -> np.ndarray:
        levels = np.rint(np.nan_to_num(curve(part))).astype(np.uint8)
        levels = 255 - levels if frames.inverted else levels
        return levels * ~_is_padding(part, frames.padding) if frames.padding else levels

    if values.dtype.kind not in "iu" or values.itemsize > 2:
        return to_levels
    # Negative values index the table from its end, which is where the cast puts them.
    table = to_levels(np.arange(256**values.itemsize).astype(values.dtype))
    return lambda part: table[part]


def _is_padding(values: np.ndarray, ranges: tuple[Range, ...]) -> np.ndarray:
    lowest, highest = np.transpose([(-np.inf, -np.inf), *ranges])
    return values <= np.maximum.accumulate(highest)[np.searchsorted(lowest, values, "right") - 1]


def _line(black: float, white: float) -> Curve:
    return lambda values: np.interp(values, (black, white if white > black else black + 1), (0, 255))


def _ct_curve(values: np.ndarray) -> np.ndarray:
    return np.interp(values, *CT_CURVE)


def _choose_curve(frames: Frames) -> Curve | None:
    """None where the values are levels already."""
    values, geometry = frames.values, frames.geometry
    grey = values.shape[-1] == 1
    if frames.is_hounsfield:  # Whatever its window, so that a slice looks the same alone as in its series.
        return _ct_curve
    # A scan's curve comes from its values alone: a NIfTI copy has no window and no modality, and must look the same.
    is_scan = bool(geometry.channels) or (grey and geometry.placement is not None and geometry.shape[0] > 1)
    if not is_scan and frames.window:
        return frames.window
    if not is_scan and values.dtype == np.uint8 and frames.bits >= 8:
        return None
    sample = _sample(geometry.upright(values), frames.padding)
    if not is_scan and sample.min() >= 0 and (white := _white_level(sample, values, frames.bits)):
        return _line(0, white)
    if not grey:
        return _line(min(0, sample.min()), sample.max())
    if _is_hounsfield(sample):
        return _ct_curve
    black, white = np.percentile(sample, PERCENTILES)
    return _line(black, white) if white > black else _line(sample.min(), sample.max())


def _sample(slices: np.ndarray, padding: tuple[Range, ...]) -> np.ndarray:
    """Finite values from a regular grid. Taken on upright slices, it does not depend on the file's orientation."""
    long_axes = [length > 16 for length in slices.shape[:3]]
    step = int(np.ceil((slices.size / _SAMPLE_SIZE) ** (1 / max(1, sum(long_axes)))))
    sample = slices[tuple(slice(None, None, step if long else 1) for long in long_axes)].astype(np.float64).ravel()
    sample = sample[np.isfinite(sample) & ~_is_padding(sample, padding)]
    return sample if sample.size else np.zeros(1)


def _white_level(sample: np.ndarray, values: np.ndarray, bits: int) -> float | None:
    """The value of white, if this is an 8-bit picture in a wider type."""
    brightest = sample.max()
    if bits < 8:
        return 2**bits - 1
    if values.dtype.kind in "fb" and brightest <= 1:
        return 1
    if brightest <= 255:
        return 255
    # Programs widen by shifting the bits, or by scaling to the full range.
    for white in (255 << (bits - 8), 2**bits - 1):
        if brightest <= white and np.abs(np.rint(sample * 255 / white) * white / 255 - sample).max() < 1:
            return white
    return None


def _is_hounsfield(sample: np.ndarray) -> bool:
    """CT reaches well below zero, and most of it is air, lung or soft tissue. MR is positive, or standardised."""
    inside = sample[sample > -1100]  # Scanners pad the corners with lower values.
    if not inside.size or np.percentile(inside, 0.5) > -50:
        return False
    return bool(np.mean((inside < -600) | (np.abs(inside) < 200)) > 0.5)
