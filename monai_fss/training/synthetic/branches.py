"""Thin, long and branching things: vessels, neurites, fibres, cracks and wires."""

import torch
from torch import Tensor

from monai_fss.training.synthetic.camera import add_lens, expose
from monai_fss.training.synthetic.draws import Draws, blur, length
from monai_fss.training.synthetic.stamps import Stamps
from monai_fss.training.synthetic.textures import surface_texture

# Curves, the points of each, and how many pixels its stamps reach: trunks, branches and twigs.
GENERATIONS = ((4, 260, 7), (16, 150, 4), (44, 80, 2))
STEP = 1.0  # pixels between points
THINNEST = 0.62  # half the width of a mask's thinnest line, in pixels


def draw_branches(draw: Draws, textures: Tensor, labels: int) -> tuple[Tensor, Tensor]:
    """Return (N, 3, S, S) images of two networks, and the masks of the first, of the second and of both."""
    variety = draw.uniform(0.1, 0.8, shared=True)
    bright = draw.chance(0.3, shared=True)
    ground = torch.lerp(draw.uniform(0.25, 0.9, 3, shared=True), draw.uniform(0.03, 0.4, shared=True), bright)
    warm = draw.uniform(0.55, 1, shared=True) * draw.log_uniform(0.3, 0.75, shared=True) ** _column(draw, 0, 1, 1.8)
    ground = torch.lerp(ground, warm, draw.chance(0.4, shared=True) * (1 - bright))
    ground = ground * torch.exp(variety * (0.25 * draw.normal() + 0.2 * draw.normal(3)))
    images = ground * torch.exp(_clutter(draw, textures, variety))

    masks, layers = [], []
    absorbed = draw.uniform(0.25, 1, 3, shared=True) * (1 + 0.2 * variety * draw.normal(3))
    strength = draw.log_uniform(0.16, 1.0, shared=True) * torch.exp(0.4 * variety * draw.normal())
    alike = draw.chance(0.45, shared=True)  # as arteries and veins, which count as one label
    widest = draw.log_uniform(1.3, 5.5, shared=True)
    margin = draw.uniform(-0.2, 0.45, shared=True)  # people draw lines thicker or thinner
    for number in range(2):
        own_width = draw.log_uniform(0.8, 6, shared=True)
        depth, shade = _network(draw, torch.lerp(own_width, widest, alike) if number else widest)
        shown = draw.chance(0.8, shared=True) * draw.each.chance(0.9) if number else draw.each.chance(0.95)
        fading = torch.exp(draw.uniform(0.1, 0.45, shared=True) * (draw.each.smooth(5) + 0.6 * draw.each.smooth(40)))
        layers.append(shade * fading * shown)
        masks.append((0.5 + 2 * (depth + margin)).clamp(0, 1) * shown)
    other = torch.lerp(draw.normal(shared=True) * 0.5 + 0.3 * draw.normal(3, shared=True), 0.7 * absorbed, alike)
    deeper = blur(layers[1], torch.lerp(draw.log_uniform(0.3, 3, shared=True), 0.3 + 0 * alike, alike))
    amount = strength * (layers[0] * absorbed + deeper * other)
    images = images * torch.exp(-amount * (1 - bright)) + bright * amount * 0.8

    images, view = add_lens(images.clamp(0, 1), draw.each, 0.6 * draw.chance(0.4, shared=True))
    images = expose(images, draw, draw.uniform(0.1, 0.8, shared=True))
    images = images + blur(draw.white(3), 0.8) * draw.log_uniform(0.004, 0.1, shared=True)
    images = torch.lerp(images, images.mean(1, keepdim=True), draw.chance(0.35, shared=True))
    both = torch.maximum(*masks)
    picked = torch.cat([torch.lerp(masks[0], both, alike), masks[1] * (1 - alike), torch.zeros_like(both)], 1)
    return images.clamp(0, 1), picked[:, :labels] * (view > 0.5)


def _column(draw: Draws, *values: float) -> Tensor:
    return draw.xy.new_tensor(values).view(-1, 1, 1)


def _network(draw: Draws, widest: Tensor) -> tuple[Tensor, Tensor]:
    """Return how deep each pixel lies in a tree's mask, in pixels, and how much of its light the tree takes."""
    each, count = draw.each, len(draw)

    def for_curves(values: Tensor) -> Tensor:
        return values.view(count, -1, 1)

    widest = for_curves(widest * torch.exp(0.15 * draw.normal())).clamp(max=5.5)
    winding = for_curves(draw.log_uniform(0.035, 0.25, shared=True) * torch.exp(0.3 * draw.normal()))
    density = for_curves(draw.uniform(0.25, 1.1, shared=True) * each.uniform(0.6, 1.2))
    unattached = for_curves(draw.chance(0.2, shared=True))  # loose fibres, not a tree
    thin_contrast = draw.uniform(0.3, 0.9, shared=True)
    reflex = draw.uniform(0, 0.6, shared=True) * draw.chance(0.4, shared=True)
    parent, depths, shades = None, [], []
    for curves, points, reach in GENERATIONS:
        start = each.uniform(0, draw.size, 2 * curves).view(count, curves, 1, 2)
        heading = for_curves(each.uniform(0, 7, curves))
        radius = widest * for_curves(each.uniform(0.5, 1, curves))
        alive = for_curves(each.uniform(0, 1, curves)) < density
        if parent is None:
            alive[:, 0] = True
        else:
            fork = each.uniform(0, parent.shape[1] - 1, curves).view(count, curves, 1).long()
            x, y, direction, size, is_there = parent.gather(1, fork.expand(-1, -1, 5)).split(1, 2)
            side = for_curves(each.uniform(0.4, 1.5, curves) * each.normal(curves).sign())
            start = torch.lerp(torch.stack([x, y], 3), start, unattached[..., None])
            heading, radius = (
                direction + side,
                (size * for_curves(each.uniform(0.35, 0.9, curves))).clamp(max=reach - 1),
            )
            alive = alive & (is_there > 0)
        bends = each.normal(curves * (points // 10)).view(count, curves, -1)
        bends = torch.nn.functional.interpolate(bends, points, mode="linear")
        heading = heading + winding * (3 * bends * (1.5 / (1 + radius)) + 0.12 * bends.cumsum(2))
        path = start + STEP * torch.stack([heading.cos(), heading.sin()], 3).cumsum(2)
        if parent is None:
            path = path + start - path[:, :, points // 2, None]  # a trunk runs through its start
        along = torch.linspace(0, 1, points, device=path.device)
        radius = radius * (1 - 0.45 * along)
        alive = alive & (along < for_curves(each.uniform(0.3, 1.5, curves)) + (parent is None))
        parent = torch.cat([path, torch.stack([heading, radius, alive.float()], 3)], 3).flatten(1, 2)

        stamps = Stamps(torch.where(parent[..., 4:] > 0, parent[..., :2], -50), reach, draw.size)
        true = parent[..., 3, None, None].clamp(min=0.3)
        drawn, distance = true.clamp(min=THINNEST), torch.hypot(stamps.dx, stamps.dy)
        across = (distance / (drawn + 0.5)).square()
        profile = (1 - across).clamp(min=0) * (true / widest[..., None]).clamp(max=1) ** thin_contrast
        depths.append(stamps.highest(drawn - distance, -2))
        shades.append(stamps.highest(profile, 0))
    depth = torch.stack(depths).amax(0)
    return depth, torch.stack(shades).amax(0) * (1 - reflex * (depth - 1.2).clamp(0, 1.5) / 1.5)


def _clutter(draw: Draws, textures: Tensor, variety: Tensor) -> Tensor:
    """Return the logarithm of uneven light, texture, spots and a disc with a sharp edge, none of them the object."""
    each = draw.each
    texture = surface_texture(draw, textures, draw.xy.expand(len(draw), -1, -1, -1), variety)
    spots = torch.sigmoid(5 * (each.smooth(36) + 0.7 * each.smooth(5) - draw.uniform(2, 4.5)))
    disc = torch.sigmoid((each.uniform(0.1, 0.4) - length(draw.xy - each.uniform(-1, 1, 2))) * draw.log_uniform(8, 80))
    marks = spots * (0.3 * draw.normal() + 0.1 * draw.normal(3)) + disc * each.chance(0.35) * 0.35 * each.normal()
    light = draw.uniform(0.02, 0.2, shared=True) * (each.smooth(3) + 0.3 * each.smooth(10))
    return texture * draw.log_uniform(0.005, 0.12, shared=True) + marks + light
