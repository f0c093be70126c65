"""A large image as overlapping tiles, and their logits as one map with no seams. TorchScript can compile all of it."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def at_scale(image: Tensor, tile: float, side: int) -> Tensor:
    """Resize a (C, H, W) image so that a ``tile`` of its pixels has ``side`` of them."""
    size = [max(round(length * side / tile), 1) for length in image.shape[1:]]
    if image.is_cuda and image.dtype == torch.uint8:
        image = image / 255
    return F.interpolate(image[None], size, mode="bilinear", antialias=True)[0]


def tile_starts(length: int, side: int) -> list[int]:
    """Where tiles begin along one axis. They overlap by an eighth of their side, or more."""
    gaps = max(math.ceil((length - side) / (side * 7 / 8)), 0)
    return [(length - side) * index // max(gaps, 1) for index in range(gaps + 1)]


def cut_tile(image: Tensor, top: int, left: int, side: int) -> Tensor:
    """Cut a tile from a (C, H, W) image. One that is smaller is continued as in a mirror."""
    tile = image[:, top : top + side, left : left + side]
    for axis in [1, 2]:
        while tile.shape[axis] < side:
            tile = torch.cat([tile, tile.flip(axis)], axis)
    return tile[:, :side, :side]


class Tiler(nn.Module):
    """Runs ``view``, which maps (B, C, side, side) to (B, L, side, side), over images a few tiles at a time."""

    def __init__(self, view: Callable[[Tensor], Tensor], tile: float, side: int, batch: int = 8) -> None:
        super().__init__()
        self.view, self.tile, self.side, self.batch = view, float(tile), side, batch

    def forward(self, images: Tensor) -> Tensor:
        """Map (B, C, H, W) images to (B, L, H, W)."""
        maps = torch.stack([self.at_working_scale(image) for image in images.unbind(0)])
        return F.interpolate(maps, list(images.shape[2:]), mode="bilinear", antialias=True)

    def at_working_scale(self, image: Tensor) -> Tensor:
        """Map one (C, H, W) image to (L, h, w), the size at which it was viewed."""
        image, side = at_scale(image, self.tile, self.side), self.side
        height, width = image.shape[1], image.shape[2]
        tops, lefts = tile_starts(height, side), tile_starts(width, side)
        down, across = _blend(tops, height, side), _blend(lefts, width, side)
        places = [(index // len(lefts), index % len(lefts)) for index in range(len(tops) * len(lefts))]
        joined = torch.empty(0)
        for start in range(0, len(places), self.batch):
            some = places[start : start + self.batch]
            logits = self.view(torch.stack([cut_tile(image, tops[at[0]], lefts[at[1]], side) for at in some]))
            if start == 0:
                joined = torch.zeros(logits.shape[1], height, width, device=image.device)
            for index, (row, column) in enumerate(some):
                weights = (down[row][:, None] * across[column]).to(joined.device)
                part = logits[index, :, :height, :width].to(joined.device) * weights
                joined[:, tops[row] : tops[row] + side, lefts[column] : lefts[column] + side] += part
        return joined


def _blend(starts: list[int], length: int, side: int) -> list[Tensor]:
    """Each tile's weights along one axis. They fall towards its ends, and sum to 1 at every pixel."""
    steps = torch.arange(min(side, length)) + 0.5
    ramp, total = torch.minimum(steps, side - steps), torch.zeros(length)
    for start in starts:
        total[start : start + side] += ramp
    return [ramp / total[start : start + side] for start in starts]
