"""From the pixels of a mask file to label values.

A 1-bit or 0/65535 mask gives 255, and a palette its indices. A few colours give their grey levels (red 76, green 150,
blue 29), so two colours of one grey level are refused. Many colours are numbered.
"""

import numpy as np

from monai_fss.io.guards import MAX_LABELS, UnusableError
from monai_fss.io.masks.instances import Layout
from monai_fss.io.masks.ramps import has_one_value, is_ramp, plateaus

_LUMA = np.array([0.299, 0.587, 0.114])
_ROUNDING = 0.01  # NIfTI's scale factor leaves whole numbers slightly off.
_WHITE_16_BIT = 65535
_NOT_WHOLE = "has labels that are not whole numbers: resample masks by nearest neighbour"
_BLENDED = "has several labels whose edges are blended: save it as PNG, and resize it by nearest neighbour"


def label_values(values: np.ndarray, is_lossy: bool = False, *, are_labels: bool = False) -> np.ndarray:
    """Labels (D, H, W) from a mask's values (D, H, W, C).

    Each whole value is a label. A ramp of values, from JPEG, soft edges or probabilities, is one object, thresholded at
    half its maximum. With `are_labels`, for a file that names its labels, nothing is taken for a ramp.

    Raises:
        UnusableError: it is no mask, or a threshold would lose one of several labels.
    """
    if values.shape[-1] in (2, 4):
        values = _apply_alpha(values[..., :-1], values[..., -1:])
    if values.shape[-1] == 3 and not ((values[..., 0] == values[..., 1]) & (values[..., 1] == values[..., 2])).all():
        return _from_colours(values, is_lossy)
    grey = values[..., 0]
    if grey.dtype.kind == "f":
        grey = np.nan_to_num(grey)
    if grey.dtype.kind in "if" and grey.min() < -_ROUNDING:
        raise UnusableError("has negative values, so it is not a mask, or was not resampled by nearest neighbour")
    if is_lossy and not are_labels:
        return _threshold(grey)
    if grey.dtype.kind == "f":
        whole = np.rint(grey)
        if np.abs(whole - grey).max() > _ROUNDING or not whole.any():
            return _from_fractions(grey, are_labels)
        grey = whole
    peak = grey.max()
    if not are_labels and (peak == _WHITE_16_BIT if has_one_value(grey) else is_ramp(grey)):
        return _threshold(grey)
    return grey.astype(np.min_scalar_type(int(peak)), copy=False)


def _apply_alpha(colour: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """On a transparent background, the object is what shows, even if it was drawn in black."""
    if alpha.all() or not (alpha.any() or colour.min() == colour.max()):
        return colour
    visible = alpha > alpha.max() / 2
    shown = colour * visible
    return shown if shown.any() else visible * np.uint8(255)


def _from_fractions(grey: np.ndarray, are_labels: bool) -> np.ndarray:
    """Probabilities run up to 1, to 100 or to 255. Other fractions are what interpolation leaves between labels."""
    peak = grey.max()
    if peak <= 1 + _ROUNDING:
        return (grey > 0.5).astype(np.uint8) if are_labels else _threshold(grey)
    if not are_labels and has_one_value(grey):
        return _threshold(grey)
    whole = np.rint(grey)
    labels = np.where((np.abs(whole - grey) < 1e-4) & (grey < 0.98 * peak), whole, 0)
    if are_labels or len(plateaus(labels, 0)) or not any(0.9 * top <= peak <= top + _ROUNDING for top in (100, 255)):
        raise UnusableError(_NOT_WHOLE)
    return _threshold(grey)


def _threshold(grey: np.ndarray, luma: np.ndarray | None = None) -> np.ndarray:
    """One object. The `luma` of a coloured mask tells apart colours that are equally bright."""
    peak = grey.max()
    if peak > MAX_LABELS:
        if np.mean((grey > 0.1 * peak) & (grey < 0.9 * peak)) > 0.5:
            raise UnusableError("is an image, not a mask: most of it is neither background nor object")
        marked = grey > 0.1 * peak
        levels = plateaus(grey * marked)
        hues = plateaus(luma * marked) if luma is not None else levels
        if (len(levels) and levels[0] < 0.7 * peak) or (len(hues) and hues[0] < 0.7 * hues[-1]):
            raise UnusableError(_BLENDED)
    return (grey > peak / 2) * np.uint8(255 if peak > 1 + _ROUNDING else 1)


def _from_colours(values: np.ndarray, is_lossy: bool) -> np.ndarray:
    """A colour's label is its grey level, which is the same in every file."""
    brightest = np.maximum(np.maximum(values[..., 0], values[..., 1]), values[..., 2])
    if values.dtype != np.uint8:
        return _threshold(brightest)
    if is_lossy:
        return _threshold(brightest, _luma(values))
    packed = values[..., 0].astype(np.int32) << 16 | values[..., 1].astype(np.int32) << 8 | values[..., 2]
    codes = np.unique(packed)
    if is_ramp(brightest) and (len(codes) <= MAX_LABELS or is_ramp(packed)):
        return _threshold(brightest, _luma(values))
    colours = codes[:, None] >> np.array([16, 8, 0]) & 255
    labels = np.maximum(_luma(colours), codes > 0)
    places = np.searchsorted(codes, packed)
    # Colours that differ only by rounding, as in FSS-1000's masks, are one label.
    if all(np.ptp(colours[labels == label], axis=0).max() <= 2 for label in np.unique(labels)):
        if len(codes) <= MAX_LABELS or not Layout.of(packed).has_objects:
            return labels[places]
    elif len(codes) < 5 or not Layout.of(packed).has_objects:
        if len(codes) > MAX_LABELS and is_ramp(packed):
            return _threshold(brightest, _luma(values))
        raise UnusableError("has two colours of the same grey level: save it with a palette, or in grey")
    return (places + bool(codes[0])).astype(np.min_scalar_type(len(codes)))  # A colour for each object: number them.


def _luma(colours: np.ndarray) -> np.ndarray:
    return np.rint(colours @ _LUMA).astype(np.uint8)
