"""Drawing hundreds of small things at once, each in a window of its own."""

import torch
from torch import Tensor


class Stamps:
    """The square windows, ``reach`` pixels each way, round (N, P, 2) points x, y in pixels of ``size``-pixel images.

    Attributes:
        dx, dy: (N, P, W, W) the way from each point to the pixels of its window.
    """

    def __init__(self, points: Tensor, reach: int, size: int) -> None:
        steps = torch.arange(-reach, reach + 1, device=points.device)
        corner = points.round()
        x, y = corner[..., 0, None, None] + steps, corner[..., 1, None, None] + steps[:, None]
        self.dx, self.dy = x - points[..., 0, None, None], y - points[..., 1, None, None]
        # What falls outside lands on a margin, which is cut off.
        self._size = size
        self._index = ((y.clamp(-1, size).long() + 1) * (size + 2) + x.clamp(-1, size).long() + 1).flatten(1)

    def highest(self, values: Tensor, floor: float) -> Tensor:
        """Return (N, 1, S, S) maps of the highest of the (N, P, W, W) values at each pixel."""
        side = self._size + 2
        canvas = values.new_full((len(values), side * side), floor)
        canvas.scatter_reduce_(1, self._index, values.flatten(1), "amax")
        return canvas.view(-1, 1, side, side)[..., 1:-1, 1:-1]

    def read(self, maps: Tensor) -> Tensor:
        """Return the (N, P, W, W) values of (N, 1, S, S) maps in the windows."""
        padded = torch.nn.functional.pad(maps, (1, 1, 1, 1)).flatten(1)
        return padded.gather(1, self._index).view(*self.dx.shape[:2], self.dy.shape[2], -1)
