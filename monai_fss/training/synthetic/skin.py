"""A drawn likeness of a dermoscopy image, for the demo and the tests."""

import numpy as np
import torch

from monai_fss.training.synthetic.camera import add_hair
from monai_fss.training.synthetic.draws import Draws, length, turn


def lesion_image(seed: int, size: int | tuple[int, int] = 224) -> tuple[np.ndarray, np.ndarray]:
    """Return an (H, W, 3) uint8 image of a mole on skin and its (H, W) bool mask. ``size`` is a side, or (H, W)."""
    height, width = (size, size) if isinstance(size, int) else size
    draw = Draws([1], max(height, width), seed)
    reach = min(height, width) / max(height, width)
    xy = turn(draw.xy / reach - draw.uniform(-0.15, 0.15, 2), draw.uniform(0, 3))
    xy = xy + 0.06 * draw.smooth(5, 2) + 0.012 * draw.smooth(24, 2)
    depth = 1 - length(xy / draw.uniform(0.38, 0.68, 2))

    network = torch.exp(-3 * draw.smooth(90) ** 2)
    pigment = 0.6 + 0.7 * depth.clamp(0, 0.7) + 0.14 * draw.smooth(9) + 0.08 * draw.smooth(30) + 0.25 * network
    pigment = pigment * torch.sigmoid(depth / 0.04) * draw.uniform(0.7, 1.2)
    pigment = pigment + 0.015 * draw.smooth(12) + 0.02 * draw.smooth(120) + draw.uniform(0, 0.15)
    absorbed = pigment * torch.tensor([0.55, 0.9, 1.1]).view(3, 1, 1)
    skin = torch.tensor([0.86, 0.7, 0.64]).view(3, 1, 1) + 0.02 * draw.normal(3)
    image = add_hair(skin * torch.exp(-absorbed - 0.08 * length(draw.xy) ** 2), draw, 0.4) + 0.006 * draw.white()

    top, left = (draw.size - height) // 2, (draw.size - width) // 2
    frame = (slice(top, top + height), slice(left, left + width))
    pixels = (255 * image[0].clamp(0, 1)).round().byte().permute(1, 2, 0)
    return pixels[frame].contiguous().numpy(), (depth[0, 0] > 0)[frame].contiguous().numpy()
