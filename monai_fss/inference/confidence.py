"""How far a result can be trusted when there is no truth to compare it with.

A right mask stays much the same when it is drawn again in another way. The confidence averages four such agreements.
All of it is NumPy and Pillow, which run beside the network in other threads without taking its cores.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from scipy import ndimage
from scipy.special import expit, logit

from monai_fss.io.sampling import middles

REVIEW_BELOW = 0.75
UNLIKE_BELOW = 0.5
# The logit of the DSC, from the mean of `agreements`. `python -m benchmarks.confidence --calibrate` fits these.
INTERCEPT, SLOPE = -0.67, 0.99
RIVALS = 4
LEANING = 0.9  # in logits: the decoder is trained to rather invent an object than miss one

# The other two thresholds, as shares of the mean logit inside and outside the mask, so that no scale is assumed.
STRICTER, LOOSER = 0.5, 0.4
# Distances from the outline, as shares of the image's side: where colours are compared, and how far it may move.
RIM, REACH = 0.02, 0.09
MOST_SLICES = 32
LARGEST, WINDOW = 896, 224  # logits along a side: past the first, a picture is judged in windows of the second


@dataclass(frozen=True)
class Assessment:
    """A result's expected DSC; why a person should review it, if they should; whether it is unlike the support."""

    confidence: float
    reason: str | None
    unlike: bool


def assess(
    logits: ArrayLike, likeness: float, pixels: np.ndarray, mask: np.ndarray, values: Sequence[int]
) -> Assessment:
    """Judge one result. An empty mask has confidence 0, and an image unlike the support loses up to half of its own.

    Args:
        logits: (L, s, s) or (L, s, s, D), before clean-up.
        likeness: of the image to the support.
        pixels: uint8 (D, S, S, C), as the network saw them.
        mask: (D, H, W), the finished mask.
        values: the mask's value for each of the L labels.
    """
    found, unlike = bool(mask.any()), likeness < UNLIKE_BELOW
    cues, peaks = agreements(logits, pixels, mask, values)
    expected = float(np.mean(expected_dsc(cues.mean(1), peaks, SLOPE, INTERCEPT))) if len(cues) else 0.0
    reasons = {
        "the image is unlike the support": unlike,
        "no object was found": not found,
        "the outline is uncertain": found and expected < REVIEW_BELOW,
    }
    reason = "; ".join(text for text, holds in reasons.items() if holds) or None
    return Assessment(expected * min(1 + likeness - UNLIKE_BELOW, 1), reason, unlike)


def expected_dsc(agreement: np.ndarray, peak: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    """From the mean of a label's `agreements` and its highest logit, which says whether it is there at all."""
    return expit(intercept + slope * agreement) * expit(peak - LEANING)


def agreements(
    logits: ArrayLike, pixels: np.ndarray, mask: np.ndarray, values: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """(labels found, 4): the logit of the mask's DSC with a stricter, a looser, a colour-drawn and a soft mask.

    The second result is each one's highest logit, which is at most that of its presence.

    The arguments are those of `assess`. A volume is judged on evenly spread slices of those that hold an object,
    and a large image on such windows. That has no colour-drawn mask, since ``pixels`` are too coarse for its outlines.
    """
    shown = np.flatnonzero([plane.any() for plane in mask])
    if not len(shown):
        return np.empty((0, RIVALS)), np.empty(0)
    shown = shown[:: -(-len(shown) // MOST_SLICES)]
    logits = np.asarray(logits)
    planes = np.moveaxis(logits.reshape(*logits.shape[:3], -1), -1, 1)  # (L, D, s, s)
    size = planes.shape[:1:-1]
    if max(size) > LARGEST:
        (planes, small), colours = _windows(planes, mask, shown), None
    else:
        planes = planes[:, shown].astype(np.float32, copy=False)
        if size == (WINDOW, WINDOW):  # one view's outline is judged as well at half of its size, in a third of the time
            planes = planes[..., ::2, :] + planes[..., 1::2, :]
            planes, size = (planes[..., ::2] + planes[..., 1::2]) / 4, (WINDOW // 2,) * 2
        small = np.array([_resized(mask[index], size, Image.Resampling.NEAREST)[..., 0] for index in shown])
        colours = np.array([_resized(pixels[index], size, Image.Resampling.BOX) for index in shown], np.float32)

    count = RIVALS - (colours is None)
    dscs, peaks = [], []
    for plane, value in zip(planes, values, strict=False):  # labels that are named but not yet shown have no plane
        region = small == value if len(values) > 1 else small != 0
        if not region.any():
            continue
        peaks.append(plane.max())
        if region.all():  # It fills the image, so no edge speaks for it.
            dscs.append([0.0] * count)
        else:
            stricter, looser = plane > STRICTER * plane[region].mean(), plane > LOOSER * plane[~region].mean()
            rivals = stricter, looser, *([] if colours is None else [_by_colour(region, colours)]), expit(plane)
            dscs.append([_dsc(region, rival) for rival in rivals])
    return logit(np.clip(dscs, 0.01, 0.997)).reshape(-1, count), np.array(peaks)


def _windows(planes: np.ndarray, mask: np.ndarray, shown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Up to `MOST_SLICES` windows with an object: their (L, N, h, w) logits, and the (N, h, w) mask at those."""
    rows, columns = (middles(full, length) for full, length in zip(mask.shape[1:], planes.shape[2:], strict=True))
    spans = []
    for length in planes.shape[2:]:
        count = -(-length // WINDOW)
        spans.append([slice(start, start + length // count) for start in np.arange(count) * length // count])

    def masked(index: int, down: slice, across: slice) -> np.ndarray:
        return mask[index][np.ix_(rows[down], columns[across])]

    places = list(product(shown, *spans))
    places = [place for place in places if masked(*place).any()] or places
    places = [places[index] for index in middles(len(places), min(len(places), MOST_SLICES))]
    logits = np.stack([planes[:, *place] for place in places], 1, dtype=np.float32)
    return logits, np.stack([masked(*place) for place in places])


def _dsc(region: np.ndarray, rival: np.ndarray) -> float:
    return float(2 * rival[region].sum() / (np.count_nonzero(region) + rival.sum()))


def _resized(picture: np.ndarray, size: tuple[int, ...], method: Image.Resampling) -> np.ndarray:
    image = Image.fromarray(picture[..., 0] if picture.shape[2:] == (1,) else picture)
    return np.atleast_3d(np.asarray(image.resize((size[0], size[1]), method)))


def _by_colour(region: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """The (slices, s, s) region drawn again, where the colour is midway between the two sides of its outline."""

    def widened(part: np.ndarray, share: float) -> np.ndarray:
        return ndimage.maximum_filter(part, 2 * max(round(share * part.shape[-1]), 1) + 1, axes=(1, 2))

    def mean_colour(part: np.ndarray) -> np.ndarray:
        total = part.ravel().astype(np.float32) @ colours.reshape(part.size, -1)
        return total / max(int(np.count_nonzero(part)), 1)

    near = widened(region, REACH)
    direction = mean_colour(region) - mean_colour(near & ~region)
    midway = (mean_colour(region & widened(~region, RIM)) + mean_colour(~region & widened(region, RIM))) / 2
    return near & (colours.reshape(region.size, -1) @ direction > midway @ direction).reshape(region.shape)


def support_advice(unlike_count: int, total: int, built_in: bool) -> str | None:
    """The summary's line for a run in which many images are unlike the support; None for any other run."""
    if unlike_count == 0 or unlike_count < total / 4:
        return None
    known = "the dermoscopy images that the built-in prototype knows" if built_in else "the support"
    return (
        f"{unlike_count} of {total} images are unlike {known}. A support is needed for them: "
        "give --support a folder with images/ and masks/ for a few images of their kind."
    )
