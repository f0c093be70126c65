"""Seeded random numbers and noise for a batch of generated images."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


class Draws:
    """Random values shaped to broadcast over (N, C, S, S) images, each of which belongs to an invented class.

    A value drawn with ``shared=True`` is the same for all images of a class.

    Args:
        counts: how many images each class has.
        size: S.
        seed: equal seeds give equal draws on one kind of device.
    """

    def __init__(self, counts: list[int], size: int, seed: int, device: torch.device | str = "cpu") -> None:
        self.classes, self.size, self.device = len(counts), size, device
        self.generator = torch.Generator(device).manual_seed(seed)
        self.owner = torch.repeat_interleave(torch.tensor(counts)).to(device)
        self.first = torch.searchsorted(self.owner, self.owner)  # the first image of each image's class
        axis = (torch.arange(size, device=device) + 0.5) * 2 / size - 1
        self.xy = torch.stack(torch.meshgrid(axis, axis, indexing="xy"))[None]  # (1, 2, S, S) in [-1, 1]

    def _values(self, shape: tuple[int, ...], shared: bool, normal: bool) -> Tensor:
        sample = torch.randn if normal else torch.rand
        count = self.classes if shared else len(self.owner)
        values = sample(count, *shape, generator=self.generator, device=self.device)
        return values[self.owner] if shared else values

    def uniform(self, low: float, high: float, channels: int = 1, shared: bool = False) -> Tensor:
        return low + (high - low) * self._values((channels, 1, 1), shared, normal=False)

    def log_uniform(self, low: float, high: float, channels: int = 1, shared: bool = False) -> Tensor:
        return self.uniform(math.log(low), math.log(high), channels, shared).exp()

    def normal(self, channels: int = 1, shared: bool = False) -> Tensor:
        return self._values((channels, 1, 1), shared, normal=True)

    def chance(self, probability: float | Tensor, shared: bool = False) -> Tensor:
        """1 with that probability, else 0."""
        return (self.uniform(0, 1, shared=shared) < probability).float()

    def index(self, count: int, shared: bool = False) -> Tensor:
        return self.uniform(0, count, shared=shared).flatten().long().clamp(max=count - 1)

    def white(self, channels: int = 1) -> Tensor:
        return self._values((channels, self.size, self.size), shared=False, normal=True)

    def smooth(self, waves: int, channels: int = 1, shared: bool = False) -> Tensor:
        """Noise of unit spread, with about ``waves`` bumps across the image."""
        knots = torch.linspace(-1, 1, waves + 1, device=self.device)
        basis = F.normalize(torch.exp(-(((self.xy[0, 0, 0, :, None] - knots) * waves / 2) ** 2)), dim=1)
        return basis @ self._values((channels, waves + 1, waves + 1), shared, normal=True) @ basis.T


def turn(xy: Tensor, angle: Tensor) -> Tensor:
    """Rotate (N, 2, S, S) coordinates."""
    return angle.cos() * xy + angle.sin() * torch.stack([-xy[:, 1], xy[:, 0]], 1)


def sample_at(maps: Tensor, xy: Tensor, padding: str = "reflection") -> Tensor:
    """Read (N, C, H, W) maps at (N, 2, S, S) coordinates in [-1, 1]."""
    return F.grid_sample(maps, xy.permute(0, 2, 3, 1), padding_mode=padding, align_corners=False)


def length(xy: Tensor) -> Tensor:
    return torch.hypot(xy[:, :1], xy[:, 1:])


def blur(maps: Tensor, sigma: Tensor | float) -> Tensor:
    """Blur (N, C, S, S) maps by a Gaussian of ``sigma`` pixels, one number or (N, 1, 1, 1)."""
    at = torch.arange(maps.shape[-1], device=maps.device)
    kernel = torch.softmax(-0.5 * ((at[:, None] - at) / sigma) ** 2, -1)
    return kernel @ maps @ kernel.transpose(-1, -2)
