"""How far a result can be trusted when there is no truth to compare it with.

The decoder was trained to foretell each outline's DSC. The supports then say how far that is out on their own task.

A result goes to review for any of the reasons in `assess`. One that is unlike the support needs supports of its own
kind, and one from unannotated supports needs masks or boxes. Where some supports are empty, an empty mask can pass, so
`ok` does not rule an object out. Nor does confidence see a missed second object, or a pale margin that a person would
have included.

`SLOPE` and `BUILT_IN_OFFSET` were fitted on ISIC 2017's training masks. They change no mask.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import expit, logit

REVIEW_BELOW = 0.8
UNLIKE_BELOW = 0.5
# From the logit of the decoder's expected DSC to that of the true one. `benchmarks confidence --calibrate` fits these.
SLOPE, BUILT_IN_OFFSET = 0.77, -0.36
STIFFNESS = 1.0  # of the offset against the supports: at a DSC of 0.85, eight of them move it half of the way
MOST_IF_EMPTY = 0.85  # an object that is unlike the supports' can look as surely absent as none at all
UNANNOTATED = 0.5  # of its confidence is left to a result whose supports were cut by the spectral step


@dataclass(frozen=True)
class Calibration:
    """What the supports say of every result.

    Attributes:
        offset: is added to the logit of each label's expected DSC.
        lacking: for each label, whether some support lacks it. None means that none does.
        unannotated: whether nobody has said what the object is, and it is not a skin lesion.
    """

    offset: float = 0.0
    lacking: Sequence[bool] | None = None
    unannotated: bool = False


@dataclass(frozen=True)
class Assessment:
    """A result's expected DSC; why a person should review it, if they should; whether it is unlike the support."""

    confidence: float
    reason: str | None
    unlike: bool


def assess(logits: ArrayLike, quality: ArrayLike, likeness: float, calibration: Calibration) -> Assessment:
    """Judge one result by the mean over its labels. An image unlike the support loses up to half of that.

    A label that was not found counts as 0 if every support shows it, and otherwise not at all.

    Args:
        logits: (L, ...), whose highest is at most the logit that the label is there.
        quality: (L,) the decoder's expected DSC.
    """
    peaks = np.array([plane.max() for plane in np.asarray(logits)], float)
    found = peaks > 0
    missed = ~found & ~np.array(calibration.lacking or [False] * len(peaks))[: len(peaks)]
    each = found * expected_dsc(np.asarray(quality), peaks, SLOPE, calibration.offset)
    is_absent = not (found | missed).any()
    expected = float(min(expit(-peaks.max()), MOST_IF_EMPTY) if is_absent else each[found | missed].mean())
    reasons = {
        "the image is unlike the support": likeness < UNLIKE_BELOW,
        "no support has a mask or a box to say what the object is": calibration.unannotated,
        "no object was found": missed.any() and not found.any(),
        "a label that every support shows was not found": missed.any() and found.any(),
        "an object was nearly found": is_absent and expected < REVIEW_BELOW,
        "the outline is uncertain": found.any() and each[found].mean() < REVIEW_BELOW,
    }
    reason = "; ".join(text for text, holds in reasons.items() if holds) or None
    expected *= min(1 + likeness - UNLIKE_BELOW, 1) * (UNANNOTATED if calibration.unannotated else 1)
    return Assessment(expected, reason, likeness < UNLIKE_BELOW)


def expected_dsc(quality: np.ndarray, peaks: np.ndarray, slope: float, offset: float) -> np.ndarray:
    """From the decoder's expected DSC of some outlines, and the logits that their objects are there at all."""
    return expit(slope * logit(quality.clip(1e-4, 1 - 1e-4)) + offset) * expit(peaks)


def fit_offset(pairs: Sequence[tuple[float, float]]) -> float:
    """Return the `Calibration.offset` that best takes some confidences to their true DSC, held back if they are few."""
    if not pairs:
        return 0.0
    confidences, dscs = np.transpose(pairs)
    logits = logit(confidences.clip(1e-4, 1 - 1e-4))
    reach = len(pairs) / STIFFNESS
    return float(brentq(lambda offset: (expit(logits + offset) - dscs).sum() + STIFFNESS * offset, -reach, reach))


def support_advice(unlike_count: int, total: int, built_in: bool) -> str | None:
    """The summary's line for a run in which many images are unlike the support; None for any other run."""
    if unlike_count == 0 or unlike_count < total / 4:
        return None
    known = "the dermoscopy images that the built-in prototype knows" if built_in else "the support"
    return (
        f"{unlike_count} of {total} images are unlike {known}. A support is needed for them: "
        "give --support a folder with images/ and masks/ for a few images of their kind."
    )
