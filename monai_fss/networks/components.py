"""A mask's connected components."""

import numpy as np
from scipy import ndimage


def label_components(mask: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, int]:
    """Number a bool mask's components from 1, and name the main one: the largest, or that with the most ``weights``."""
    components, _ = ndimage.label(mask)
    totals = np.bincount(components[mask], None if weights is None else weights[mask], minlength=2)
    return components, 1 + int(totals[1:].argmax())


def main_component(mask: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the main component of `label_components`, with its holes filled."""
    components, main = label_components(mask, weights)
    return ndimage.binary_fill_holes(components == main)


def is_one_component(mask: np.ndarray) -> bool:
    """Whether the mask is nearly its own `main_component`."""
    return bool(mask.any() and (main_component(mask) != mask).sum() <= 0.02 * mask.sum())
