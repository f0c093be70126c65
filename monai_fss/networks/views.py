"""Zoomed and rotated views of supports and queries."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

INPUT_SIZE = 224
SUPPORT_SIZE = 2 * INPUT_SIZE
CLOSE_MARGIN = 2.2  # a close view's side, in sides of the object
CLOSEST = 0.1  # and the least share of the image's side that it takes
# How close each of a support's views is, from the whole image at 0 to a close view at 1.
CLOSENESS = (0.0, 1.0, 0.0, 0.5, 1.0, 0.0, 0.75, 1.0, 0.25, 0.0, 1.0, 0.5, 0.0, 1.0, 0.75, 0.0)


def window(centre: Tensor, side: Tensor, degrees: Tensor | float = 0.0) -> Tensor:
    """Return the (B, 2, 3) maps from a view to its image, for (B, 2) centres in [-1, 1] and (B,) sides, 1 for all."""
    angle = torch.deg2rad(torch.zeros_like(side) + degrees)
    cos, sin = side * angle.cos(), side * angle.sin()
    return torch.stack([cos, -sin, centre[:, 0], sin, cos, centre[:, 1]], 1).view(-1, 2, 3)


def inverse(windows: Tensor) -> Tensor:
    """Return the maps from images to their views."""
    linear = torch.linalg.inv(windows[:, :, :2])
    return torch.cat([linear, -linear @ windows[:, :, 2:]], 2)


def sample_view(maps: Tensor, windows: Tensor, size: int, padding: str = "border") -> Tensor:
    """Sample (B, C, H, W) maps in their windows, at ``size`` pixels."""
    grid = F.affine_grid(windows, [len(maps), 1, size, size], align_corners=False)
    return F.grid_sample(maps, grid, padding_mode=padding, align_corners=False)


def to_size(maps: Tensor, size: int) -> Tensor:
    """Resize (B, C, H, W) floats to a square, antialiased as the readers do it."""
    if maps.shape[2:] == (size, size):
        return maps
    return F.interpolate(maps, (size, size), mode="bilinear", antialias=True)


def to_input_size(images: Tensor) -> Tensor:
    """Resize (B, C, H, W) floats for the encoder."""
    return to_size(images, INPUT_SIZE)


def take_view(maps: Tensor, window: Tensor, as_floats: Callable[[Tensor], Tensor]) -> Tensor:
    """Return the antialiased view of (C, H, W) ``maps`` in one (2, 3) window. Beyond their edges they are mirrored.

    Only the window's part of a large image is read, and that goes through ``as_floats``.
    """
    size = window.new_tensor([maps.shape[2], maps.shape[1]])
    reach = window[:, :2].abs().sum(1)
    low = ((window[:, 2] - reach + 1) / 2 * size - 1).floor().clamp(0 * size, size - 1)
    high = ((window[:, 2] + reach + 1) / 2 * size + 1).ceil().clamp(low + 1, size)
    (left, top), (right, bottom) = low.long().tolist(), high.long().tolist()
    crop, share = as_floats(maps[:, top:bottom, left:right])[None], (high - low) / size
    enough = torch.minimum(high - low, (INPUT_SIZE * share / window[:, :2].norm(dim=1)).round()).long().tolist()
    crop = F.interpolate(crop, enough[::-1], mode="bilinear", antialias=True)
    within = torch.cat([window[:, :2], (window[:, 2] + 1 - (low + high) / size)[:, None]], 1) / share[:, None]
    return sample_view(crop, within[None], INPUT_SIZE, "reflection")[0]


def around_object(masks: Tensor, margin: float, smallest: float = CLOSEST) -> tuple[Tensor, Tensor]:
    """Return the centre and side of a window in the frame, ``margin`` times as wide as each (B, H, W) mask."""
    spans = []
    for profile in (masks.amax(1) > 0.5, masks.amax(2) > 0.5):
        at = (torch.arange(profile.shape[1], device=masks.device) + 0.5) * 2 / profile.shape[1] - 1
        spans.append(torch.stack([torch.where(profile, at, 1).amin(1), torch.where(profile, at, -1).amax(1)]))
    low, high = torch.stack(spans, 2)  # an empty mask spans the frame backwards, and so gets all of it
    side = (margin * (high - low).abs().amax(1) / 2).clamp(smallest, 1)
    room = 1 - side[:, None]
    return ((low + high) / 2).clamp(-room, room), side


def jittered_window(centre: Tensor, side: Tensor, jitter: Tensor) -> Tensor:
    """As `window`, kept in the frame, and then moved, zoomed and rotated a little by (B, 4) ``jitter`` in [-1, 1]."""
    room = (1 - side[:, None]).clamp(min=0)
    centre = centre.clamp(-room, room) + 0.12 * side[:, None] * jitter[:, :2]
    return window(centre, side * torch.exp(0.18 * jitter[:, 2]), 12 * jitter[:, 3])
