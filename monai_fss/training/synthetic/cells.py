"""Many small things, which may touch: nuclei, cells and their walls, droplets and specks."""

import torch
from torch import Tensor

from monai_fss.training.synthetic.camera import expose
from monai_fss.training.synthetic.draws import Draws, blur, sample_at
from monai_fss.training.synthetic.stamps import Stamps
from monai_fss.training.synthetic.textures import surface_texture

MOST_CELLS, REACH = 220, 24  # in an image; pixels from a cell's centre
OUTSIDE = -2.0


def draw_cells(draw: Draws, textures: Tensor, labels: int) -> tuple[Tensor, Tensor]:
    """Return (N, 3, S, S) images of two populations, and masks of the first, of the second, and of bodies or walls."""
    each, variety = draw.each, draw.uniform(0.2, 1, shared=True)
    xy = draw.xy.expand(len(draw), -1, -1, -1)

    def texture() -> Tensor:
        return surface_texture(draw, textures, xy + 0.05 * each.smooth(4, 2), variety).clamp(-2.5, 2.5)

    def dye() -> Tensor:
        hue = draw.uniform(0.15, 1.1, 3, shared=True) * torch.exp(0.25 * variety * draw.normal(3))
        return hue * torch.exp(0.35 * variety * draw.normal())

    # Amounts of two dyes add up. In a third of the classes the dyes glow, and in the others they absorb.
    stain, counterstain = dye(), dye()
    tissue = torch.sigmoid((each.smooth(7) + 0.6 * texture() + draw.uniform(-0.3, 3)) * draw.log_uniform(1, 8))
    tissue = tissue * (1 + draw.uniform(0, 0.35, shared=True) * texture()) * (1 + 0.15 * each.smooth(5))
    amounts = tissue * draw.uniform(0.05, 1.1, shared=True) * (counterstain + draw.uniform(0, 0.5) * stain)
    radius = draw.log_uniform(2, 14, shared=True) * torch.exp(0.3 * variety * draw.normal())
    masks: list[Tensor] = []
    for is_main in (False, True):
        size = radius if is_main else draw.log_uniform(1.5, 12, shared=True)
        shown = each.chance(0.94) if is_main else draw.chance(0.6, shared=True) * each.chance(0.7)
        depth, runner_up, darkness = _population(draw, size.clamp(1.5, 15), shown, variety)
        cover = torch.sigmoid(depth * size / draw.log_uniform(0.25, 1.1, shared=True))
        body = torch.sigmoid((depth + draw.uniform(0.25, 0.9, shared=True)) * 12)
        wall = torch.exp(-(((depth - runner_up) * size / draw.uniform(1.2, 3, shared=True)) ** 2)) * body
        wall = torch.maximum(wall, 4 * body * (1 - body))
        has_body = draw.chance(0.4 if is_main else 0, shared=True)
        has_wall = has_body * draw.chance(0.4, shared=True)
        amounts = amounts * (1 - body * has_body * draw.uniform(0, 0.9, shared=True))
        amounts = amounts + (0.35 * has_body * body * (1 - has_wall) + 0.8 * has_wall * wall) * dye()

        hollow = draw.uniform(0, 0.8) * draw.chance(0.6, shared=True) * (1.3 - darkness).clamp(0, 1)
        inside = darkness * (1 - hollow * (depth * size / 2.5).clamp(0, 1))
        inside = inside * (1 + draw.uniform(0.03, 0.35, shared=True) * (0.6 * texture() + 0.7 * each.smooth(80)))
        colour = stain if is_main else torch.lerp(dye(), stain, draw.uniform(0, 0.6, shared=True))
        own = inside * colour * draw.log_uniform(0.35, 1.8, shared=True) * draw.chance(0.92, shared=True)
        amounts = torch.lerp(amounts, own + amounts * draw.uniform(0.3, 1, shared=True), cover)
        mask = (0.5 + depth * size + draw.uniform(-0.3, 0.8, shared=True)).clamp(0, 1)
        masks = [mask, *(earlier * (1 - mask) for earlier in masks)]
    masks.append(torch.lerp(body, wall, has_wall).gt(0.5) * has_body)

    glows = draw.chance(0.3, shared=True)
    images = torch.exp(-amounts.clamp(min=0)) * draw.uniform(0.75, 1, shared=True)
    images = torch.lerp(images, (1 - images) ** 1.5, glows)
    images = expose(images, draw, draw.uniform(0.1, 0.8, shared=True))
    images = images + blur(draw.white(3), 0.7) * draw.log_uniform(0.004, 0.1, shared=True)
    images = torch.lerp(images, images.mean(1, keepdim=True), draw.chance(0.25, shared=True))
    return images.clamp(0, 1), torch.cat(masks, 1)[:, :labels]


def _population(draw: Draws, radius: Tensor, shown: Tensor, variety: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return how deep each pixel lies in its nearest and next nearest cell, in radii, and the nearest's darkness."""
    each, count = draw.each, len(draw)
    points = each.uniform(-1.05, 1.05, 2 * MOST_CELLS).view(count, MOST_CELLS, 2)
    radii = radius * torch.exp(draw.uniform(0.08, 0.35, shared=True) * each.normal(MOST_CELLS))
    covered = draw.log_uniform(0.01, 1.5, shared=True) ** 0.8 * torch.exp(0.5 * variety * each.normal())
    wanted = (covered * draw.size**2 / (3.14 * radius**2)).clamp(max=MOST_CELLS) * draw.log_uniform(0.03, 1) ** (
        draw.chance(0.2, shared=True)
    )
    crowding = sample_at(each.smooth(4), points.transpose(1, 2)[..., None]).transpose(1, 2)
    wanted = wanted.clamp(min=2) * torch.exp(crowding * draw.uniform(0, 1, shared=True))
    alive = (each.uniform(0, MOST_CELLS, MOST_CELLS) < wanted * shown)[..., 0, 0]
    # Cells may touch and press on each other, but one does not lie in another.
    points = (points + 1) * draw.size / 2
    room = (radii[..., 0] + radii[..., 0, 0][:, None]) * draw.uniform(0.6, 1.1, shared=True)[..., 0]
    alive = alive & ~((torch.cdist(points, points) < room) & alive[:, None]).tril(-1).any(2)

    stamps = Stamps(torch.where(alive[..., None], points, -99), REACH, draw.size)
    angle = each.uniform(0, 7) + 0.7 * crowding + each.normal(MOST_CELLS) * draw.log_uniform(0.2, 3)
    stretch = torch.exp(each.normal(MOST_CELLS).abs() * draw.uniform(0.05, 0.45, shared=True))
    along = (stamps.dx * angle.cos() + stamps.dy * angle.sin()) / (radii * stretch).clamp(max=REACH * 0.8)
    across = (stamps.dy * angle.cos() - stamps.dx * angle.sin()) / (radii / stretch).clamp(max=REACH * 0.8)
    depths = 1 - torch.hypot(along, across)
    depth = stamps.highest(depths, OUTSIDE)
    is_nearest = depths >= stamps.read(depth)
    runner_up = stamps.highest(torch.where(is_nearest, OUTSIDE, depths), OUTSIDE)
    shade = torch.exp(each.normal(MOST_CELLS) * draw.uniform(0.05, 0.45, shared=True))
    warp = (each.smooth(24, 2) + 0.4 * each.smooth(60, 2)) * radius * draw.uniform(0.02, 0.14, shared=True)
    maps = torch.cat([depth, runner_up, stamps.highest(is_nearest * shade, 0)], 1)
    depth, runner_up, darkness = sample_at(maps, draw.xy + warp * 2 / draw.size).split(1, 1)
    return depth, runner_up, darkness
