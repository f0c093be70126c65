"""Zoomed and rotated views of supports and queries."""

import torch
from torch import Tensor
from torch.nn import functional as F

from monai_fss.networks.encoder import unit_rgb

INPUT_SIZE = 224
SUPPORT_SIZE = 2 * INPUT_SIZE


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


def around_object(masks: Tensor, margin: float, smallest: float = 0.3) -> tuple[Tensor, Tensor]:
    """Return the centre and side of a square in the frame, ``margin`` times as wide as each (B, S, S) mask."""
    spans = []
    for profile in (masks.amax(1), masks.amax(2)):
        at = (torch.arange(profile.shape[1], device=masks.device) + 0.5) * 2 / profile.shape[1] - 1
        spans.append(
            torch.stack([torch.where(profile > 0.5, at, 1).amin(1), torch.where(profile > 0.5, at, -1).amax(1)])
        )
    low, high = torch.stack(spans, 2)  # an empty mask spans the frame backwards, and so gets all of it
    side = (margin * (high - low).abs().amax(1) / 2).clamp(smallest, 1)
    room = 1 - side[:, None]
    return ((low + high) / 2).clamp(-room, room), side


def support_views(images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Return four views of each of N supports, as (4 N, 3, 224, 224) images and (4 N, L, 224, 224) masks.

    None is mirrored: a support that marks the left kidney must not select the right one.
    """
    images, masks = unit_rgb(images), masks.float()
    centre, side = around_object(masks.amax(1), margin=2)
    one = torch.ones_like(side)
    views = [(to_input_size(images), to_input_size(masks))]
    for windows, gamma in (
        (window(centre, 0.9 * side, 8), 1.0),
        (window(centre / 2 + 0.03, (side + 1) / 2 * 0.85, -12), 1.4),
        (window(0 * centre - 0.03, 1.25 * one, 5), 0.7),
    ):
        both = to_input_size(sample_view(torch.cat([images, masks], 1), windows, images.shape[2], "reflection"))
        views.append((both[:, :3].clamp(min=0) ** gamma, both[:, 3:]))
    return torch.cat([view[0] for view in views]), torch.cat([view[1] for view in views])
