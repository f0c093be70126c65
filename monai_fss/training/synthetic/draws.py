"""Seeded random numbers and noise for a batch of generated images."""

import copy
import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F


class Draws:
    """Random values shaped to broadcast over (N, C, S, S) images, each of a subject in an invented class.

    A value is the same for all images of a subject or, with ``shared=True``, of a class.

    Args:
        counts: how many images each class has.
        size: S.
        seed: equal seeds give equal draws on one kind of device.
        subjects: for each image, a number under N. By default each image is a subject of its own.
        heights: for each image, where it cuts its subject. The object of interest lies between -1 and 1.
    """

    def __init__(
        self,
        counts: Sequence[int],
        size: int,
        seed: int,
        device: torch.device | str = "cpu",
        subjects: Sequence[int] | None = None,
        heights: Sequence[float] | None = None,
    ) -> None:
        self.classes, self.size, self.device = len(counts), size, device
        self.generator = torch.Generator(device).manual_seed(seed)
        self.owner = torch.repeat_interleave(torch.tensor(counts)).to(device)
        self.first = torch.searchsorted(self.owner, self.owner)  # the first image of each image's class
        self.subject = None if subjects is None else torch.tensor(subjects, device=device)
        self.z = torch.tensor(heights or [0.0] * sum(counts), device=device).view(-1, 1, 1, 1)
        axis = (torch.arange(size, device=device) + 0.5) * 2 / size - 1
        self.xy = torch.stack(torch.meshgrid(axis, axis, indexing="xy"))[None]  # (1, 2, S, S) in [-1, 1]

    def __len__(self) -> int:
        return len(self.owner)

    @property
    def each(self) -> Self:
        """The same stream of draws, but with other values for each image of a subject."""
        each = copy.copy(self)
        each.subject = None
        return each

    def _values(self, shape: tuple[int, ...], shared: bool, normal: bool) -> Tensor:
        sample = torch.randn if normal else torch.rand
        values = sample(self.classes if shared else len(self), *shape, generator=self.generator, device=self.device)
        index = self.owner if shared else self.subject
        return values if index is None else values[index]

    def uniform(self, low: float, high: float, channels: int = 1, shared: bool = False) -> Tensor:
        return low + (high - low) * self._values((channels, 1, 1), shared, normal=False)

    def log_uniform(self, low: float, high: float, channels: int = 1, shared: bool = False) -> Tensor:
        return self.uniform(math.log(low), math.log(high), channels, shared).exp()

    def normal(self, channels: int = 1, shared: bool = False) -> Tensor:
        return self._values((channels, 1, 1), shared, normal=True)

    def chance(self, probability: float | Tensor, shared: bool = False, channels: int = 1) -> Tensor:
        """1 with that probability, else 0."""
        return (self.uniform(0, 1, channels, shared) < probability).float()

    def index(self, count: int, shared: bool = False) -> Tensor:
        return self.uniform(0, count, shared=shared).flatten().long().clamp(max=count - 1)

    def white(self, channels: int = 1) -> Tensor:
        """Noise of unit spread, new for each pixel of each image."""
        return self.each._values((channels, self.size, self.size), shared=False, normal=True)

    def smooth(self, waves: int | tuple[int, int], channels: int = 1, shared: bool = False) -> Tensor:
        """Noise of unit spread, with about ``waves`` bumps across the image, or that many down and across."""
        down, across = (waves, waves) if isinstance(waves, int) else waves
        knots = self._values((channels, down + 1, across + 1), shared, normal=True)
        return _bumps(self.xy[0, 0, 0], down) @ knots @ _bumps(self.xy[0, 0, 0], across).T

    def solid(self, waves: int, z: Tensor, channels: int = 1, shared: bool = False) -> Tensor:
        """As `smooth`, but the cuts at (N, 1, 1, 1) heights ``z``, in [-1, 1], through noise that fills a cube."""
        knots = self._values((waves + 1, channels, waves + 1, waves + 1), shared, normal=True)
        plane = (_bumps(z.flatten().clamp(-1, 1), waves)[..., None, None, None] * knots).sum(1)
        basis = _bumps(self.xy[0, 0, 0], waves)
        return basis @ plane @ basis.T


def _bumps(at: Tensor, waves: int) -> Tensor:
    knots = torch.linspace(-1, 1, waves + 1, device=at.device)
    return F.normalize(torch.exp(-(((at[:, None] - knots) * waves / 2) ** 2)), dim=1)


def turn(xy: Tensor, angle: Tensor) -> Tensor:
    """Rotate (N, 2, S, S) coordinates."""
    return angle.cos() * xy + angle.sin() * torch.stack([-xy[:, 1], xy[:, 0]], 1)


def sample_at(maps: Tensor, xy: Tensor, padding: str = "reflection") -> Tensor:
    """Read (N, C, H, W) maps at (N, 2, S, S) coordinates in [-1, 1]."""
    return F.grid_sample(maps, xy.permute(0, 2, 3, 1), padding_mode=padding, align_corners=False)


def length(xy: Tensor) -> Tensor:
    return torch.hypot(xy[:, :1], xy[:, 1:])


def blur(maps: Tensor, sigma: Tensor | float, across: Tensor | None = None) -> Tensor:
    """Blur (N, C, S, S) maps by a Gaussian of ``sigma`` pixels, one number or (N, 1, 1, 1), or another ``across``."""
    at = torch.arange(maps.shape[-1], device=maps.device)

    def kernel(width: Tensor | float) -> Tensor:
        return torch.softmax(-0.5 * ((at[:, None] - at) / width) ** 2, -1)

    down = kernel(sigma)
    return down @ maps @ (down if across is None else kernel(across)).transpose(-1, -2)


def unit(maps: Tensor) -> Tensor:
    """Give each (S, S) map zero mean and unit spread."""
    return (maps - maps.mean((2, 3), keepdim=True)) / (maps.std((2, 3), keepdim=True) + 1e-6)
