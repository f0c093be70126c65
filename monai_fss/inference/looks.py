"""More views of an image than the first, chosen by what the views before them found."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from monai_fss.networks.blocks import resize
from monai_fss.networks.encoder import unit_rgb
from monai_fss.networks.head import Prediction
from monai_fss.networks.scale import LEAST_GAIN
from monai_fss.networks.views import CLOSE_MARGIN, INPUT_SIZE, around_object, inverse, sample_view, take_view, window

SURELY_ABSENT = -4.0  # a logit of presence under which a label's outline is not worth a closer view
AGREEING = 0.5  # the DSC from which two outlines are of one object
FADE = 16  # pixels of a view over which its weight falls to nothing at an edge that cuts through the image


class Look(NamedTuple):
    """One more view: round the object, or at a fixed ``place``."""

    margin: float  # how many times as wide as the object it is; with a place, its share of the image's side
    degrees: float = 0.0
    weight: float = 1.0  # against the first view's 1
    only_closer: bool = False  # whether to leave it out where it would be hardly closer than the first
    mirrored: bool = False
    place: tuple[float, float] | None = None


CLOSE = Look(CLOSE_MARGIN, weight=6.0, only_closer=True)
PRESETS = ("default", "accurate")
# The accurate preset's. Four parts of a picture give a small object other surroundings.
SLICE_LOOKS = (Look(0.88, 8.0, place=(0.03, 0.03)), Look(2.0, -8.0, 1.5), Look(1.6, 6.0, 1.5))
SKIN_LOOKS = tuple(Look(1.0, 90.0 * turn, mirrored=turn % 2 == 1, place=(0.0, 0.0)) for turn in (1, 2, 3))
PICTURE_LOOKS = (
    *(Look(0.65, weight=0.5, place=(x, y)) for x in (-0.35, 0.35) for y in (-0.35, 0.35)),
    Look(2.0, -8.0),
    Look(1.6, 6.0),
    Look(2.0, mirrored=True),
    Look(3.0, mirrored=True),
)


def look_again(
    predict: Callable[[Tensor], Prediction],
    images: Sequence[Tensor],
    first: Prediction,
    looks: Sequence[Look],
    side: int,
    power: int = 0,
) -> Prediction:
    """Average the ``first`` prediction for some (C, H, W) images with one for each of ``looks``, at ``side`` pixels.

    With a ``power``, each outline counts by that power of its expected DSC, and presence and quality stay the first's.
    """
    presence, quality = first.presence.clone(), first.quality.clone()
    weights, views = (quality.sigmoid() ** power)[..., None, None], torch.ones_like(presence[:, :1])
    outline = weights * resize(first.outline, [side, side])
    weights = weights.expand_as(outline).clone()
    for look in looks:
        found = (outline > 0) & (presence / views > SURELY_ABSENT)[..., None, None]
        centre, share = around_object(found.any(1), 1 if look.place else look.margin)
        is_wanted = LEAST_GAIN * share < 1 if look.only_closer else share > 0
        if look.place and LEAST_GAIN * look.margin < 1:  # it would show too little of a large object to tell it by
            is_wanted = share < look.margin
        if look.place:
            centre, share = centre.new_tensor(look.place).expand_as(centre), torch.full_like(share, look.margin)
        chosen = is_wanted.nonzero()[:, 0]
        if not len(chosen):
            continue
        windows = window(centre, share, look.degrees)[chosen]
        windows[:, :, 0] *= 1 - 2 * look.mirrored
        pairs = zip(chosen.tolist(), windows.cpu(), strict=True)
        seen = predict(
            torch.stack([take_view(images[index], each, _as_rgb) for index, each in pairs]).to(outline.device)
        )
        back = sample_view(seen.outline, inverse(windows), side)
        weight = look.weight * _fading(windows, side) * (seen.quality.sigmoid() ** power)[..., None, None]
        if look.mirrored:  # in a mirror, the right kidney looks like the left one
            weight = weight * (overlap((back > 0) & (weight > 0), found[chosen]) > AGREEING)[..., None, None]
        outline[chosen] += weight * back
        weights[chosen] += weight
        if not power:
            presence[chosen] += seen.presence
            quality[chosen] += seen.quality
            views[chosen] += 1
    return Prediction(outline / weights, presence / views, quality / views, first.likeness)


def overlap(one: Tensor, other: Tensor) -> Tensor:
    """Return the DSC of each pair of (..., H, W) boolean masks; 0 for two empty ones."""
    return 2 * (one & other).sum((-2, -1)) / (one.sum((-2, -1)) + other.sum((-2, -1))).clamp(min=1)


def _as_rgb(crop: Tensor) -> Tensor:
    return unit_rgb(crop[None])[0]


def _fading(windows: Tensor, side: int) -> Tensor:
    """(B, 1, side, side): 1 within each window, falling to 0 at its edge."""
    grid = torch.nn.functional.affine_grid(inverse(windows), [len(windows), 1, side, side], align_corners=False)
    return ((1 - grid.abs().amax(3)) * INPUT_SIZE / 2 / FADE + 0.25).clamp(0, 1)[:, None]
