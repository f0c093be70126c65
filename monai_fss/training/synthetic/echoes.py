"""A mass in layered tissue, as ultrasound shows it: in speckle, among shadows, with edges that come and go."""

import torch
from torch import Tensor
from torch.nn import functional as F

from monai_fss.training.synthetic.camera import add_writing
from monai_fss.training.synthetic.draws import Draws, blur, length, sample_at, unit
from monai_fss.training.synthetic.masses import draw_mass


def draw_echoes(draw: Draws, textures: Tensor, labels: int) -> tuple[Tensor, Tensor]:
    """Return (N, 3, S, S) images, and masks of which only the first shows anything."""
    inward, local, radius = draw_mass(draw, draw.uniform(1, 1.3, shared=True))
    down = draw.xy[:, 1:]
    # Tissue bends round the mass. All echoes are on a logarithmic scale.
    pushed = local * radius * 0.3 * torch.exp(1.5 * inward.clamp(max=0)) * draw.uniform(0, 1)
    xy = (draw.xy - pushed + 0.04 * draw.smooth(4, 2) + 0.01 * draw.smooth(12, 2)) * draw.uniform(0.55, 1)
    xy = xy + F.pad(0.12 * draw.normal() * xy[:, :1], (0, 0, 0, 0, 1, 0))
    strands = draw.smooth((70, 12)) * torch.exp(0.5 * draw.smooth((6, 2)))
    fields = [draw.smooth((7, 2)), draw.smooth((14, 7)) + 0.5 * draw.smooth((36, 18)), strands, draw.smooth((90, 45))]
    layers, lobules, strands, mottle = sample_at(torch.cat(fields, 1), xy).split(1, 1)
    tissue = layers * draw.uniform(0.15, 0.5) + lobules * draw.uniform(0.1, 0.35) + mottle * draw.uniform(0.1, 0.3)
    tissue = tissue - torch.sigmoid(4 * (lobules + 0.5 * layers - 1.2)) * draw.uniform(0, 1.2)
    tissue = tissue + F.softplus(2 * strands) * draw.uniform(0.08, 0.3)

    kind = draw.uniform(0, 1, shared=True)  # dark for most classes; else bright, or known by its bright rim alone
    is_rim, is_bright = (kind > 0.8).float(), (kind < 0.1).float()
    contrast = draw.log_uniform(0.7, 3.5) * draw.uniform(0.7, 1.2, shared=True)
    level = torch.lerp(torch.lerp(-contrast, 0.5 * contrast, is_bright), 0.4 * draw.normal() - 0.2, is_rim)
    content = (draw.smooth((16, 12)) + 0.7 * draw.smooth((50, 30))) * draw.uniform(0.05, 0.4)
    ragged = draw.log_uniform(0.01, 0.14) * (lobules + 0.6 * mottle) * (1 - is_rim)
    softness = draw.log_uniform(0.005, 0.035) * torch.exp(0.5 * draw.smooth(5)) / radius
    cover = torch.sigmoid((inward + ragged) / softness.clamp(max=0.2))
    echoes = torch.lerp(tissue, level + content + 0.3 * tissue, cover)
    facing = (local[:, 1:].abs() / (length(local) + 0.01) + 0.3 * draw.smooth(8)).clamp(0, 1)
    rim = torch.exp(-(((inward - 0.04 * is_rim) * radius / draw.uniform(0.01, 0.035)) ** 2)) * facing
    echoes = echoes + rim * torch.lerp(draw.uniform(0, 1) * draw.chance(0.5), draw.uniform(1.2, 2.8), is_rim)

    # What the sound has passed through brightens or shades all that lies below.
    passed = (cover.cumsum(2) * 2 / draw.size / radius).clamp(max=1.3) * (1 - cover)
    echoes = echoes + blur(passed, 3.0) * (0.7 * draw.normal() + 0.1) * (1 - 0.7 * is_rim)
    blockers = F.relu(draw.smooth(7) + 0.8 * down - draw.uniform(0.8, 2.2)).cumsum(2) * 12 / draw.size
    fading = F.softplus(4 * (down - draw.uniform(-0.2, 1) + 0.15 * draw.smooth(4))) * draw.uniform(0.1, 0.7)
    echoes = echoes - blockers.clamp(max=2.5) - fading

    fineness = draw.log_uniform(0.45, 0.9, shared=True) * draw.uniform(0.85, 1.2)
    waves = unit(blur(draw.white(2), fineness, fineness * draw.uniform(1.3, 3, shared=True)))
    speckle = blur((length(waves) + 0.1).log(), draw.uniform(0.3, 0.9)) * draw.uniform(0.3, 0.9, shared=True)
    images = torch.sigmoid(
        (blur(echoes, 0.6, 2 * fineness) + speckle) * draw.uniform(0.6, 1.2) + draw.uniform(-1.2, 0.2)
    )
    images = (images * 1.08 - 0.04).clamp(0, 1)

    apex = draw.xy + F.pad(draw.uniform(1.2, 2, shared=True), (0, 0, 0, 0, 1, 0))
    fan = (apex[:, :1].abs() < apex[:, 1:] * draw.uniform(0.45, 0.8)) & (length(draw.xy * 0.9) < 1.1)
    view = torch.maximum(fan.float(), draw.chance(0.65, shared=True))
    images = add_writing(images * view, draw, 0.4 * draw.chance(0.6, shared=True))
    mask = (inward * radius + draw.uniform(0, 0.015, shared=True) > 0) * view
    return images.expand(-1, 3, -1, -1), F.pad(mask, (0, 0, 0, 0, 0, labels - 1))
