"""How far a result can be trusted when there is no truth to compare it with."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

REVIEW_BELOW = 0.7
UNLIKE_BELOW = 0.5


@dataclass(frozen=True)
class Assessment:
    """A result's expected DSC; why a person should review it, if they should; whether it is unlike the support."""

    confidence: float
    reason: str | None
    unlike: bool


def assess(logits: ArrayLike, likeness: float) -> Assessment:
    """Judge one result from its logits, (L, s, s) or (L, s, s, D), and the image's likeness to the support."""
    probability = expit(np.asarray(logits, dtype=np.float32)).sum(0).clip(max=1)
    mask = probability > 0.5
    confidence = float(2 * probability[mask].sum() / max(probability.sum() + mask.sum(), 1e-6))
    unlike = bool(likeness < UNLIKE_BELOW)
    reasons = {
        "the image is unlike the support": unlike,
        "no object was found": not mask.any(),
        "the outline is uncertain": bool(mask.any()) and confidence < REVIEW_BELOW,
    }
    return Assessment(confidence, "; ".join(text for text, holds in reasons.items() if holds) or None, unlike)


def support_advice(unlike_count: int, total: int, built_in: bool) -> str | None:
    """The summary's line for a run in which many images are unlike the support; None for any other run."""
    if unlike_count == 0 or unlike_count < total / 4:
        return None
    known = "the dermoscopy images that the built-in prototype knows" if built_in else "the support"
    return (
        f"{unlike_count} of {total} images are unlike {known}. A support is needed for them: "
        "give --support a folder with images/ and masks/ for a few images of their kind."
    )
