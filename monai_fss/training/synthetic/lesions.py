"""New dermoscopy images from old ones: the lesions that a spectral cut finds, made into the ones that it misses."""

import math

import torch
from torch import Tensor

from monai_fss.training.synthetic.camera import add_hair, add_lens, expose
from monai_fss.training.synthetic.draws import Draws, blur, sample_at, turn
from monai_fss.training.synthetic.marks import add_ink, add_patch, add_ruler

SMALL_LESION = 0.12  # of the frame; an image with such a lesion can lend its skin to another


def vary_lesions(images: Tensor, masks: Tensor, draw: Draws) -> tuple[Tensor, Tensor]:
    """Draw from (M, 3, S, S) uint8 images and their (M, 1, S, S) bool masks, as floats in [0, 1].

    Lesions come out turned, and often faint, tiny, filling the frame, on other skin,
    beside marks, under hair and a lens.
    """
    areas = masks.flatten(1).float().mean(1)
    by_area = areas.argsort()
    filling = draw.chance(0.2)
    large_half = by_area[len(by_area) // 2 :]
    chosen = torch.where(filling.flatten() > 0, large_half[draw.index(len(large_half))], draw.index(len(images)))
    source, mask = images[chosen].float() / 255, masks[chosen].float()
    area = areas[chosen].view(-1, 1, 1, 1).clamp(min=1e-3)
    centre = (mask * draw.xy).mean((2, 3), keepdim=True) / area

    moved = draw.chance(0.45) * (1 - filling)
    zoom = torch.lerp(draw.uniform(0.7, 1), draw.log_uniform(0.6, 2.5), moved)
    zoom = torch.lerp(zoom, (area / draw.uniform(0.55, 1.4)).sqrt().clamp(0.3, 1), filling)
    room = torch.where(moved > 0, 1, 1 - zoom)
    at = (centre + 0.12 * zoom * draw.normal(2)).clamp(-room, room)
    angle = math.pi / 2 * draw.uniform(0, 4).floor() + moved * draw.uniform(0, 2)
    xy = turn(draw.xy * (2 * (draw.uniform(0, 1, 2) > 0.5) - 1), angle) * zoom + at

    # Pigment absorbs light, so a power of its ratio to the skin fades it, and a product moves it to other skin.
    skin, near = _skin_behind(source, mask)
    fading = torch.lerp(draw.uniform(0.9, 1.15), draw.uniform(0.25, 1), draw.chance(0.45) * (1 - filling))
    present = 1 - draw.chance(0.04) * moved
    pigment = ((source + 0.02) / (skin + 0.02)) ** (near * fading * present)
    small = by_area[: max(int((areas < SMALL_LESION).sum()), 1)]
    lender = small[draw.index(len(small))]
    other, _ = _skin_behind(images[lender].float() / 255, masks[lender].float())
    ground = torch.lerp(sample_at(skin, xy), other, moved)
    scenes = (ground + 0.02) * (1 + sample_at(pigment - 1, xy, "zeros")) - 0.02

    scenes = scenes * torch.exp(
        -draw.chance(0.2) * draw.uniform(0, 0.7) * scenes.new_tensor([0.8, 1.1, 1.3]).view(3, 1, 1)
    )
    shown = (sample_at(mask, xy, "zeros") * present > 0.5).float()
    beside = (1 - 4 * blur(shown, draw.size / 40)).clamp(min=0)
    scenes = add_ink(scenes, draw, beside * draw.chance(0.15))
    scenes = add_patch(add_ruler(scenes, draw, draw.chance(0.1)), draw, beside * draw.chance(0.1))
    scenes, view = add_lens(add_hair(scenes, draw, 0.2), draw, 0.25 + 0.4 * filling)
    return expose(scenes, draw, draw.uniform(0, 1)), shown * (view > 0.5)


def _skin_behind(images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Return the images with their lesions painted out, and how much of each pixel was replaced."""
    size = images.shape[-1]
    near = (4 * blur(masks, size / 28)).clamp(max=1)
    clear = (1 - near) * (images.mean(1, keepdim=True) > 0.2) + 1e-4
    colour = blur(images * clear, size / 7) / blur(clear, size / 7)
    detail = ((images - blur(images, 2.0)) * clear).roll((size // 3, size // 4), (2, 3))
    return torch.lerp(images, colour + detail, near), near
