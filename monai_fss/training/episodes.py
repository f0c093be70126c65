"""Few-shot episodes that nobody annotated: the supports and queries of an invented class, as the network views them."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from monai_fss.networks.views import (
    CLOSE_MARGIN,
    CLOSENESS,
    INPUT_SIZE,
    around_object,
    jittered_window,
    sample_view,
)
from monai_fss.training.synthetic.camera import frame
from monai_fss.training.synthetic.draws import Draws, blur, sample_at

SCENE_SIZE = 256
CLOSEST = 0.2  # share of a scene's side in a view: closer, it would be only a blur
VIEWS = len(CLOSENESS)  # of a class's supports; encoding more would cost more than it teaches
RUN, QUERIES = 4, 8  # in a volume, a run of queries are neighbouring slices
LABELS = 3
SHOTS = (1, 1, 1, 1, 2, 3, 5, 5, 5, 8, 16)
TILES = 6  # the fewest that the supports of a tiled class have between them
TILE_SHARES = (0.42, 0.85)  # of a scene's side in a class's tiles, since thin things are seen enlarged

Layout = Literal["pictures", "tiles", "volumes", "drawn"]


@dataclass(frozen=True)
class Family:
    """A kind of invented class.

    Attributes:
        paint: gives (N, 3, S, S) images and (N, LABELS, S, S) masks for some draws.
        layout: whether those are whole pictures, tiles of large ones, slices of other subjects' volumes, or slices of
            the one that was drawn on.
        share: of the training examples.
        labels: about how many usable labels a class has.
    """

    paint: Callable[[Draws], tuple[Tensor, Tensor]]
    layout: Layout
    share: float
    labels: float = 1


class Episodes(NamedTuple):
    """C classes, at the network's size."""

    supports: Tensor  # (C, VIEWS, 3, S, S)
    support_masks: Tensor  # (C, VIEWS, LABELS, S, S)
    queries: Tensor  # (C, QUERIES, 3, S, S)
    masks: Tensor  # (C, QUERIES, LABELS, S, S)
    shots: Tensor  # (C,) what the supports weigh


class _Plan(NamedTuple):
    """One class's images, supports first: each one's subject, and the height at which it is cut."""

    shots: int
    subjects: list[int]
    heights: list[float]


def draw_episodes(family: Family, classes: int, seed: int, device: torch.device) -> Episodes:
    """Invent that many classes. Equal arguments give equal episodes."""
    chance = random.Random(seed)
    plans = [_plan(family.layout, chance) for _ in range(classes)]
    subjects: list[int] = []
    sources: list[int] = []
    asked: list[int] = []
    for plan in plans:
        start, count = len(subjects), len(plan.subjects) - QUERIES
        subjects += [start + subject for subject in plan.subjects]
        sources += [start + view % count for view in range(VIEWS)]
        asked += range(start + count, len(subjects))
    heights = [height for plan in plans for height in plan.heights]
    draw = Draws([len(plan.subjects) for plan in plans], SCENE_SIZE, seed, device, subjects, heights)
    images, masks = frame(*family.paint(draw), draw)

    # People outline hastily, and the spectral step guesses.
    slip = draw.each.smooth(5, 2) * draw.uniform(0, 0.05) * draw.chance(0.25 * (family.layout != "tiles"), shared=True)
    supports = torch.cat([images, sample_at(masks, draw.xy + slip)], 1)[sources]
    tiles = images.new_tensor([chance.uniform(*TILE_SHARES) for _ in range(classes)])
    supports = _support_views(supports, family.layout, tiles, Draws([VIEWS] * classes, 1, seed + 1, device))
    queries = _query_views(torch.cat([images, masks], 1)[asked], family.layout, tiles, seed + 2)
    supports, queries = (part.unflatten(0, (classes, -1)) for part in (supports, queries))
    shots = torch.tensor([plan.shots for plan in plans], device=device)
    return Episodes(supports[:, :, :3], supports[:, :, 3:], queries[:, :, :3], queries[:, :, 3:], shots)


def _plan(layout: Layout, chance: random.Random) -> _Plan:
    if layout in ("pictures", "tiles"):
        shots = chance.choice(SHOTS)
        supports = [index % shots for index in range(max(shots, TILES * (layout == "tiles")))]
        return _Plan(shots, [*supports, *range(shots, shots + QUERIES)], [0.0] * (len(supports) + QUERIES))
    step = 0.04 * 9 ** chance.random()
    runs = [(chance.uniform(-1.25, 1.25), chance.choice((-step, step))) for _ in range(QUERIES // RUN)]
    asked = [middle + way * (index - RUN / 2) for middle, way in runs for index in range(RUN)]
    if layout == "drawn":
        shots = chance.choice((1, 1, 2, 3))
        drawn = [(2 * index + 1) / shots - 1 + chance.gauss(0, 0.12) for index in range(shots)]
        return _Plan(shots, [0] * (shots + QUERIES), drawn + asked)
    volumes, slices = chance.choice((1, 1, 2, 3)), chance.choice((3, 8, VIEWS, VIEWS))
    # The first slices, which also serve the pixels' regression, hold the organ.
    heights = [chance.uniform(-1, 1) * (0.8 if index < 4 else 1.7) for index in range(slices)]
    subjects = [index % volumes for index in range(slices)] + [3 + index // RUN for index in range(QUERIES)]
    return _Plan(slices, subjects, heights + asked)


def _support_views(scenes: Tensor, layout: Layout, tiles: Tensor, draw: Draws) -> Tensor:
    """View (C * VIEWS, 3 + LABELS, S, S) supports."""
    number = torch.arange(len(scenes), device=scenes.device)
    jitter = draw.uniform(-1, 1, 4).flatten(1) * (number % VIEWS > 0)[:, None]
    if layout == "tiles":
        centre, side = draw.uniform(-1, 1, 2).flatten(1), tiles.repeat_interleave(VIEWS)
    else:
        shown = scenes[:, 3:].amax((2, 3)) > 0.5
        label = (shown * draw.uniform(0.1, 1, LABELS).flatten(1)).argmax(1) * (layout != "drawn")
        centre, side = around_object(scenes[number, 3 + label], CLOSE_MARGIN, CLOSEST)
        # Prototypes that earlier releases saved have few close views.
        closeness = scenes.new_tensor(CLOSENESS)[number % VIEWS] * draw.chance(0.85, shared=True).flatten()
        side = side if layout == "drawn" else side**closeness
    views = sample_view(scenes, jittered_window(centre, side, jitter), INPUT_SIZE, "reflection")
    gamma = torch.exp(0.3 * draw.uniform(-1, 1) * (number % VIEWS > 0).view(-1, 1, 1, 1))
    return torch.cat([views[:, :3].clamp(min=0) ** gamma, views[:, 3:]], 1)


def _query_views(scenes: Tensor, layout: Layout, tiles: Tensor, seed: int) -> Tensor:
    """View (C * QUERIES, 3 + LABELS, S, S) queries: whole, or close to where a first view might have put the object."""
    count, run = len(scenes), RUN if layout in ("volumes", "drawn") else 1
    draw = Draws([run] * (count // run), INPUT_SIZE, seed, scenes.device)
    objects = scenes[:, 3].unflatten(0, (-1, run)).amax(1).repeat_interleave(run, 0)
    centre, side = around_object(objects, CLOSE_MARGIN, CLOSEST)
    is_astray = (objects.amax((1, 2)) < 0.5) | (draw.chance(0.08, shared=True).flatten() > 0)
    centre = torch.where(is_astray[:, None], draw.uniform(-0.7, 0.7, 2, shared=True).flatten(1), centre)
    side = torch.where(is_astray, draw.log_uniform(CLOSEST, 0.8, shared=True).flatten(), side)
    side = (side * torch.exp(0.25 * draw.normal(shared=True).flatten())).clamp(CLOSEST, 1)
    close = draw.chance({"pictures": 0.35, "volumes": 0.45}.get(layout, 1), shared=True).flatten()
    if layout == "tiles":
        centre, side = (
            draw.uniform(-1, 1, 2).flatten(1),
            tiles.repeat_interleave(QUERIES) * draw.uniform(0.9, 1.1).flatten(),
        )
    jitter = draw.uniform(-1, 1, 4, shared=True).flatten(1) * close[:, None] * scenes.new_tensor([1, 1, 0, 0])
    views = sample_view(scenes, jittered_window(centre, side**close, jitter), INPUT_SIZE)

    # Padding, air and an empty slide hold nothing.
    grain = blur(draw.white(), 0.6) * draw.log_uniform(0.001, 0.05) * draw.chance(0.6)
    plain = torch.lerp(draw.uniform(-0.5, 1.5), views[:, :3, :1, :1], draw.chance(0.4)) + grain
    is_blank = draw.chance(0.02)
    return torch.cat([torch.lerp(views[:, :3], plain.clamp(0, 1), is_blank), views[:, 3:] * (1 - is_blank)], 1)
