"""Correcting one label's logits with clicks and a box.

A click adds a bump to the logits that spreads to nearby pixels of like colour and like logit. The bumps are the
smallest that put every click on its own side by a margin, as in a support vector machine, so a click on what is
already right changes nothing. The constants were fitted to simulated clicks on ISIC 2017 training images, ultrasound,
chest X-rays and blood cells. Lengths are fractions of the image's longer side.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import linalg, ndimage, optimize
from scipy.spatial import KDTree
from torch.nn import functional as F

MARGIN = 0.95
LOGIT_GAIN = 1.2  # on logits scaled by their median size
DEPTH_WEIGHT, DEPTH_LENGTH = 0.37, 0.08  # pixels far from the outline are the last to change
NEAR_WEIGHT, NEAR_LENGTH = 0.4, 0.065  # the part of a bump that ignores colour
REACH, REACH_PER_RADIUS = 0.2, 0.87  # the rest reaches further in a larger object
COLOUR_WIDTH, BELIEF_WIDTH = 0.95, 1.8
BESIDE = 0.15  # a click this near to an object is taken to be about it
SPECK = 0.1  # a connected component under this share of its label's largest is no object


@dataclass(frozen=True, eq=False)
class Prompts:
    """Places in the upright slices, as (slice, row, column) fractions in [0, 1].

    Attributes:
        foreground: (N, 3) clicks on the object.
        background: (M, 3) clicks off it.
        box: (2, 3) corners, low then high, outside which there is no object.
    """

    foreground: np.ndarray
    background: np.ndarray
    box: np.ndarray | None = None

    def pointed_at(self, logits: np.ndarray, extent: np.ndarray) -> int:
        """Which of the labels with these (L, D, h, w) logits is meant, by a client that does not say.

        It is the one that fills most of the box, or whose object is nearest to the clicks: a click goes on what was
        missed, where the logits are at their least reliable. Only far from every object do they decide.
        """
        objects = (logits > 0) & (logits == logits.max(axis=0))
        if not len(self.foreground) and self.box is not None:
            return int(np.argmax([plane[_window(self.box, plane.shape)].sum() for plane in objects]))
        clicks = self.foreground if len(self.foreground) else self.background
        scale = extent / extent[1:].max()
        distances = [_distance(plane, clicks, scale) for plane in objects] if len(objects) > 1 else [0.0]
        if min(distances) < BESIDE:
            return int(np.argmin(distances))
        return int(np.argmax([plane[_cells(clicks, plane.shape)].mean() for plane in logits]))


def correct(logits: np.ndarray, pixels: np.ndarray, extent: np.ndarray, prompts: Prompts) -> np.ndarray:
    """Return a (D, h, w) field that is positive on the corrected object.

    Args:
        logits: (D, h, w) of one label.
        pixels: the (D, S, S, C) uint8 slices.
        extent: the image's depth, height and width, in any one unit.
        prompts: what the annotator said.
    """
    step = extent / extent[1:].max() / logits.shape
    belief = np.tanh(LOGIT_GAIN * logits / (np.median(np.abs(logits)) + 1e-6))
    inside = np.ones(logits.shape, bool)
    if prompts.box is not None:
        belief, inside = _boxed(belief, prompts.box)
    belief += DEPTH_WEIGHT * np.tanh(_depth(belief > 0, step) / DEPTH_LENGTH)
    cells = _cells(np.concatenate([prompts.foreground, prompts.background]), logits.shape)
    sides = np.repeat([1.0, -1.0], [len(prompts.foreground), len(prompts.background)])
    if len(sides):
        radius = np.sqrt((belief > 0).sum(axis=(1, 2)).max() * step[1] * step[2] / np.pi)
        place = np.indices(logits.shape, np.float32) * step[:, None, None, None].astype(np.float32)
        look = [_colour(pixels, logits.shape) / COLOUR_WIDTH, belief[None] / BELIEF_WIDTH]
        features = np.concatenate([place / NEAR_LENGTH, place / (REACH + REACH_PER_RADIUS * radius), *look])
        belief = belief + _bumps(features.astype(np.float32), cells, sides, MARGIN - sides * belief[cells])
    if not inside[tuple(axis[sides > 0] for axis in cells)].all():
        return belief  # a click on the object outside the box is the later word
    return np.where(inside, belief, -MARGIN)


def _distance(mask: np.ndarray, clicks: np.ndarray, scale: np.ndarray) -> float:
    """The mean distance from the clicks to a mask without its specks."""
    components = ndimage.label(mask)[0]
    sizes = np.bincount(components[mask], minlength=1)
    points = (np.argwhere(mask)[sizes[components[mask]] >= SPECK * sizes.max()] + 0.5) / mask.shape
    return float(KDTree(points * scale).query(clicks * scale)[0].mean()) if len(points) else np.inf


def _bumps(features: np.ndarray, cells: tuple[np.ndarray, ...], sides: np.ndarray, lack: np.ndarray) -> np.ndarray:
    """The least change that moves each clicked cell by at least its ``lack`` towards its side."""

    def likeness(centre: np.ndarray, others: np.ndarray) -> np.ndarray:
        squares = (others.T - centre).T ** 2
        return NEAR_WEIGHT * np.exp(-squares[:3].sum(axis=0)) + np.exp(-squares[3:].sum(axis=0))

    clicked = np.stack([feature[cells] for feature in features])
    gram = np.outer(sides, sides) * [likeness(centre, clicked) for centre in clicked.T]
    root = linalg.cholesky(gram + 0.01 * np.eye(len(sides)))  # the ridge settles clicks that contradict each other
    heights = sides * optimize.nnls(root, linalg.solve_triangular(root, lack, trans="T"))[0]
    bumps = (height * likeness(centre, features) for height, centre in zip(heights, clicked.T, strict=True) if height)
    return sum(bumps, np.zeros(features.shape[1:]))


def _boxed(belief: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lean towards the ellipsoid in the box, the more so the worse the proposal fits it; and mark the box."""
    window = _window(box, belief.shape)
    inside = np.zeros(belief.shape, bool)
    inside[window] = True
    axes = np.meshgrid(*((2 * np.arange(n) + 1) / n - 1 for n in belief[window].shape), indexing="ij", sparse=True)
    ellipsoid = 1 - sum(axis**2 for axis in axes)
    found, expected = belief[window] > 0, ellipsoid > 0
    misfit = (1 - (found & expected).sum() / (found | expected).sum()) ** 2
    # With no fit at all, the cut moves to where about two thirds of the box is object.
    boxed = np.full_like(belief, -1)
    boxed[window] = belief[window] + misfit * (ellipsoid - 0.1 - np.quantile(belief[window], 0.35))
    return boxed, inside


def _depth(mask: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The signed distance to the outline."""
    if mask.all() or not mask.any():
        return np.where(mask, 1.0, -1.0)
    return ndimage.distance_transform_edt(mask, step) - ndimage.distance_transform_edt(~mask, step)


def _colour(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(3, D, h, w), smoothed against hair and speckle, in units of the image's own spread."""
    slices = F.adaptive_avg_pool2d(torch.from_numpy(pixels).permute(3, 0, 1, 2) / 255, (shape[1], shape[2]))
    colour = ndimage.gaussian_filter(slices.expand(3, -1, -1, -1).numpy(), 1, axes=(2, 3))
    return colour / (np.sqrt(colour.var(axis=(1, 2, 3)).sum()) + 0.02)


def _cells(points: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    return tuple(np.minimum((points * shape).astype(int), np.subtract(shape, 1)).T)


def _window(box: np.ndarray, shape: tuple[int, ...]) -> tuple[slice, ...]:
    """The cells that a box covers, at least one."""
    low = np.minimum(np.rint(box[0] * shape), np.subtract(shape, 1)).astype(int)
    return tuple(map(slice, low, np.maximum(np.rint(box[1] * shape).astype(int), low + 1), strict=True))
