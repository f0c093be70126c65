"""A large image as overlapping tiles, and their logits as one map with no seams. TorchScript can compile all of it."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MOST_FLOATS = 25_000_000  # more logits than this are joined in half precision


def at_scale(image: Tensor, tile: float, side: int) -> Tensor:
    """Resize a (C, H, W) image so that a ``tile`` of its pixels has ``side`` of them."""
    return _resized(image, _scaled_size(image, tile, side))


def _scaled_size(image: Tensor, tile: float, side: int) -> list[int]:
    return [max(int(length * side / tile + 0.5), 1) for length in image.shape[1:]]


def _resized(image: Tensor, size: list[int]) -> Tensor:
    if image.is_cuda and image.dtype == torch.uint8:
        image = image / 255
    return F.interpolate(image[None], size, mode="bilinear", antialias=True)[0]


def _strip(image: Tensor, size: list[int], top: int, rows: int) -> Tensor:
    """Some rows of ``_resized(image, size)``, with no copy of the whole. ``interpolate`` cannot begin between rows."""
    step = image.shape[1] / size[0]
    reach = max(step, 1.0)
    first, last = max(int(top * step - reach), 0), min(int((top + rows) * step + reach) + 1, image.shape[1])
    centres = (torch.arange(rows) + 0.5) * step + (top * step - first)
    weights = (1 - (torch.arange(last - first) + 0.5 - centres[:, None]).abs() / reach).clamp(min=0)
    weights = (weights / weights.sum(1, keepdim=True)).to(image.device)
    wide = _resized(image[:, first:last], [last - first, size[1]])
    half = 0.0 if wide.is_floating_point() else 0.5  # so that bytes are rounded
    return torch.cat([(weights @ part.float() + half).to(wide.dtype) for part in wide.split(1024, 2)], 2)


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
        self.most_floats = MOST_FLOATS  # TorchScript reads no globals

    def forward(self, images: Tensor) -> Tensor:
        """Map (B, C, H, W) images to (B, L, H, W)."""
        maps = torch.stack([self.at_working_scale(image).float() for image in images.unbind(0)])
        return F.interpolate(maps, list(images.shape[2:]), mode="bilinear", antialias=True)

    def at_working_scale(self, image: Tensor) -> Tensor:
        """Map one (C, H, W) image to (L, h, w), the size at which it was viewed."""
        side = self.side
        height, width = _scaled_size(image, self.tile, side)
        tops, lefts = tile_starts(height, side), tile_starts(width, side)
        down, across = _blend(tops, height, side), _blend(lefts, width, side)
        places = [(index // len(lefts), index % len(lefts)) for index in range(len(tops) * len(lefts))]
        joined, strip = torch.empty(0), torch.empty(0)
        for start in range(0, len(places), self.batch):
            some = places[start : start + self.batch]
            tiles: list[Tensor] = []
            for row, column in some:
                if column == 0:
                    strip = _strip(image, [height, width], tops[row], min(side, height))
                tiles.append(cut_tile(strip, 0, lefts[column], side))
            logits = self.view(torch.stack(tiles))
            if start == 0:
                dtype = torch.float16 if logits.shape[1] * height * width > self.most_floats else torch.float32
                joined = torch.zeros(logits.shape[1], height, width, dtype=dtype, device=image.device)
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
