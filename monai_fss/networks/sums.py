"""Running sums over support tokens: all that a prototype keeps of its supports."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from monai_fss.networks.label_values import default_values

CELLS = 2  # a token predicts the mask in CELLS x CELLS parts of its patch
SHAPE_GRID = 32  # G, the side of a volume's shape
PER_LABEL = {"per_label": True}  # marks a sum whose first axis runs along the labels
SYMMETRIC = {"symmetric": True}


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


@dataclass(frozen=True, eq=False, kw_only=True)
class SupportSums:
    """Sufficient statistics of tokens X and mask shares Y, fixed in size. They add, subtract and scale.

    Each support weighs 1, shared among its tokens. Labels are matched by value: one that some supports lack is
    background in all of them. A new sum needs only its line here. If older files lack it, give it the default ``None``,
    which counts as zero.
    """

    values: tuple[int, ...]  # each label's value in a mask
    channels: Tensor  # (4,) of each level; their sum is D
    weight: Tensor  # ()
    x: Tensor  # (D,)
    xx: Tensor = field(metadata=SYMMETRIC)  # (D, D)
    y: Tensor = field(metadata=PER_LABEL)  # (L, CELLS ** 2)
    xy: Tensor = field(metadata=PER_LABEL)  # (L, CELLS ** 2, D)
    present: Tensor = field(metadata=PER_LABEL)  # (L,) supports that show the label, each by the share of its views
    single: Tensor = field(metadata=PER_LABEL)  # (L,) supports where it is one component with no hole
    shapes: Tensor | None = field(default=None, metadata=PER_LABEL)  # (L, G, G, G) masks of fully labelled volumes
    pieces: Tensor | None = field(default=None, metadata=PER_LABEL)  # (L, 2) of those: one component; showing it
    sizes: Tensor | None = field(default=None, metadata=PER_LABEL)  # (L, 2) of those: log cubic millimetres; having any
    sides: Tensor | None = field(default=None, metadata=PER_LABEL)  # (L, 2) of any volumes: its side, +-1; showing it
    pixels: Tensor | None = field(default=None, metadata=PER_LABEL)  # (L, TERMS, TERMS) of `pixel_moments`
    outlines: Tensor | None = field(default=None, metadata=PER_LABEL)  # (L, 3) of the same
    scale: Tensor | None = None  # (4,) of `Scale.votes`

    @classmethod
    def of_views(
        cls, levels: Sequence[Tensor], masks: Tensor, present: Tensor, single: Tensor, weight: float
    ) -> SupportSums:
        """Sum the encoded views ``levels`` and their (V, L, S, S) ``masks``, which together weigh ``weight``."""
        x = hypercolumns(levels).flatten(0, 1)  # (V * tokens, D)
        y = cell_shares(masks, token_grid(levels)).transpose(0, 1).reshape(masks.shape[1], CELLS**2, len(x))
        share = weight / len(x)
        return cls(
            values=default_values(len(y)),
            weight=x.new_tensor(weight, dtype=torch.float64),
            channels=torch.tensor([level.shape[1] for level in levels]),
            x=x.sum(0).double() * share,
            xx=_gram(x).double().mul_(share),
            y=y.sum(2).double() * share,
            xy=(y @ x).double() * share,
            present=present.to(x.device, torch.float64),
            single=single.to(x.device, torch.float64),
        )

    @property
    def images(self) -> float:
        """How many supports these sums weigh."""
        return float(self.weight)

    def _sums(self, kind: Mapping[str, bool] | None = None) -> dict[str, Any]:
        """The sums that it has, by name: all of them, or those of one kind."""
        names = [each.name for each in fields(self)[2:] if (kind or {}).items() <= each.metadata.items()]
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def __add__(self, other: SupportSums) -> SupportSums:
        return self._plus(other, 1)

    def __sub__(self, other: SupportSums) -> SupportSums:
        return self._plus(other, -1)

    def __mul__(self, factor: float) -> SupportSums:
        return self._with({name: total * factor for name, total in self._sums().items()})

    def _plus(self, other: SupportSums, sign: int) -> SupportSums:
        if self.channels.tolist() != other.channels.tolist():
            raise ValueError(f"sums of other features: {self.channels.tolist()}, {other.channels.tolist()}")
        values = tuple(dict.fromkeys(self.values + other.values))
        first = self.select_labels(values)
        sums = first._sums()
        for name, term in other.select_labels(values)._sums().items():
            sums[name] = sums[name].add(term.to(sums[name].device), alpha=sign) if name in sums else sign * term
        return first._with(sums)

    def select_labels(self, values: Sequence[int]) -> SupportSums:
        """Keep the labels with these values, in this order."""
        if tuple(values) == self.values:
            return self
        rows = [self.values.index(value) if value in self.values else -1 for value in values]
        sums = {name: torch.cat([each, torch.zeros_like(each[:1])]) for name, each in self._sums(PER_LABEL).items()}
        return replace(self._with({name: each[rows] for name, each in sums.items()}), values=tuple(values))

    def without_pixels(self) -> SupportSums:
        """Drop the pixel-level sums, which hold only for the weights that made them."""
        return replace(self, pixels=None, outlines=None)

    def renamed(self, value: int) -> SupportSums:
        """Give the only label another value."""
        return replace(self, values=(value,))

    def _with(self, sums: Mapping[str, Any]) -> SupportSums:
        return replace(self, **sums)

    def to_tensors(self, exact: bool = False) -> dict[str, Tensor]:
        """Return tensors to store. Unless ``exact``, a symmetric sum is packed, in single precision."""
        tensors = {name: total.cpu().contiguous() for name, total in self._sums().items()}
        if not exact:
            tensors |= {name: tensors[name].float()[_upper(len(tensors[name]))] for name in self._sums(SYMMETRIC)}
        return {**tensors, "channels": self.channels, "values": torch.tensor(self.values)}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> SupportSums:
        """Undo :meth:`to_tensors`."""
        stored: dict[str, Any] = {name: tensor.cpu() for name, tensor in tensors.items()}
        packed = cls(values=tuple(stored.pop("values").tolist()), **stored)
        symmetric = packed._sums(SYMMETRIC).items()
        return packed._with({name: _unpacked(total) for name, total in symmetric if total.ndim == 1})


def _gram(x: Tensor, blocks: int = 4) -> Tensor:
    """``x.T @ x``, of which only the blocks on and above the diagonal are computed."""
    gram, step = x.new_empty(x.shape[1], x.shape[1]), -(-x.shape[1] // blocks)
    for start in range(0, len(gram), step):
        rows = x[:, start : start + step].T @ x[:, start:]
        gram[start:, start : start + step], gram[start : start + step, start:] = rows.T, rows
    return gram


def _upper(size: int) -> Tensor:
    return torch.ones(size, size, dtype=torch.bool).triu()


def _unpacked(packed: Tensor) -> Tensor:
    size = math.isqrt(2 * len(packed))
    upper = torch.zeros(size, size, dtype=torch.float64).masked_scatter_(_upper(size), packed.double())
    return upper + upper.triu(1).T
