"""A few objects on a ground, as in photographs, radiographs and single cells.

A class fixes the layout, shapes and materials of a few objects, and how much each of those varies between its images.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from monai_fss.training.synthetic.draws import Draws, length, sample_at, turn
from monai_fss.training.synthetic.textures import surface_texture

OBJECTS = 5


@dataclass
class _Place:
    centre: Tensor  # (N, 2, 1, 1)
    radius: Tensor  # (N, 1, 1, 1)


def draw_objects(draw: Draws, textures: Tensor, labels: int) -> tuple[Tensor, Tensor]:
    """Return (N, 3, S, S) images in [0, 1] and (N, labels, S, S) masks of targets that each class picks."""
    variety = draw.uniform(0.15, 1, shared=True)  # how unlike each other the images of a class are
    xy = turn(draw.xy - 0.1 * variety * draw.normal(2), 0.15 * variety * draw.normal())
    xy = xy * torch.exp(0.15 * variety * draw.normal()) + draw.smooth(3, 2) * draw.uniform(0.01, 0.08, shared=True)
    ground = draw.uniform(0.1, 0.85, shared=True) + 0.13 * draw.normal(3, shared=True) + 0.07 * variety * draw.normal(3)
    common = _texture(draw, textures, xy, variety)
    images = ground + common + _clutter(draw, xy, variety)
    light = turn(
        torch.tensor([1.0, 0], device=xy.device).view(1, 2, 1, 1), draw.uniform(0, 7, shared=True) + draw.normal()
    )
    relief = draw.chance(0.5, shared=True) * draw.uniform(0.1, 0.6, shared=True)

    place, surface = None, images
    visible: list[Tensor] = []
    whole: list[Tensor] = []
    for slot in range(OBJECTS):
        place, nested = _place(draw, place, slot, variety)
        local = (xy - place.centre) / place.radius
        depth = _depth(draw, local, xy, place.radius, variety)  # to the outline, positive inside, in half-frames
        absence = draw.uniform(0.05, 0.65, shared=True) * draw.chance(0.2, shared=True) + 0.04
        shown = draw.chance(1 - absence) * draw.chance(0.75 if slot else 1, shared=True)
        depth = torch.where(shown > 0, depth, -2)

        # A look-alike of the object before is told apart by shape and place alone.
        own = _material(draw, textures, xy, ground, common, variety, depth / place.radius)
        surface = torch.lerp(own, surface, draw.chance(0.15 if slot else 0, shared=True) * (1 - nested))
        images = _paint(draw, images, surface, depth, local, light, relief, place.radius)

        mask = _outline(draw, depth, local, place.radius)
        keeps_parts = (nested * draw.chance(0.5, shared=True)) > 0
        visible = [earlier & (depth <= 0) for earlier in visible]
        if whole:
            visible[-1] = torch.where(keeps_parts, whole[-1], visible[-1])
        visible.append(mask)
        whole.append(mask)

    masks = torch.cat(visible, 1)
    order = draw.uniform(0, 1, OBJECTS, shared=True) + torch.linspace(0, 0.5, OBJECTS, device=xy.device).view(-1, 1, 1)
    picked = order.argsort(1, descending=True)[:, :labels].expand(-1, -1, *masks.shape[2:])
    background = draw.uniform(0, 1, labels, shared=True) < 0.04
    return images.clamp(0, 1), (masks.gather(1, picked) ^ background).float()


def _place(draw: Draws, before: _Place | None, slot: int, variety: Tensor) -> tuple[_Place, Tensor]:
    """Put an object at its class's place or anywhere, or inside the one before. Later ones tend to be smaller."""
    wander = draw.chance(0.55, shared=True)
    spread = torch.lerp(0.05 * variety, draw.uniform(0.1, 0.35, shared=True), wander)
    centre = draw.uniform(-0.6, 0.6, 2, shared=True) * (1 - 0.7 * wander) + spread * draw.normal(2)
    growth = torch.exp(draw.normal() * torch.lerp(0.12 * variety, draw.uniform(0.15, 0.55, shared=True), wander))
    radius = (draw.log_uniform(0.2 - 0.03 * slot, 1 - 0.1 * slot, shared=True) * growth).clamp(0.04, 1.4)
    nested = draw.chance(0.25 if slot else 0, shared=True)
    if before is not None:
        offset = 0.25 * draw.normal(2, shared=True) + 0.12 * draw.normal(2)
        centre = torch.lerp(centre, before.centre + before.radius * offset, nested)
        inner = before.radius * draw.uniform(0.35, 0.8, shared=True) * torch.exp(0.12 * draw.normal())
        radius = torch.lerp(radius, inner.clamp(min=0.04), nested)
    return _Place(centre, radius), nested


def _depth(draw: Draws, local: Tensor, xy: Tensor, radius: Tensor, variety: Tensor) -> Tensor:
    """Return a rough signed distance to an outline: a blob, a pair, a crescent or scattered patches."""
    pair = draw.chance(0.15, shared=True) > 0
    gap = draw.uniform(0.8, 1.6, shared=True)
    mirrored = torch.cat([1.3 * (local[:, :1].abs() - 0.7 * gap), local[:, 1:]], 1)
    local = torch.where(pair, mirrored, local)
    spin = draw.uniform(0, 7, shared=True) + draw.normal() * torch.where(draw.chance(0.4, shared=True) > 0, 3, 0.15)
    stretch = torch.exp(0.3 * draw.normal(shared=True) + 0.15 * variety * draw.normal())
    local = turn(local, spin) * torch.cat([stretch, 1 / stretch], 1)

    rigidity = draw.uniform(0, math.pi / 2, shared=True)
    bumps = rigidity.cos() * draw.smooth(7, 2, shared=True) + rigidity.sin() * draw.smooth(7, 2)
    bumps = bumps + draw.smooth(24, 2) * draw.log_uniform(0.02, 0.5, shared=True)
    local = local + sample_at(bumps, local / 2.5) * draw.log_uniform(0.04, 0.3, shared=True)
    power = draw.uniform(0, 1, shared=True) ** 3 * 3 + draw.uniform(1.5, 2.2, shared=True)
    blob = 1 - (local.abs() ** power).sum(1, keepdim=True) ** (1 / power)
    bite = length(local - draw.uniform(-0.7, 0.7, 2, shared=True)) - draw.uniform(0.4, 0.8, shared=True)
    depth = torch.where(draw.chance(0.15, shared=True) > 0, torch.minimum(blob, bite), blob) * radius

    scale = draw.uniform(0.3, 1, shared=True)
    patches = (sample_at(draw.smooth(10), xy * scale) - draw.uniform(0.4, 1.6, shared=True)) * 0.12 / scale
    return torch.where(draw.chance(0.08, shared=True) > 0, patches, depth)


def _outline(draw: Draws, depth: Tensor, local: Tensor, radius: Tensor) -> Tensor:
    """Return an object's mask. As in anatomy, it may lie by convention where nothing shows an edge."""
    margin = draw.chance(0.15, shared=True) * draw.uniform(-0.08, 0.25, shared=True) * radius.clamp(max=0.35)
    margin = margin - draw.chance(0.03, shared=True) * draw.uniform(0.25, 0.6, shared=True) * radius  # the core alone
    across = turn(local, draw.uniform(0, 7, shared=True))[:, :1]
    cut_off = draw.chance(0.06, shared=True) * (across > draw.uniform(-0.2, 0.5, shared=True))
    return (depth > -margin) & (cut_off == 0)


def _texture(draw: Draws, textures: Tensor, xy: Tensor, variety: Tensor) -> Tensor:
    """Return a coloured texture around 0."""
    tint = draw.log_uniform(0.008, 0.11, shared=True) * (1 + 0.3 * draw.normal(3, shared=True))
    return surface_texture(draw, textures, xy, variety) * tint


def _clutter(draw: Draws, xy: Tensor, variety: Tensor) -> Tensor:
    """Return blotches and folds that belong to no object, and differ from image to image."""
    flat = torch.cat([draw.log_uniform(0.3, 1, shared=True), torch.ones_like(variety)], 1)
    fields = sample_at(draw.smooth(6, 3) + 0.3 * draw.smooth(18, 3), xy * flat * draw.uniform(0.4, 1, shared=True))
    blotch = torch.sigmoid((fields[:, :1] - draw.uniform(0.3, 2)) * draw.log_uniform(2, 30, shared=True))
    fold = torch.sigmoid(fields[:, 1:2] * 30) * torch.exp(-3 * fields[:, 1:2].abs())
    tint = draw.normal() + 0.4 * draw.normal(3)
    folds = fold * draw.normal(shared=True) * draw.chance(0.5, shared=True)
    return (blotch * tint + folds + 0.3 * fields[:, 2:]) * draw.uniform(0, 0.25, shared=True) * variety


def _material(
    draw: Draws, textures: Tensor, xy: Tensor, ground: Tensor, common: Tensor, variety: Tensor, inward: Tensor
) -> Tensor:
    """Return an object's surface. It may differ from the ground by little, and unevenly."""
    contrast = draw.log_uniform(0.05, 0.45, shared=True) * torch.exp(0.45 * variety * draw.normal())
    sign = torch.sign(0.5 - ground.mean(1, keepdim=True)[draw.first] + 0.3 * draw.normal(shared=True))
    shift = contrast * (sign * draw.uniform(0.2, 1.2, shared=True) + 0.4 * draw.normal(3, shared=True))
    shift = shift + 0.05 * variety * (draw.normal() + 0.5 * draw.normal(3))
    core = 1 + draw.uniform(-0.5, 1.5) * draw.chance(0.4, shared=True) * inward.clamp(0, 1)
    texture = torch.lerp(_texture(draw, textures, xy, variety), common, draw.chance(0.25, shared=True))
    return ground + shift * core + texture + 0.7 * _clutter(draw, xy, variety)


def _paint(
    draw: Draws,
    images: Tensor,
    surface: Tensor,
    depth: Tensor,
    local: Tensor,
    light: Tensor,
    relief: Tensor,
    radius: Tensor,
) -> Tensor:
    """Lay a surface on the images, with an edge that is sharp or fades, and its shading, shadow and rim."""
    softness = draw.log_uniform(0.002, 0.02, shared=True) * torch.exp(0.4 * draw.normal() + 0.5 * draw.smooth(4))
    cover = torch.sigmoid(depth / torch.minimum(softness, radius / 8))
    facing = (local * light).sum(1, keepdim=True).clamp(-1, 1)
    near = torch.exp(-depth.abs() / (radius * draw.uniform(0.08, 0.4, shared=True)))
    images = images * (1 - relief * near * (0.6 - 0.6 * facing))
    surface = surface * (1 + relief * (0.4 * facing - 0.5 * near))
    rim = torch.exp(-((depth / draw.uniform(0.008, 0.04, shared=True)) ** 2)) * (1 + 0.6 * draw.smooth(5))
    return torch.lerp(images, surface, cover) + 0.12 * rim * draw.normal(shared=True) * draw.chance(0.25, shared=True)
