"""The views from which a support is learnt. None is mirrored: the left kidney must not select the right one."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from monai_fss.networks.encoder import unit_rgb
from monai_fss.networks.scale import Scale
from monai_fss.networks.tiles import at_scale, cut_tile, tile_starts
from monai_fss.networks.views import (
    CLOSE_MARGIN,
    CLOSENESS,
    INPUT_SIZE,
    around_object,
    jittered_window,
    take_view,
    to_input_size,
)

PICTURE_VIEWS = 10
VOLUME_VIEWS = 160  # which its slices share
MOST_TILES = 36  # of one support


class Masks(NamedTuple):
    """A support's masks. Label values become a map for each label only once they are cropped, to save memory."""

    planes: Tensor  # (N, 1, H, W) label values, or (N, L, H, W) bool
    values: Sequence[int] | None  # of the L labels, in the first case

    def labels(self, planes: Tensor) -> Tensor:
        """Return the (L, h, w) bool labels in part of one slice's planes."""
        return planes if self.values is None else torch.cat([planes == value for value in self.values])

    def merged(self) -> Tensor:
        """Return (N, H, W) numbers that are 0 where no label is, and change where one label meets another."""
        merged = torch.zeros_like(self.planes[:, 0], dtype=torch.uint8)
        for own, planes in zip(merged, self.planes, strict=True):
            for number, label in enumerate(self.labels(planes), 1):
                own.masked_fill_(label, number)
        return merged


def views_of_slice(slices: int) -> int:
    """How often a prototype views each slice of a support that has this many."""
    return max(min(VOLUME_VIEWS // slices, PICTURE_VIEWS), 2)


def support_views(
    images: Tensor, masks: Masks, scale: Scale | None, count: int, most_tiles: int = MOST_TILES
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield (3, S, S) views in [0, 1], and their (L, S, S) masks. Equal supports give equal views.

    Args:
        images: one support's (N, C, H, W) slices.
        scale: the support's own.
        count: of each slice. All but its first are a little moved and rotated, brighter or darker, and some are close.
        most_tiles: in their place, if ``scale`` asks for tiles.
    """
    if scale is not None and scale.tile:
        yield from _tiles(images, masks, scale.tile, most_tiles)
        return
    jitters = 2 * torch.rand(len(images), count, 5, generator=torch.Generator().manual_seed(0)) - 1
    jitters[:, 0] = 0
    # A volume has views enough, and close ones that no query gets would only hide which side an organ is on.
    zooms = len(images) == 1 or (scale is not None and scale.looks_closer)
    for number, (image, mask) in enumerate(zip(images, masks.planes, strict=True)):
        shown = masks.labels(mask).any(0)
        around = around_object(shown[None], CLOSE_MARGIN) if shown.any() else None
        for index, jitter in enumerate(jitters[number].to(image.device)):
            centre, side = around or (0.6 * jitter[None, :2], jitter.new_tensor([0.4]))
            window = jittered_window(centre, side ** (CLOSENESS[index % len(CLOSENESS)] * zooms), jitter[None])[0]
            view = take_view(image, window, lambda crop: unit_rgb(crop[None])[0])
            target = take_view(mask, window, lambda crop: masks.labels(crop).float())
            yield view.clamp(min=0) ** torch.exp(0.3 * jitter[4]), target


def _tiles(images: Tensor, masks: Masks, tile: float, most: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Of too many tiles, three quarters are taken from those with an object, evenly spread."""
    side = round(tile)
    places = list(product(range(len(images)), *(tile_starts(length, side) for length in images.shape[2:])))
    if len(places) > most:
        has_object = [bool(masks.labels(cut_tile(masks.planes[at[0]], at[1], at[2], side)).any()) for at in places]
        full, empty = ([place for place, has in zip(places, has_object, strict=True) if has == kind] for kind in (1, 0))
        full = _evenly(full, most - min(len(empty), most // 4))
        places = full + _evenly(empty, most - len(full))
    for number, top, left in places:
        view = at_scale(cut_tile(images[number], top, left, side), side, INPUT_SIZE)
        target = masks.labels(cut_tile(masks.planes[number], top, left, side)).float()
        yield unit_rgb(view[None])[0], to_input_size(target[None])[0]


def _evenly(items: list[tuple[int, ...]], most: int) -> list[tuple[int, ...]]:
    count = min(most, len(items))
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]
