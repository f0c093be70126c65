"""New dermoscopy images from old ones: the lesions that a spectral cut finds, made into the ones that it misses."""

import math

import torch
from torch import Tensor

from monai_fss.networks.blocks import resize
from monai_fss.training.synthetic.camera import add_hair, add_lens, expose, photograph
from monai_fss.training.synthetic.draws import Draws, blur, sample_at, turn
from monai_fss.training.synthetic.marks import add_marks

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
    source, mask = (resize(part[chosen].float(), [draw.size, draw.size]) for part in (images, masks))
    source = source / 255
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
    present = 1 - draw.chance(0.08) * moved
    pigment = ((source + 0.02) / (skin + 0.02)) ** (near * fading * present)
    small = by_area[: max(int((areas < SMALL_LESION).sum()), 1)]
    lender = small[draw.index(len(small))]
    other, other_mask = (resize(part[lender].float(), [draw.size, draw.size]) for part in (images, masks))
    other, _ = _skin_behind(other / 255, other_mask)
    ground = torch.lerp(sample_at(skin, xy), other, moved)
    scenes = (ground + 0.02) * (1 + sample_at(pigment - 1, xy, "zeros")) - 0.02

    scenes = scenes * torch.exp(
        -draw.chance(0.2) * draw.uniform(0, 0.7) * scenes.new_tensor([0.8, 1.1, 1.3]).view(3, 1, 1)
    )
    shown = (sample_at(mask, xy, "zeros") * present > 0.5).float()
    scenes, shown = _with_second(scenes, shown, pigment, mask, centre, area, draw)
    scenes, shown = _bare_skin(scenes, shown, source, mask, draw)
    scenes = add_marks(scenes, shown, draw)
    scenes, view = add_lens(add_hair(scenes, draw, 0.2), draw, 0.25 + 0.4 * filling)
    return expose(scenes, draw, draw.uniform(0, 1)), shown * (view > 0.5)


def _with_second(
    scenes: Tensor, shown: Tensor, pigment: Tensor, mask: Tensor, centre: Tensor, area: Tensor, draw: Draws
) -> tuple[Tensor, Tensor]:
    """Give a few images with a small lesion another's as well, of about the same size."""
    pigment, mask, centre, area = (part.roll(1, 0) for part in (pigment, mask, centre, area))
    own = shown.mean((2, 3), keepdim=True)
    zoom = (area / (own * draw.log_uniform(0.5, 1.5)).clamp(min=1e-3)).sqrt()
    xy = (draw.xy - draw.uniform(0.45, 0.65, 2) * draw.normal(2).sign()) * zoom + centre
    second = draw.chance(0.08) * (own > 0.01) * (own < 0.2)
    scenes = scenes * (1 + second * sample_at(pigment - 1, xy, "zeros"))
    return scenes, torch.maximum(shown, second * (sample_at(mask, xy, "zeros") > 0.5))


def _bare_skin(scenes: Tensor, shown: Tensor, source: Tensor, mask: Tensor, draw: Draws) -> tuple[Tensor, Tensor]:
    """Replace a few images by a corner of their source that lies well clear of its lesion."""
    side = draw.uniform(0.25, 0.45)
    xy = draw.xy * side + (0.97 - side) * draw.normal(2).sign()
    is_clear = sample_at(blur(mask, draw.size / 25), xy).amax((2, 3), keepdim=True) < 0.03
    bare = draw.chance(0.15) * is_clear
    return torch.lerp(scenes, sample_at(source, xy), bare), shown * (1 - bare)


def disguise(scenes: Tensor, masks: Tensor, draw: Draws) -> tuple[Tensor, Tensor]:
    """Show real lesions, which vary as no drawn object does, in colours and through an instrument for each class."""
    mixing = torch.eye(3, device=scenes.device) + 0.5 * draw.normal(9, shared=True).view(-1, 3, 3)
    middle = scenes.mean((2, 3), keepdim=True)
    disguised = (mixing @ (scenes - middle).flatten(2)).view_as(scenes) * (1 - 2 * draw.chance(0.35, shared=True))
    level = 0.4 * (middle - 0.6) + draw.uniform(0.35, 0.65, shared=True) + 0.1 * draw.normal(3, shared=True)
    disguised, seen = photograph((disguised + level).clamp(0, 1), masks, draw)
    plain = draw.chance(0.5, shared=True)
    return torch.lerp(disguised, scenes, plain), torch.lerp(seen, masks, plain)


def _skin_behind(images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Return the images with their lesions painted out, and how much of each pixel was replaced."""
    size = images.shape[-1]
    near = (4 * blur(masks, size / 28)).clamp(max=1)
    clear = (1 - near) * (images.mean(1, keepdim=True) > 0.2) + 1e-4
    colour = blur(images * clear, size / 7) / blur(clear, size / 7)
    detail = ((images - blur(images, 2.0)) * clear).roll((size // 3, size // 4), (2, 3))
    return torch.lerp(images, colour + detail, near), near
