"""What instruments do to a scene: hair and glare, lenses and borders, speckle, blur and colour casts."""

import math

import torch
from torch import Tensor

from monai_fss.training.synthetic.draws import Draws, blur, length, sample_at, turn


def add_hair(images: Tensor, draw: Draws, probability: Tensor | float) -> Tensor:
    """Lay thin curved lines over (N, 3, S, S) images."""
    along = turn(draw.xy.expand(len(images), -1, -1, -1), draw.uniform(0, math.pi))[:, :1]
    phase = draw.smooth(3, 2) * draw.uniform(0.5, 3) + along * draw.uniform(-8, 8, 2)
    slope = torch.hypot(*torch.gradient(phase, dim=(2, 3))) + 1e-4
    lines = torch.exp(-((phase.sin() / slope / draw.uniform(0.4, 1.1)) ** 2)) * torch.sigmoid(4 * draw.smooth(4, 2))
    cover = lines.amax(1, keepdim=True) * draw.uniform(0.3, 0.9) * draw.chance(probability)
    return torch.lerp(images, draw.uniform(0, 1) ** 4 * torch.ones_like(images), cover)


def add_lens(images: Tensor, draw: Draws, probability: Tensor | float) -> tuple[Tensor, Tensor]:
    """Darken what lies outside a round lens. Return the images and the (N, 1, S, S) field of view."""
    aspect = torch.cat([torch.ones_like(draw.normal()), draw.uniform(0.7, 1, shared=True)], 1)
    radius = length((draw.xy - 0.03 * draw.normal(2)) * aspect) / length(aspect)
    inside = torch.sigmoid((draw.uniform(0.7, 0.98) - radius) / draw.log_uniform(0.004, 0.04))
    view = 1 - (1 - inside) * draw.chance(probability)
    return torch.lerp(draw.uniform(0, 0.12) * images, images, view), view


def expose(images: Tensor, draw: Draws, strength: Tensor | float) -> Tensor:
    """Light unevenly, shift the tone and colour, then blur and add noise."""
    falloff = draw.uniform(0, 0.35) * length(draw.xy) ** 2
    light = 0.1 * draw.smooth(2) * draw.uniform(0, 1) - falloff + 0.15 * draw.normal() + 0.07 * draw.normal(3)
    images = (images * torch.exp(strength * light)).clamp(1e-4, 1) ** torch.exp(0.2 * strength * draw.normal())
    images = blur(images, draw.log_uniform(0.2, 1.2, shared=True) * draw.log_uniform(0.7, 1.4))
    return (images + draw.white() * draw.log_uniform(0.001, 0.02, shared=True)).clamp(0, 1)


def sharpen(images: Tensor, draw: Draws, probability: float) -> Tensor:
    """Strengthen the finest detail, and add a sensor's grain."""
    detail = draw.uniform(0, 3) * (images - blur(images, draw.uniform(0.6, 1.5)))
    grain = draw.uniform(0, 0.015) * (draw.white() + 0.3 * draw.white(3))
    return (images + draw.chance(probability) * (detail + grain)).clamp(0, 1)


def reframe(images: Tensor, draw: Draws) -> Tensor:
    """Mirror, turn and crop real images, and make some as crisp as a large photograph is once it has been shrunk."""
    mirrored = draw.xy * (2 * (draw.uniform(0, 1, 2) > 0.5) - 1)
    zoom = draw.log_uniform(0.5, 1) ** draw.chance(0.3)
    xy = turn(mirrored, torch.pi / 2 * draw.uniform(0, 4).floor()) * zoom + (1 - zoom) * draw.uniform(-0.5, 0.5, 2)
    return sharpen(sample_at(images, xy), draw, 0.5)


def add_writing(images: Tensor, draw: Draws, probability: Tensor | float) -> Tensor:
    """Burn in a block of bright marks like text, and a dotted measuring line."""
    at = (draw.xy - draw.uniform(-0.9, 0.9, 2)).abs() / draw.uniform(0.04, 0.25, 2)
    rows = (draw.xy[:, 1:] * draw.uniform(60, 110)).sin() > -0.3
    text = (at.amax(1, keepdim=True) < 1) * rows * (draw.smooth(110) > 0.2)
    along, off = turn(draw.xy - 0.25 * draw.normal(2), draw.uniform(0, 7)).split(1, 1)
    line = (off.abs() < 0.005) * (along.abs() < draw.uniform(0.1, 0.5)) * ((along * 150).sin() > 0) * draw.chance(0.4)
    return torch.lerp(images, draw.uniform(0.7, 1), torch.maximum(text.float(), line) * draw.chance(probability))


def frame(images: Tensor, masks: Tensor, draw: Draws) -> tuple[Tensor, Tensor]:
    """Set some classes' images in a plain border, white, black or grey, which may take up most of the frame."""
    wide = draw.chance(0.05, shared=True)
    thin = draw.chance(draw.chance(0.15, shared=True) * draw.uniform(0.3, 1.5, shared=True) + 0.01)
    shrink = torch.lerp(
        draw.uniform(1, 1.3, 2) ** thin, draw.uniform(1.6, 3.2, shared=True).expand(-1, 2, -1, -1), wide
    )
    xy = draw.xy * shrink + (shrink - 1) * draw.uniform(-1, 1, 2) * draw.chance(0.5, shared=True)
    inside = (xy.abs().amax(1, keepdim=True) < 1).float()
    border = (draw.uniform(-1, 2, shared=True) + 0.5 * draw.normal() * (1 - wide)).clamp(0, 1)
    luma = images.mean(1, keepdim=True)
    images = (luma + blur(images - luma, draw.uniform(0.2, 1.6, shared=True))).clamp(0, 1)  # as JPEG keeps colour
    images = sample_at(blur(images, 0.4 * shrink[:, :1] - 0.3), xy)
    return torch.lerp(border, images, inside), sample_at(masks, xy) * inside


def photograph(images: Tensor, masks: Tensor, draw: Draws) -> tuple[Tensor, Tensor]:
    """Pass scenes and their (N, L, S, S) masks through an instrument invented for each class."""
    glare = torch.sigmoid(6 * (draw.smooth(48) + draw.smooth(5) - draw.uniform(3, 4.5)))
    images = torch.lerp(images, torch.ones_like(images), glare * draw.chance(0.2, shared=True))
    images = add_hair(images, draw, 0.4 * draw.chance(0.2, shared=True))

    grey = draw.chance(0.4, shared=True)
    grain = blur(draw.white(), draw.uniform(0.5, 1.3, shared=True))
    speckle = draw.uniform(0.05, 0.3, shared=True) * grain / grain.std((2, 3), keepdim=True)
    images = images * torch.exp(speckle * grey * draw.chance(0.2, shared=True))

    images, view = add_lens(images, draw, 0.7 * draw.chance(0.2, shared=True))
    images = expose(images, draw, draw.uniform(0.2, 1.3, shared=True))
    return torch.lerp(images, images.mean(1, keepdim=True), grey), masks * (view > 0.5)
