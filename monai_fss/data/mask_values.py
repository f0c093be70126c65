"""From the pixels of a mask file to label values."""

import numpy as np

from monai_fss.data.guards import UnusableError

_MOST_LABELS = 32
_LUMA = np.array([0.299, 0.587, 0.114])


def label_values(values: np.ndarray, is_lossy: bool = False, *, are_labels: bool = False) -> np.ndarray:
    """Labels (D, H, W) from a mask's values (D, H, W, C).

    A few distinct values are that many labels. A ramp of values, from JPEG or soft edges, is one object, cut at
    half its maximum. With `are_labels`, for a file that names its labels, nothing is taken for a ramp.
    """
    if values.shape[-1] in (2, 4):
        values = _apply_alpha(values[..., :-1], values[..., -1:])
    if values.shape[-1] == 3 and not ((values[..., 0] == values[..., 1]) & (values[..., 1] == values[..., 2])).all():
        return _from_colours(values, is_lossy)
    grey = values[..., 0]
    if grey.dtype.kind == "f":
        grey = np.nan_to_num(grey)
    peak = grey.max()
    if grey.dtype.kind in "if" and grey.min() < -0.01:
        raise UnusableError("has negative values, so it is not a mask")
    if are_labels:
        if np.abs(np.rint(grey) - grey).max() > 0.01:
            raise UnusableError("has labels that are not whole numbers: resample masks by nearest neighbour")
        return np.rint(grey).astype(np.min_scalar_type(round(float(peak))))
    if is_lossy:
        return _cut(grey)
    if peak == 0 or np.count_nonzero(grey) == np.count_nonzero(grey == peak):
        return grey.astype(np.uint8, copy=False) if peak <= 255 and peak == int(peak) else _cut(grey)
    if grey.dtype.kind == "f":  # NIfTI's scale factor leaves whole numbers slightly off.
        whole = np.rint(grey)
        if peak < 0.5 or np.abs(whole - grey).max() > 0.01:
            return _cut(grey)
        grey = whole
    if _is_ramp(grey):
        return _cut(grey)
    return grey.astype(np.min_scalar_type(int(grey.max())), copy=False)


def _apply_alpha(colour: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """On a transparent background, the object is what shows, even if it was drawn in black."""
    if alpha.all() or not (alpha.any() or colour.min() == colour.max()):
        return colour
    visible = alpha > alpha.max() / 2
    shown = colour * visible
    return shown if shown.any() else visible * np.uint8(255)


def _is_ramp(grey: np.ndarray) -> bool:
    """Labels fill regions. A ramp's middle values run along edges, where no pixel equals its neighbours."""
    peak = grey.max()
    if peak <= _MOST_LABELS:
        return False
    middle = (grey > 0) & (grey < peak)
    distinct = np.unique(grey[middle])
    if len(distinct) <= 2:
        return False
    is_ringing = np.count_nonzero(distinct >= 240) >= 2  # Compression leaves flat patches just under white.
    if 240 <= peak <= 255 and (is_ringing or (len(distinct) > _MOST_LABELS and len(grey) == 1)):
        return True
    corner = grey[:, :-1, :-1]
    flat = middle[:, :-1, :-1] & (corner == grey[:, 1:, :-1]) & (corner == grey[:, :-1, 1:])
    return bool(np.count_nonzero(flat) < 0.4 * np.count_nonzero(middle))


def _cut(grey: np.ndarray) -> np.ndarray:
    peak = grey.max()
    if peak > _MOST_LABELS and np.mean((grey > 0.1 * peak) & (grey < 0.9 * peak)) > 0.5:
        raise UnusableError("is an image, not a mask: most of it is neither background nor object")
    return (grey > peak / 2) * np.uint8(255 if peak > 1 else 1)


def _from_colours(values: np.ndarray, is_lossy: bool) -> np.ndarray:
    """A colour's label is its grey level, which is the same in every file."""
    brightest = np.maximum(np.maximum(values[..., 0], values[..., 1]), values[..., 2])
    if is_lossy or values.dtype != np.uint8:
        return _cut(brightest)
    packed = values[..., 0].astype(np.int32) << 16 | values[..., 1].astype(np.int32) << 8 | values[..., 2]
    codes = np.unique(packed)
    if len(codes) > _MOST_LABELS or _is_ramp(brightest):
        return _cut(brightest)
    colours = codes[:, None] >> np.array([16, 8, 0]) & 255
    labels = np.maximum(np.rint(colours @ _LUMA), codes > 0).astype(np.uint8)
    # Colours that differ only by rounding, as in FSS-1000's masks, are one label.
    if any(np.ptp(colours[labels == label], axis=0).max() > 2 for label in labels):
        raise UnusableError("has two colours of the same grey level: save it with a palette, or in grey")
    return labels[np.searchsorted(codes, packed)]
