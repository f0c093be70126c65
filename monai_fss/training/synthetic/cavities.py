"""A mass on the wall of a folded, wet cavity, as an endoscope lights it: known more by its relief than its colour."""

import torch
from torch import Tensor
from torch.nn import functional as F

from monai_fss.training.synthetic.camera import add_writing, expose
from monai_fss.training.synthetic.draws import Draws, blur, length, sample_at, turn
from monai_fss.training.synthetic.masses import draw_mass
from monai_fss.training.synthetic.textures import surface_texture


def draw_cavities(draw: Draws, textures: Tensor, labels: int) -> tuple[Tensor, Tensor]:
    """Return (N, 3, S, S) images, and masks of which only the first shows anything."""
    inward, local, radius = draw_mass(draw, torch.exp(0.15 * draw.normal()))
    variety, xy = draw.uniform(0.4, 1, shared=True), draw.xy.expand(len(draw), -1, -1, -1)

    # Nearness to the lens: a tunnel, in steps where one fold hides the next.
    lumen = 0.6 * draw.normal(2)
    away = length(xy - lumen + 0.13 * draw.smooth(3, 2) + 0.025 * draw.smooth(8, 2)) + 0.05
    phase = (away + 0.25).log() * draw.uniform(0.7, 3) + 0.3 * draw.smooth(3) + 0.05 * draw.smooth(8)
    folded = torch.sigmoid(2 * draw.smooth(4) + draw.uniform(-1, 2)) * draw.uniform(0.1, 0.6)
    within = phase % 1
    wall = (away / draw.uniform(0.3, 1.2)).tanh() * 0.7 + folded * (within.clamp(max=0.25) * 4).sqrt() * (1 - within)
    bulges = F.relu(draw.smooth(4) + 0.2 * draw.smooth(10) - draw.uniform(0.3, 2.5)) ** draw.uniform(0.5, 1)
    wall = wall + 0.02 * draw.smooth(7) + bulges * draw.uniform(0.05, 0.25)

    # The mass overhangs the wall on one side, and on the other it may rise from it with no edge.
    side = turn(local, draw.uniform(0, 7))[:, :1]
    overhang = torch.sigmoid(3 * side + draw.uniform(-1, 4))
    softness = torch.lerp(0.08 + 0 * overhang, 0.005 / radius, overhang)
    cover = torch.sigmoid(inward / softness)
    dome = (1 - (1 - inward.clamp(0, 1)).square() + 1e-3) ** torch.lerp(
        1.3 + 0 * overhang, 0.5 + 0 * overhang, overhang
    )
    lobes = sample_at(draw.smooth(12), local / 3).abs() * draw.log_uniform(0.01, 0.15)
    raised = draw.log_uniform(0.25, 1)
    standing = blur(wall, 20.0) + raised * draw.uniform(0.05, 0.5) * (0.5 + dome)
    near = torch.lerp(wall, blur(wall, 20.0), cover) + radius * raised * (dome + lobes * cover)
    skin = surface_texture(draw, textures, xy, variety)
    near = blur(near + 0.0008 * draw.smooth(60) + cover * skin * draw.log_uniform(0.0002, 0.002), 0.7)

    slope = torch.cat(torch.gradient(near, dim=(3, 2)), 1) * draw.size / 2
    facing = (1 + length(slope - 0.35 * draw.normal(2)).square()).rsqrt()
    shadow = (blur(cover, draw.uniform(2, 9)) * 2).clamp(max=1) * (1 - cover) * overhang * draw.uniform(0, 0.7)
    light = (0.4 + 0.6 * facing ** draw.uniform(0.2, 0.8)) * (0.15 + torch.lerp(wall, standing, cover)).clamp(
        min=0.02
    ) ** draw.uniform(0.4, 1.2)
    light = light * (1 - shadow)
    light = light / light.mean((2, 3), keepdim=True) * draw.uniform(0.55, 0.85)

    flesh = draw.uniform(0.35, 0.75, shared=True) * xy.new_tensor([0, 1, 1.35]).view(3, 1, 1)
    absorbed = torch.lerp(flesh, draw.uniform(0, 1, 3, shared=True), draw.chance(0.25, shared=True))
    absorbed = absorbed + variety * 0.1 * draw.normal(3) + 0.05
    veins = torch.exp(-30 * draw.smooth(22).square()) * torch.sigmoid(2 * draw.smooth(7)) * draw.uniform(0, 0.35)
    blood = 1 + 0.1 * draw.smooth(6) + veins * (1 - cover)
    own = (
        0.15 * draw.normal(shared=True)
        + 0.2 * draw.normal()
        + skin * draw.log_uniform(0.02, 0.15)
        + 0.12 * draw.smooth(12)
    )
    images = light ** (1 + 0.5 * absorbed) * torch.exp(
        -absorbed * (blood + cover * own) + cover * 0.04 * draw.normal(3)
    )

    debris = torch.sigmoid(8 * (draw.smooth(6) + 0.35 * draw.smooth(30) - draw.uniform(1.3, 3.5))) * (1 - cover)
    images = torch.lerp(images, light * draw.uniform(0.2, 1, 3), debris * draw.uniform(0.3, 0.9))
    glare = torch.sigmoid(12 * (draw.smooth(70) + 0.6 * draw.smooth(14) + 25 * (facing - 1) - draw.uniform(0.8, 2.4)))
    images = expose(torch.lerp(images, torch.ones_like(images), glare).clamp(0, 1), draw, 0.5)

    corners = draw.xy.abs().sum(1, keepdim=True) < draw.uniform(1.45, 2.1, shared=True) + 0.1 * draw.normal()
    inset = (draw.xy[:, :1] < -0.4) & (draw.xy[:, 1:] > 0.45) & (draw.chance(0.3 * variety) > 0)
    view = (corners & ~inset).float()
    images = add_writing(images * view, draw, 0.5 * draw.chance(0.5, shared=True))
    return images, F.pad((inward > 0) * view, (0, 0, 0, 0, 0, labels - 1))
