"""Grey textures for generated scenes."""

import math

import torch
from torch import Tensor

from monai_fss.training.synthetic.draws import Draws, blur, length, sample_at, turn, unit


def texture_bank(
    count: int, size: int, seed: int, device: torch.device | str, photographs: Tensor | None = None
) -> Tensor:
    """Return (count, 1, size, size) textures of unit spread: clouds, grain, fibres, spots, cracks and cells.

    With (N, 3, size, size) ``photographs``, a third are the fine detail of those.
    """
    draw = Draws([1] * count, size, seed, device)
    stretch = draw.log_uniform(1, 8) ** draw.chance(0.35)
    frequency = turn(draw.xy * size / 2, draw.uniform(0, math.pi))
    frequency = length(frequency * torch.cat([stretch, torch.ones_like(stretch)], 1)) + 1
    band = torch.exp(-(((frequency / draw.log_uniform(4, 50)).log() / draw.uniform(0.15, 1)) ** 2))
    spectrum = torch.lerp(frequency ** -draw.uniform(0.6, 2), band, draw.chance(0.6))
    noise = unit(torch.fft.ifft2(torch.fft.fft2(draw.white()) * torch.fft.ifftshift(spectrum, (2, 3))).real)
    forms = [noise, noise, noise.abs(), torch.sigmoid(5 * (noise - draw.uniform(0, 2))), torch.exp(-8 * noise**2)]
    textures = torch.stack(forms)[draw.index(len(forms)), torch.arange(count, device=device)]
    if photographs is not None:
        grey = photographs[draw.index(len(photographs))].float().mean(1, keepdim=True)
        detail = unit(grey - blur(grey, draw.uniform(2, 8))).clamp(-3, 3)
        textures = torch.lerp(textures, detail, draw.chance(1 / 3))
    return unit(textures) * (2 * draw.chance(0.5) - 1)


def surface_texture(draw: Draws, textures: Tensor, xy: Tensor, variety: Tensor) -> Tensor:
    """Return (N, 1, S, S) texture of about unit spread. It is the class's own, or now and then any other."""
    strays = draw.chance(0.35 * variety**2).flatten() > 0
    chosen = textures[torch.where(strays, draw.index(len(textures)), draw.index(len(textures), shared=True))]
    zoom = draw.log_uniform(0.35, 1.3, shared=True) * torch.exp(0.3 * variety * draw.normal())
    at = turn(xy, draw.uniform(0, 7, shared=True) + variety * draw.normal()) * zoom + draw.each.uniform(-1, 1, 2)
    return sample_at(chosen, at) * torch.exp(0.5 * variety * draw.normal())
