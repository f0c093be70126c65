"""Where a label is in one slice, given how it looks on the drawn slices and where it is in the slice before."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from monai_fss.networks.blocks import resize
from monai_fss.networks.ridge import solve_ridge
from monai_fss.networks.segnet import GRID
from monai_fss.networks.sums import CELLS, SupportSums
from monai_fss.networks.views import INPUT_SIZE

SIDE = INPUT_SIZE // 2  # of the maps that are scored; distances below are in their pixels
PARTS = 4  # a token predicts the mask in PARTS x PARTS parts of its patch
PENALTY = 1e-4
SUPPORT_SHARE = 0.3
SHARPNESS = 15.0  # of a token's choice among those of the slice before
RING = 10  # the background whose grey levels are set against the object's
GREY_BINS = 25  # over the range of both
# Logits for each unit of evidence.
RESPONSE, GREY, DISTANCE, LOOK_ALIKE = 2.3, 0.45, 0.19, -1.0
# These differ beyond the drawn slices, where the object is about to end, and between two of them.
BEYOND_BIAS, BEYOND_VOTE, SHRINKAGE = 0.4, 1.3, -0.8
BETWEEN_BIAS, BETWEEN_VOTE, GUESS = 0.6, 0.6, 0.1


class View(NamedTuple):
    """A slice in a window."""

    pixels: Tensor  # (C, SIDE, SIDE) in [0, 1]
    directions: Tensor  # (T, D) of its tokens from the drawn slices' mean
    response: Tensor  # (SIDE, SIDE), near 1 on the label and -1 off it


class Appearance:
    """A ridge regression from tokens to one label.

    Args:
        tokens: (V, T, D) hypercolumns of views of the drawn slices.
        masks: (V, 1, S, S) in [0, 1].
        support: the sums of other scans for this label alone, which also show what it must not be taken for.
    """

    def __init__(self, tokens: Tensor, masks: Tensor, support: SupportSums | None = None) -> None:
        x, y = tokens.flatten(0, 1), _to_parts(masks).flatten(0, 1)
        self._centre = x.mean(0)
        x = x - self._centre
        moments = [x.mean(0), y.mean(0), x.T @ x / len(x), y.T @ x / len(x)]
        if support is not None:
            others = _moments(support, self._centre)
            moments = [own.lerp(other, SUPPORT_SHARE) for own, other in zip(moments, others, strict=True)]
        mean_x, mean_y, xx, yx = moments
        self._weights = 2 * solve_ridge(xx - mean_x.outer(mean_x), yx - mean_y.outer(mean_x), PENALTY)
        self._offset = 2 * mean_y - 1 - self._weights @ mean_x

    def read(self, view: Tensor, tokens: Tensor) -> View:
        """Read a (C, S, S) view and its (T, D) hypercolumns."""
        centred = tokens - self._centre
        response = _from_parts(F.linear(centred, self._weights, self._offset))
        return View(F.avg_pool2d(view, 2).cpu(), F.normalize(centred, dim=1).cpu(), response.cpu())


def score_slice(view: View, before: View, mask: Tensor, shrinkage: float, guess: Tensor | None) -> Tensor:
    """Return the (SIDE, SIDE) logits of a slice, from the boolean ``mask`` of the one ``before`` it.

    Args:
        shrinkage: the largest share of its drawn area that the object has lost on the way here.
        guess: between two drawn slices, their interpolated `signed_distance`.
    """
    distance = signed_distance(mask)
    choice = (SHARPNESS * view.directions @ before.directions.T).softmax(1)
    vote = _from_parts(choice @ _to_parts(2 * mask[None, None].float() - 1)[0])
    grey, grey_before = _grey_odds(view.pixels, before.pixels, mask, distance > -RING)
    # A neighbouring organ may look the same. It is told apart by having been background in the slice before.
    look_alike = (2 * (before.response + 0.4 * grey_before + 0.3)).clamp(0, 1) * (distance < -2)
    look_alike = (2 * _blurred(look_alike, 3)).clamp(max=1)
    logits = RESPONSE * view.response + GREY * grey + DISTANCE * distance.clamp(-16, 4) + LOOK_ALIKE * look_alike
    if guess is None:
        return _blurred(logits + BEYOND_BIAS + BEYOND_VOTE * vote + SHRINKAGE * shrinkage, 1)
    return _blurred(logits + BETWEEN_BIAS + BETWEEN_VOTE * vote + GUESS * guess.clamp(-16, 8), 1)


def signed_distance(mask: Tensor) -> Tensor:
    """Return each pixel's distance from the outline of a boolean mask, positive inside."""
    inside = mask.numpy()
    if inside.all() or not inside.any():
        return SIDE * (2 * mask.float() - 1)
    inner, outer = (ndimage.distance_transform_edt(side) - 0.5 for side in (inside, ~inside))
    return torch.from_numpy(np.where(inside, inner, -outer)).float()


def _grey_odds(pixels: Tensor, before: Tensor, mask: Tensor, near: Tensor) -> Tensor:
    """The log odds of the object against its ring, by their levels in ``before``, for both slices' pixels."""
    levels, scale = (255 * torch.stack([pixels, before], 1)).round().long().clamp(0, 255), torch.arange(256.0)
    odds = []
    for channel in levels:
        low, high = channel[1][near].float().quantile(torch.tensor([0.005, 0.995]))
        kernel = (-((scale - scale[:, None]) * GREY_BINS / (high - low).clamp(min=GREY_BINS)).square() / 2).exp()
        counts = (torch.bincount(channel[1][side], minlength=256).float() for side in (mask, near & ~mask))
        within, without = (kernel @ F.normalize(count, p=1, dim=0) + 0.01 for count in counts)
        odds.append((within / without).log()[channel])
    return torch.stack(odds).mean(0)


def _moments(sums: SupportSums, centre: Tensor) -> list[Tensor]:
    """The means of x, y, xx and yx, with x taken from ``centre`` and y in this regression's parts."""
    x, y, xx, yx = ((total / sums.images).to(centre.device) for total in (sums.x, sums.y[0], sums.xx, sums.xy[0]))
    cell = torch.arange(PARTS) * CELLS // PARTS
    cells, shift = (CELLS * cell[:, None] + cell).flatten(), centre.double()
    xx = xx - x.outer(x) + (x - shift).outer(x - shift)
    return [each.float() for each in (x - shift, y[cells], xx, (yx - y.outer(shift))[cells])]


def _to_parts(maps: Tensor) -> Tensor:
    """From (B, 1, S, S) to (B, T, PARTS ** 2)."""
    return F.pixel_unshuffle(F.adaptive_avg_pool2d(maps, GRID * PARTS), PARTS).flatten(2).mT


def _from_parts(parts: Tensor) -> Tensor:
    """From (T, PARTS ** 2) to (SIDE, SIDE)."""
    return resize(F.pixel_shuffle(parts.T.reshape(1, -1, GRID, GRID), PARTS), [SIDE, SIDE])[0, 0]


def _blurred(map: Tensor, sigma: float) -> Tensor:
    return torch.from_numpy(ndimage.gaussian_filter(map.numpy(), sigma))
