"""From each slice's answer to objects in three dimensions.

Logits are (D, L, s, s) and are changed in place, so memory stays small.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from monai_fss.inference.drawn.drawing import Box, bounding_box
from monai_fss.inference.volumes.shape import PlacedShape, centres, place
from monai_fss.inference.volumes.slices import Responses
from monai_fss.networks.blocks import resize, stretch
from monai_fss.networks.head import Prediction
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.sums import CELLS
from monai_fss.transforms.restore import CERTAIN

SLICES_AT_ONCE = 16
# Logits for each unit of evidence. The first three find an object, and the others settle its doubtful voxels.
OUTLINE, PRESENT_OUTLINE, RESPONSE, BIAS = 0.3, 0.5, 4.0, -0.1
GREY, NEARNESS, SHAPE, SECOND_BIAS = 1.5, 2.0, 8.0, 1.4
MOST_CHANGE = 6.0  # that those others make, so that what is sure stays, even if it lies in one slice
LEAST_PEAK = 0.6  # of the supports' own response: a fainter one is not scaled up in full
LEAST_SURE = 0.15  # presence times expected DSC times response, under which a label is absent from the volume
LIKENESS = 25.0  # a slice's evidence counts e times less for each 1 / LIKENESS that its cosine is under the best
AS_STRONG = 0.85  # of the main component's mean logit, from which another stays too: there may be a second lesion
SURE = 4.0  # or from this logit, however much surer the main one is
TWIN = 0.25  # of the most evidence, from which a component on the supports' side rules out those on the other
GOOD_FIT = (0.7, 0.9)  # the cosines between which the shape goes from counting for nothing to counting in full
BLUR, FAR = 0.4, 0.02  # an object's nearness is its mask blurred by that share of its thickness; under FAR is outside
SIZE, MOST_BY_SIZE = 4.0, 2.0  # logits for an object that is e times smaller than the supports', and their limit
GREY_WIDTH = 8  # levels
UNKNOWN_THICKNESS = 1 / 32  # of a slice or a frame, in its sides, where no file says


def settle(
    slices: Prediction, responses: Responses, greys: Tensor, millimetres: Sequence[float] | None, prototype: Prototype
) -> None:
    """Replace the outlines of a volume's ``slices`` by logits that agree in three dimensions.

    Args:
        greys: (D, s, s) uint8, as `to_greys` gives them.
        millimetres: between slices, and along the two sides of one, where they are known.
    """
    logits, fits = slices.outline, prototype.fit.cpu().clamp(min=0.05)
    strength = (F.pixel_shuffle(responses.cells.flatten(1, 2), CELLS) + 1) / 2 / fits.view(-1, 1, 1)
    peaks = F.avg_pool2d(strength, 3, 1, 1).amax((2, 3))  # (D, L)
    sureness = (peaks * slices.presence.sigmoid() * slices.quality.sigmoid()).amax(0)
    # In another person's scan an object responds faintly, so it is judged against its own peak.
    strength = (strength / (0.9 * peaks.amax(0)).clamp(min=LEAST_PEAK).view(-1, 1, 1)).clamp(0, 1.2)
    winners = _add_responses(slices, strength)
    weights = torch.exp(LIKENESS * (responses.cosines - responses.cosines.max())).numpy()
    sides = prototype.sides or [0] * len(fits)
    for label in np.flatnonzero(prototype.one_piece or prototype.single_object.tolist()).tolist():
        own = winners == label + 1
        winners[own] = 0
        if sureness[label] >= LEAST_SURE:
            winners[_strongest(own, logits[:, label].numpy(), weights, sides[label])] = label + 1
    shape = _placed(prototype.volume_shape.cpu(), winners)
    spacing = np.divide(millimetres or (UNKNOWN_THICKNESS, 1, 1), (1, *logits.shape[2:]))
    for label, own in enumerate(logits.unbind(1)):
        mask, bias = winners == label + 1, SECOND_BIAS
        if millimetres and prototype.sizes and prototype.sizes[label] and mask.any():
            shortfall = math.log(prototype.sizes[label] / (np.count_nonzero(mask) * spacing.prod()))
            bias += min(max(SIZE * shortfall, -MOST_BY_SIZE), MOST_BY_SIZE)
        _refine(own.numpy(), mask, greys.numpy(), spacing, shape, label, bias)


def to_greys(slices: Tensor, size: list[int]) -> Tensor:
    """Return (N, C, S, S) slices, uint8 or float in [0, 1], as (N, *size) uint8 on the CPU."""
    white = 1 if slices.dtype == torch.uint8 else 255
    parts = (part.float().mean(1, keepdim=True) * white for part in slices.split(SLICES_AT_ONCE))
    return torch.cat([resize(part, size)[:, 0].round().clamp(0, 255).byte().cpu() for part in parts])


def _add_responses(slices: Prediction, strength: Tensor) -> np.ndarray:
    """Weigh the decoder's logits with the responses. Return each voxel's likeliest label from 1, or 0 for none."""
    winners = []
    parts = (each.split(SLICES_AT_ONCE) for each in (slices.outline, slices.presence, strength))
    for stored, presence, response in zip(*parts, strict=True):
        outline = stored.float().clamp(-CERTAIN, CERTAIN)
        logits = OUTLINE * outline + PRESENT_OUTLINE * outline.minimum(presence.clamp(min=-CERTAIN)[..., None, None])
        logits += stretch(RESPONSE * (response - 0.5) + BIAS, list(logits.shape[2:]))
        stored.copy_(logits)
        best, label = logits.max(1)
        winners.append(((label + 1) * (best > 0)).byte())
    return torch.cat(winners).numpy()


def _strongest(mask: np.ndarray, logits: np.ndarray, weights: np.ndarray, side: int) -> np.ndarray:
    """The component with the most evidence, and any as strong. Anatomy that the supports never showed counts little.

    Args:
        weights: of each slice.
        side: as in `Prototype.sides`. Of twin organs, only that one is meant.
    """
    components, count = ndimage.label(mask)
    if count < 2:
        return mask
    (depths, _, columns), numbers = mask.nonzero(), components[mask] - 1
    evidence, sizes = np.bincount(numbers, logits[mask] * weights[depths]), np.bincount(numbers)
    is_across = side * (np.bincount(numbers, columns) / sizes - mask.shape[2] / 2) < 0
    if evidence[~is_across].max(initial=0) > TWIN * evidence.max():
        evidence[is_across] = 0
    means = evidence / sizes
    return np.r_[False, means >= min(SURE, AS_STRONG * means[evidence.argmax()])][components]


def _placed(shape: Tensor, winners: np.ndarray) -> PlacedShape | None:
    """The supports' (L, G, G, G) shape, laid on what was found, if there is one and it fits."""
    if not shape.numel() or not winners.any():
        return None
    placed = place(shape, torch.from_numpy(winners[:, ::2, ::2] > 0).float())
    return placed if placed.fit > GOOD_FIT[0] else None


def _refine(
    logits: np.ndarray,
    mask: np.ndarray,
    greys: np.ndarray,
    spacing: np.ndarray,
    shape: PlacedShape | None,
    label: int,
    bias: float,
) -> None:
    """Settle one label's (D, s, s) logits round its ``mask``, by this volume's own grey levels and by its shape."""
    if not mask.any():
        np.copysign(logits, -1, out=logits)
        return
    box, nearness = _nearness(mask, spacing)
    change = bias + NEARNESS * (nearness - 0.5) + GREY * _grey_odds(greys[box], mask[box], nearness)
    if shape is not None:
        depths, trust = centres(len(logits))[box[0]], np.interp(shape.fit, GOOD_FIT, (0, 1))
        change += SHAPE * trust * (shape.on_slices(label, depths, logits.shape[-1])[:, *box[1:]].numpy() - 0.5)
    inside = logits[box] + change.clip(-MOST_CHANGE, MOST_CHANGE)
    np.copysign(logits, -1, out=logits)
    logits[box] = np.where(nearness > FAR, inside, -np.abs(inside))


def _nearness(mask: np.ndarray, spacing: np.ndarray) -> tuple[Box, np.ndarray]:
    """A box round the mask, and in it the mask blurred by a share of its thickness."""
    tight = mask[bounding_box(mask)]
    faces = [np.count_nonzero(np.diff(tight, axis=axis, prepend=False, append=False)) for axis in range(3)]
    thickness = 4.5 * np.count_nonzero(tight) / (faces / spacing).sum()  # a ball's radius
    sigma = BLUR * thickness / spacing
    box = tuple(
        slice(max(span.start - reach, 0), span.stop + reach)
        for span, reach in zip(bounding_box(mask), np.ceil(2 * sigma).astype(int).tolist(), strict=True)
    )
    return box, ndimage.gaussian_filter(mask[box].astype(np.float32), sigma, mode="nearest", truncate=2.5)


def _grey_odds(greys: np.ndarray, mask: np.ndarray, nearness: np.ndarray) -> np.ndarray:
    """Each voxel's log odds, by its grey level, of the object against what lies just round it."""
    levels = np.arange(256)
    kernel = np.exp(-(((levels - levels[:, None]) / GREY_WIDTH) ** 2) / 2)
    counts = (np.bincount(greys[side], nearness[side], 256) for side in (mask, ~mask))
    within, without = (kernel @ count / max(count.sum(), 1e-6) + 0.01 for count in counts)
    return ndimage.uniform_filter(np.log(within / without).astype(np.float32)[greys], 3, axes=(1, 2))
