"""What a clinic puts beside a lesion: ink, a ruler, a sticker or cloth.

Each kind takes (N, 3, S, S) images and ``where``, in [0, 1], which says in which images or pixels it may show.
"""

import torch
from torch import Tensor

from monai_fss.training.synthetic.draws import Draws, blur, length, turn


def add_marks(images: Tensor, masks: Tensor, draw: Draws) -> Tensor:
    """Give some images ink, a ruler or a patch, clear of their lesions' (N, 1, S, S) ``masks``."""
    beside = (1 - 4 * blur(masks, draw.size / 40)).clamp(min=0)
    images = add_ink(images, draw, beside * draw.chance(0.3))
    return add_patch(add_ruler(images, draw, draw.chance(0.1)), draw, beside * draw.chance(0.12))


def add_ink(images: Tensor, draw: Draws, where: Tensor) -> Tensor:
    """Draw dots or a broken ring with a violet, blue or green skin marker."""
    xy = draw.xy + 0.05 * draw.smooth(6, 2) + 0.012 * draw.smooth(30, 2)
    blots = torch.lerp(draw.smooth(9), draw.smooth(20) - 1.2 * length(draw.xy) + 0.2, draw.chance(0.35))
    dots = blots + 0.15 * draw.smooth(40) - draw.uniform(1.5, 2.2)
    ring = 1 - (length(xy - 0.1 * draw.normal(2)) - draw.uniform(0.25, 0.9)).abs() / draw.uniform(0.025, 0.08)
    strokes = torch.lerp(dots, torch.minimum(ring, draw.smooth(5) + draw.uniform(-0.5, 1)), draw.chance(0.4))
    amount = torch.sigmoid(strokes * draw.uniform(5, 15)) * draw.uniform(0.25, 1.6) * (1 + 0.25 * draw.smooth(60))
    absorbed = torch.cat([draw.uniform(0.4, 1.3), draw.uniform(0.7, 1.4), draw.uniform(0, 0.45)], 1)
    return images * torch.exp(-amount * absorbed * where)


def add_ruler(images: Tensor, draw: Draws, where: Tensor) -> Tensor:
    """Lay a scale of fine ticks off the middle."""
    along, out = turn(draw.xy.expand(len(images), -1, -1, -1), draw.uniform(0, 7)).split(1, 1)
    beyond = (out - draw.uniform(0.5, 0.85)) / draw.uniform(0.04, 0.12)
    ticks = torch.sigmoid(8 * ((along * draw.log_uniform(30, 200)).sin() - 0.6))
    scale = (beyond > 0) * (beyond < 1) * (along.abs() < draw.uniform(0.25, 0.7))
    return images * (1 - draw.uniform(0.3, 0.8) * torch.maximum(ticks, (beyond < 0.15).float()) * scale * where)


def add_patch(images: Tensor, draw: Draws, where: Tensor) -> Tensor:
    """Let a disc of a strong colour reach in from the image's edge."""
    radius = draw.log_uniform(0.4, 2)
    xy = turn(draw.xy.expand(len(images), -1, -1, -1), draw.uniform(0, 7))
    centre = torch.cat([radius + draw.uniform(0.5, 0.9), torch.zeros_like(radius)], 1)
    cover = torch.sigmoid((radius - length(xy - centre)) * 100)
    colour = draw.uniform(0, 1, 3) * (1 + draw.uniform(0, 0.15) * draw.smooth(70) + 0.1 * draw.smooth(4))
    return torch.lerp(images, colour.clamp(0, 1), cover * where)
