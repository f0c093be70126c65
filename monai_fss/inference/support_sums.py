"""The sums of some supports, with the mask value that each of their labels stands for."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from monai_fss.inference.support_labels import Values
from monai_fss.networks.sums import SupportSums
from monai_fss.networks.weights import nest, unnest


@dataclass(frozen=True, eq=False)
class LabelledSums:
    """All that is kept of any number of supports. Two add and subtract even if their labels differ.

    Attributes:
        values: the mask value of each label in ``sums``.
        shapes: (L, G, G, G) sum of the masks of fully labelled volumes, on the CPU; G is 1 while there is none.
    """

    sums: SupportSums
    values: Values
    shapes: Tensor

    @classmethod
    def of_pictures(cls, sums: SupportSums, values: Values) -> Self:
        """Label sums that no fully labelled volume went into."""
        return cls(sums, values, torch.zeros(len(values), 1, 1, 1))

    def picked(self, values: Values) -> Self:
        """Keep these labels, in this order. One that these supports lack is background in all of them."""
        if values == self.values:
            return self
        rows = [self.values.index(value) if value in self.values else None for value in values]
        shapes = [torch.zeros_like(self.shapes[0]) if row is None else self.shapes[row] for row in rows]
        return type(self)(self.sums.select_labels(rows), values, torch.stack(shapes))

    def renamed(self, value: int) -> Self:
        """Give the only label another value."""
        return replace(self, values=(value,))

    def mean_shape(self) -> Tensor | None:
        """Return the (L, G, G, G) shape of the objects in the volumes, scaled to a peak of 1, if there is one."""
        peak = self.shapes.sum(0).max()
        return self.shapes / peak if peak > 0 else None

    def __add__(self, other: Self) -> Self:
        first, second = self._aligned(other)
        return type(self)(first.sums + second.sums, first.values, first.shapes + second.shapes)

    def __sub__(self, other: Self) -> Self:
        first, second = self._aligned(other)
        return type(self)(first.sums - second.sums, first.values, first.shapes - second.shapes)

    def __mul__(self, factor: float) -> Self:
        return replace(self, sums=self.sums * factor, shapes=self.shapes * factor)

    def _aligned(self, other: Self) -> tuple[Self, Self]:
        values = tuple(dict.fromkeys(self.values + other.values))
        return self.picked(values), other.picked(values)

    def to_tensors(self) -> dict[str, Tensor]:
        """Return plain tensors, to be saved."""
        return {"values": torch.tensor(self.values), "shapes": self.shapes} | nest("sums", self.sums.to_tensors())

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        """Undo `to_tensors`."""
        sums = SupportSums.from_tensors(unnest("sums", tensors))
        return cls(sums, tuple(tensors["values"].tolist()), tensors["shapes"].cpu())
