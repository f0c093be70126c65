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
FADE = 16  # pixels of a view over which its weight falls to nothing at an edge that cuts through the image


class Look(NamedTuple):
    """One more view."""

    margin: float | None  # how many times as wide as the object it is; None for nearly all of the image
    degrees: float
    weight: float  # against the first view's 1
    only_closer: bool = False  # whether to leave it out where it would be hardly closer than the first


CLOSE = Look(CLOSE_MARGIN, 0.0, 6.0, only_closer=True)
PRESETS = {
    "default": (),
    "accurate": (Look(None, 8.0, 1.0), Look(2.0, -8.0, 1.5), Look(1.6, 6.0, 1.5)),
}


def look_again(
    predict: Callable[[Tensor], Prediction],
    images: Sequence[Tensor],
    first: Prediction,
    looks: Sequence[Look],
    side: int,
) -> Prediction:
    """Average the ``first`` prediction for some (C, H, W) images with one for each of ``looks``, at ``side`` pixels."""
    outline, presence, quality = resize(first.outline, [side, side]), first.presence.clone(), first.quality.clone()
    weights, views = torch.ones_like(outline[:, :1]), torch.ones_like(presence[:, :1])
    for look in looks:
        found = ((outline > 0) & (presence / views > SURELY_ABSENT)[..., None, None]).any(1)
        centre, share = around_object(found, look.margin or 1)
        if look.margin is None:
            centre, share = torch.full_like(centre, 0.03), torch.full_like(share, 0.88)
        chosen = (LEAST_GAIN * share < 1 if look.only_closer else share > 0).nonzero()[:, 0]
        if not len(chosen):
            continue
        windows = window(centre, share, look.degrees)[chosen]
        pairs = zip(chosen.tolist(), windows.cpu(), strict=True)
        seen = predict(
            torch.stack([take_view(images[index], each, _as_rgb) for index, each in pairs]).to(outline.device)
        )
        back = sample_view(seen.outline, inverse(windows), side)
        weight = look.weight * _fading(windows, side)
        outline[chosen] += weight * back
        weights[chosen] += weight
        presence[chosen] += seen.presence
        quality[chosen] += seen.quality
        views[chosen] += 1
    return Prediction(outline / weights, presence / views, quality / views, first.likeness)


def _as_rgb(crop: Tensor) -> Tensor:
    return unit_rgb(crop[None])[0]


def _fading(windows: Tensor, side: int) -> Tensor:
    """(B, 1, side, side): 1 within each window, falling to 0 at its edge."""
    grid = torch.nn.functional.affine_grid(inverse(windows), [len(windows), 1, side, side], align_corners=False)
    return ((1 - grid.abs().amax(3)) * INPUT_SIZE / 2 / FADE + 0.25).clamp(0, 1)[:, None]
