"""Slices through bodies that are packed with organs, as CT and MR show them.

A class fixes an anatomy and a contrast. Each subject has its own build, and each image cuts it at its own height.
"""

import torch
from torch import Tensor

from monai_fss.training.synthetic.draws import Draws, blur, length, sample_at, turn
from monai_fss.training.synthetic.textures import surface_texture

ORGANS = 12


def draw_organs(draw: Draws, textures: Tensor, labels: int) -> tuple[Tensor, Tensor]:
    """Return (N, 3, S, S) slices and the masks of their first organs. The first spans the heights from -1 to 1."""
    variety = draw.uniform(0.3, 1, shared=True)
    field = draw.log_uniform(0.3, 1.0, shared=True) ** draw.chance(0.4, shared=True) * draw.uniform(
        0.9, 1.2, shared=True
    )
    centres = 0.32 * draw.normal(3 * ORGANS, shared=True).clamp(-1.7, 1.7).view(-1, 3, ORGANS, 1, 1)
    radii = draw.log_uniform(0.07, 0.45, ORGANS, shared=True)[:, None]
    radii = radii * torch.exp(0.28 * draw.normal(3 * ORGANS, shared=True)).view_as(centres)
    radii[:, :, 0] = radii[:, :, 0].clamp(min=0.1)
    twins = draw.chance(0.35, shared=True)  # as kidneys, which only their side tells apart
    centres[:, :, 1] = torch.lerp(
        centres[:, :, 1], centres[:, :, 0] * centres.new_tensor([-1, 1, 1]).view(3, 1, 1), twins
    )
    radii[:, :, 1] = torch.lerp(radii[:, :, 1], radii[:, :, 0], twins)
    radii[:, 2, 2:] *= 1 + 4 * draw.chance(0.2, shared=True, channels=ORGANS - 2)  # vessels and the spine
    radii = radii * torch.exp(0.15 * variety[:, None] * draw.normal(3 * ORGANS).view_as(centres))
    centres = centres + 0.045 * variety[:, None] * draw.normal(3 * ORGANS).view_as(centres)

    z = centres[:, 2, :1] + draw.z * radii[:, 2, :1]
    xy = turn(draw.xy, 0.08 * draw.normal()) * field * torch.exp(0.1 * variety * draw.normal(2))
    xy = xy + centres[:, :2, 0] * (1 - field).clamp(min=0) + 0.05 * variety * field * draw.normal(2)

    def noise(waves: int, channels: int = 1, shared: bool = False) -> Tensor:
        return sample_at(draw.solid(waves, z / 1.3, channels, shared), xy / 1.3)

    warp = 0.07 * noise(6, 3, shared=True) + 0.035 * variety * noise(6, 3)
    warp = warp + noise(16, 3) * draw.log_uniform(0.003, 0.02, shared=True)
    x, y, height = (
        at - centre
        for at, centre in zip(
            (torch.cat([xy, z.expand_as(xy[:, :1])], 1) + warp).split(1, 1), centres.unbind(1), strict=True
        )
    )
    angle = draw.uniform(0, 7, ORGANS, shared=True) + 0.2 * draw.normal(ORGANS)
    x, y = (at + height * 0.3 * draw.normal(ORGANS, shared=True) / (1 + 3 * radii[:, 2]) for at in (x, y))
    along, across = (x * angle.cos() + y * angle.sin()) / radii[:, 0], (y * angle.cos() - x * angle.sin()) / radii[:, 1]
    across = across + along.square() * 0.3 * draw.normal(ORGANS, shared=True)
    inward = 1 - (along.square() + across.square() + (height / radii[:, 2]).square()).sqrt()

    # Organs press on each other: each pixel belongs to the one that it lies deepest in.
    trunk = 1 - length((xy + 0.4 * warp[:, :2]) / (draw.uniform(0.7, 1.05, 2, shared=True) + 0.04 * draw.normal(2)))
    firmness = draw.log_uniform(0.7, 1.4, ORGANS, shared=True)
    firmness[:, :2] *= draw.uniform(1, 2.5, shared=True)
    best, organ = (inward * firmness).max(1, keepdim=True)
    second = (inward * firmness).scatter(1, organ, -9).amax(1, keepdim=True)
    best, lead = inward.gather(1, organ), best - second

    def of_organ(values: Tensor) -> Tensor:
        return values.flatten(1).gather(1, organ.flatten(1)).view_as(organ)

    size = of_organ(radii[:, :2].mean(1))
    gap = draw.uniform(-0.015, 0.02, shared=True) + 0.008 * noise(8)
    depth = torch.minimum(torch.minimum(best * size, lead * size / 2 - gap.clamp(min=-1e-4)), trunk - 0.08)

    def for_organs(values: Tensor) -> Tensor:
        values[:, 1:2] = torch.lerp(values[:, 1:2], values[:, :1], twins)
        return of_organ(values)

    spread = draw.log_uniform(0.05, 0.3, shared=True)
    tone = draw.uniform(0.25, 0.55, shared=True) + spread * draw.normal(ORGANS, shared=True)
    tone = tone + 0.5 * draw.normal(ORGANS, shared=True) * draw.chance(0.15, shared=True, channels=ORGANS)
    tone = for_organs(tone + (0.25 * spread + 0.015) * variety * draw.normal(ORGANS)).clamp(0.02, 1)
    fine, middling = noise(44), noise(20)
    vessels = torch.sigmoid(6 * (fine + 0.5 * middling - for_organs(draw.uniform(0.8, 3.5, ORGANS, shared=True))))
    tone = tone + vessels * for_organs(0.2 * draw.normal(ORGANS, shared=True))
    tone = tone + middling * for_organs(draw.log_uniform(0.003, 0.08, ORGANS, shared=True))
    thickness = for_organs(
        draw.uniform(0.15, 0.4, ORGANS, shared=True) * draw.chance(0.35, shared=True, channels=ORGANS)
    )
    is_wall = best < thickness * (1 + 0.12 * middling)
    tone = tone + is_wall * for_organs(draw.normal(ORGANS, shared=True).sign() * (0.04 + spread))

    images = torch.where(depth > 0, tone, _between(draw, noise(14, 2), middling, trunk, spread))
    images = _scan(draw, textures, images * (trunk > 0), xy, variety)

    # By convention a label may be only the wall, only what the wall holds, or one side of a plane.
    masks = (organ == torch.arange(labels, device=organ.device).view(-1, 1, 1)) & (depth > 0)
    part = draw.uniform(0, 1, labels, shared=True)
    masks = masks & ~((part < 0.3) & is_wall) & ~((part > 0.7) & (thickness > 0) & ~is_wall)
    masks = masks & ~((draw.chance(0.08, shared=True, channels=labels) > 0) & (along[:, :labels] > 0.2))
    return images.expand(-1, 3, -1, -1), blur(masks.float(), 1.0).sub(0.5).mul(3).add(0.5).clamp(0, 1)


def _between(draw: Draws, fields: Tensor, middling: Tensor, trunk: Tensor, spread: Tensor) -> Tensor:
    """Return what lies between the organs: fat, loops of bowel that differ in each subject, and the body's wall."""
    fat = draw.uniform(0.05, 0.75, shared=True) + 0.05 * draw.normal()
    soft = draw.uniform(0.3, 0.6, shared=True) + spread * draw.normal()
    loops = fields[:, :1] + 0.5 * middling - draw.uniform(-0.3, 1.5, shared=True)
    content = soft + (loops > 0.5) * fields[:, 1:] * draw.uniform(0, 0.35, shared=True)
    wall = (trunk < 0.14 + 0.02 * fields[:, 1:]) & (trunk > draw.uniform(0.02, 0.08) + 0.01 * middling)
    ribs = (middling > 1) * 0.4 * draw.normal(shared=True)
    return torch.where(
        wall, 0.8 * soft + ribs, torch.where((loops > 0) & (trunk > 0.15), content, fat + 0.02 * middling)
    )


def _scan(draw: Draws, textures: Tensor, images: Tensor, xy: Tensor, variety: Tensor) -> Tensor:
    """Add a coil's uneven gain, the scanner's resolution and noise, and a window."""
    texture = surface_texture(draw, textures, xy, variety) * draw.log_uniform(0.005, 0.1, shared=True)
    gain = draw.smooth(3) * draw.uniform(0, 0.25, shared=True) + 0.15 * variety * draw.normal()
    coarseness = draw.log_uniform(0.5, 1.3, shared=True) * draw.uniform(1, 3.5, shared=True) ** draw.chance(
        0.3, shared=True
    )
    noise = draw.white() * coarseness * draw.log_uniform(0.01, 0.15, shared=True) * (0.2 + 0.8 * (images > 0))
    images = blur(images.clamp(0, 1) * torch.exp(gain + texture) + noise, coarseness).abs()
    return images.clamp(1e-4, 1) ** torch.exp(0.25 * draw.normal(shared=True) + 0.15 * variety * draw.normal())
