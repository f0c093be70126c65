"""Windows of one picture or slice, as SAM sees them."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from monai_fss.acceleration.sam import AcceleratedSam
from monai_fss.io.sampling import nearest
from monai_fss.networks.sam import SIZE, Sam

MARGIN = 3.0  # a window is from this many to twice as many times as wide as its object
NARROWEST = 96  # pixels
GRID = 288  # the most cells along a window's side on which its masks are compared
VIEWS_KEPT = 4

Window = tuple[slice, ...]  # rows and columns
Point = tuple[float, float, int]  # row and column in the picture, from its corner; and SAM's kind of point


@functools.cache
def load_sam(device: torch.device) -> Sam:
    """Return SAM, loaded once for each device."""
    return AcceleratedSam().to(device)


class Views:
    """Encodes a window of (H, W, C) uint8 ``pixels`` when it is first asked about, and keeps the last few."""

    def __init__(self, pixels: np.ndarray, device: torch.device) -> None:
        self.shape: tuple[int, ...] = pixels.shape[:2]
        self.whole = tuple(slice(0, length) for length in self.shape)
        self._pixels, self.device = pixels, device
        self._levels: dict[Window, list[torch.Tensor]] = {}

    def around(self, box: Window, margin: float = MARGIN) -> Window:
        """Return a window for the object in a ``box``. They lie on a grid, so that most prompts can share one."""
        wanted = max(margin * max(span.stop - span.start for span in box), NARROWEST)
        side = math.ceil(max(self.shape) / 2 ** max(math.floor(math.log2(max(self.shape) / wanted)), 0))
        starts = (round(2 * (span.start + span.stop) / side - 2) * side // 4 for span in box)
        starts = (max(min(start, length - side), 0) for start, length in zip(starts, self.shape, strict=True))
        return tuple(slice(start, min(start + side, length)) for start, length in zip(starts, self.shape, strict=True))

    def colours(self, window: Window) -> np.ndarray:
        """Return a window's pixels on its `grid_of`, as floats."""
        return nearest(self._pixels[window], grid_of(window)).astype(np.float32)

    @torch.no_grad()
    def encode(self, window: Window) -> list[torch.Tensor]:
        """Return SAM's features of a window."""
        if (levels := self._levels.pop(window, None)) is None:
            crop = self._pixels[window]
            picture = Image.fromarray(crop[..., 0] if crop.shape[2] == 1 else crop)
            view = np.asarray(picture.resize((SIZE, SIZE), Image.Resampling.BILINEAR, reducing_gap=3).convert("RGB"))
            view = np.divide(view.transpose(2, 0, 1)[None], 255, dtype=np.float32, order="C")
            levels = load_sam(self.device).embed(torch.from_numpy(view))
        self._levels[window] = levels
        if len(self._levels) > VIEWS_KEPT:
            del self._levels[next(iter(self._levels))]
        return levels

    @torch.no_grad()
    def outline(
        self, window: Window, points: Sequence[Point], before: np.ndarray | None = None, several: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """`Sam.decode`, with the logits that it gives on the window's `grid_of`, and any ``before`` of any size."""
        corner, size = np.transpose([(span.start, span.stop - span.start) for span in window])
        places = torch.tensor((np.array(points)[:, :2] - corner) / size).float().flip(1)
        prompt = None if before is None else torch.tensor(resized(before, (SIZE // 4, SIZE // 4)))
        kinds = torch.tensor([kind for *_, kind in points])
        logits, quality = load_sam(self.device).decode(self.encode(window), places, kinds, prompt, several)
        return np.stack([resized(each, grid_of(window)) for each in logits.numpy()]), quality.numpy()


def shape_of(window: Window) -> tuple[int, ...]:
    """Return a window's rows and columns of pixels."""
    return tuple(span.stop - span.start for span in window)


def grid_of(window: Window) -> tuple[int, ...]:
    """Return a window's rows and columns of cells: its pixels, unless they are many."""
    scale = min(GRID / max(shape_of(window)), 1)
    return tuple(max(round(scale * length), 1) for length in shape_of(window))


def resized(plane: np.ndarray, shape: Sequence[int], part: Sequence[float] | None = None) -> np.ndarray:
    """Return a plane of numbers at another size, or only a ``part`` of it: left, top, right and bottom."""
    picture = Image.fromarray(plane.astype(np.float32, copy=False))
    box = None if part is None else (part[0], part[1], part[2], part[3])
    return np.asarray(picture.resize((shape[1], shape[0]), Image.Resampling.BILINEAR, box))
