"""Running sums over support tokens: all that a prototype keeps of its supports."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor
from torch.nn import functional as F

CELLS = 2  # a token predicts the mask in CELLS x CELLS parts of its patch
OBJECT = 255  # the value of a lone object that nobody gave a value


def default_values(labels: int) -> tuple[int, ...]:
    """The mask values of labels that were given none."""
    return (OBJECT,) if labels == 1 else tuple(range(1, labels + 1))


def token_grid(levels: Sequence[Tensor]) -> Sequence[int]:
    """The rows and columns of the third level, or of the last where there are fewer."""
    return levels[:3][-1].shape[2:]


def hypercolumns(levels: Sequence[Tensor]) -> Tensor:
    """Join (B, C, h, w) levels into (B, tokens, D) on their `token_grid`, each level of unit length."""
    grid = token_grid(levels)
    on_grid = [level if level.shape[2:] == grid else F.interpolate(level, grid, mode="bilinear") for level in levels]
    return torch.cat([F.normalize(level.permute(0, 2, 3, 1).flatten(1, 2).float(), dim=2) for level in on_grid], 2)


def cosines(features: Tensor) -> Tensor:
    """Return the (B, T, T) cosines between each image's centred (B, T, C) features."""
    units = F.normalize(features - features.mean(1, keepdim=True), dim=2, eps=1e-4)
    return units @ units.transpose(1, 2)


def cell_shares(masks: Tensor, grid: Sequence[int]) -> Tensor:
    """Return how much of each token's cells (B, L, S, S) masks cover, (B, L * CELLS ** 2, rows, columns)."""
    return F.pixel_unshuffle(F.adaptive_avg_pool2d(masks.float(), (CELLS * grid[0], CELLS * grid[1])), CELLS)


@dataclass(frozen=True, eq=False)
class SupportSums:
    """Sufficient statistics of tokens X and mask shares Y, fixed in size. They add, subtract and scale.

    Each support weighs 1, shared among its tokens. Labels run along the first axis of the fields that have them.
    """

    weight: Tensor  # ()
    channels: Tensor  # (4,) of each level; their sum is D
    x: Tensor  # (D,)
    xx: Tensor  # (D, D)
    y: Tensor  # (L, CELLS ** 2)
    xy: Tensor  # (L, CELLS ** 2, D)
    present: Tensor  # (L,) supports that show the label
    single: Tensor  # (L,) supports where it is one piece with no hole

    @classmethod
    def of_views(
        cls, levels: Sequence[Tensor], masks: Tensor, present: Tensor, single: Tensor, weight: float
    ) -> SupportSums:
        """Sum the encoded views ``levels`` and their (V, L, S, S) ``masks``, which together weigh ``weight``."""
        x = hypercolumns(levels).flatten(0, 1)  # (V * tokens, D)
        y = cell_shares(masks, token_grid(levels)).transpose(0, 1).reshape(masks.shape[1], CELLS**2, len(x))
        share = weight / len(x)
        return cls(
            weight=x.new_tensor(weight, dtype=torch.float64),
            channels=torch.tensor([level.shape[1] for level in levels]),
            x=x.sum(0).double() * share,
            xx=(x.T @ x).double().mul_(share),
            y=y.sum(2).double() * share,
            xy=(y @ x).double() * share,
            present=present.to(x.device, torch.float64),
            single=single.to(x.device, torch.float64),
        )

    @property
    def images(self) -> float:
        """How many supports these sums weigh."""
        return float(self.weight)

    def _additive(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "channels"}

    def __add__(self, other: SupportSums) -> SupportSums:
        return self._plus(other, 1)

    def __sub__(self, other: SupportSums) -> SupportSums:
        return self._plus(other, -1)

    def __mul__(self, factor: float) -> SupportSums:
        return SupportSums(channels=self.channels, **{name: sum_ * factor for name, sum_ in self._additive().items()})

    def _plus(self, other: SupportSums, sign: int) -> SupportSums:
        if self.xy.shape != other.xy.shape:
            raise ValueError(f"sums of other labels or features: {tuple(self.xy.shape)}, {tuple(other.xy.shape)}")
        sums = {name: a.add(getattr(other, name).to(a.device), alpha=sign) for name, a in self._additive().items()}
        return SupportSums(channels=self.channels, **sums)

    def select_labels(self, labels: Sequence[int | None]) -> SupportSums:
        """Reorder the labels. ``None`` stands for one that no support shows."""
        sums = self._additive()
        index = [len(self.y) if label is None else label for label in labels]
        for name in ("y", "xy", "present", "single"):
            sums[name] = torch.cat([sums[name], sums[name].new_zeros(1, *sums[name].shape[1:])])[index]
        return SupportSums(channels=self.channels, **sums)

    def to_tensors(self) -> dict[str, Tensor]:
        """Return tensors to store. The symmetric ``xx`` is packed, in single precision."""
        tensors = {name: sum_.cpu().contiguous() for name, sum_ in self._additive().items()}
        tensors["xx"] = tensors["xx"].float()[_upper(len(self.x))]
        return {**tensors, "channels": self.channels}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> SupportSums:
        """Undo :meth:`to_tensors`."""
        sums = {field.name: tensors[field.name].cpu() for field in fields(cls)}
        size = len(sums["x"])
        upper = torch.zeros(size, size, dtype=torch.float64).masked_scatter_(_upper(size), sums["xx"].double())
        return cls(**{**sums, "xx": upper + upper.triu(1).T})


def _upper(size: int) -> Tensor:
    return torch.ones(size, size, dtype=torch.bool).triu()
