"""The scale that a support's objects need: the whole image, a close view as well, or tiles."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from monai_fss.networks.views import CLOSE_MARGIN, INPUT_SIZE

# An object's thickness is twice its area over its perimeter: a line's width, or a disc's radius. In a view's pixels:
FINDABLE = 2.5  # the least at which a view of the whole image finds it
DRAWABLE = 5.0  # the least at which its outline is drawn well
IN_TILES = 10.0  # what tiles bring it to,
MOST_ZOOM = 2.0  # as far as enlarging helps
LEAST_GAIN = 4 / 3  # in magnification, for which tiles or a close view are worth their time


class Scale(NamedTuple):
    """How images are viewed."""

    tile: float = 0.0  # the side of a tile in the image's own pixels, or 0 for the whole image
    close: float = 1.0  # the share of the image's side that a close view of the object takes

    @classmethod
    def of_masks(cls, masks: Tensor) -> Self | None:
        """Return the scale for one support's (N, H, W) slices of label values, or None if they show no object."""
        shown = masks != 0
        if not (area := int(shown.count_nonzero())):
            return None
        edges = int(
            (masks[:, 1:] != masks[:, :-1]).count_nonzero() + (masks[..., 1:] != masks[..., :-1]).count_nonzero()
        )
        thickness, side = 2 * area / max(edges * math.pi / 4, 1), math.sqrt(masks[0].numel())
        spans = (line.nonzero() for line in (shown.any(2).any(0), shown.any(1).any(0)))
        widest = max(int(span[-1] - span[0] + 1) / length for span, length in zip(spans, masks.shape[1:], strict=True))
        close, in_view = min(CLOSE_MARGIN * widest, 1), thickness * INPUT_SIZE / side
        tile = INPUT_SIZE / min(IN_TILES / thickness, MOST_ZOOM)
        is_lost = in_view < FINDABLE or in_view / close < DRAWABLE
        return cls(tile, 1.0) if is_lost and LEAST_GAIN * tile < side else cls(0.0, close)

    @property
    def votes(self) -> Tensor:
        """What one support adds to the sums that `from_votes` reads."""
        votes = [1.0, math.log(self.tile), 0.0, 0.0] if self.tile else [0.0, 0.0, 1.0, math.log(self.close)]
        return torch.tensor(votes, dtype=torch.float64)

    @classmethod
    def from_votes(cls, votes: Tensor) -> Self:
        """Return the way that most supports chose, at their geometric mean."""
        tiled, log_tile, whole, log_close = votes.tolist()
        if max(tiled, whole) < 1e-6:
            return cls()
        if tiled > whole - 1e-6:
            return cls(tile=round(math.exp(log_tile / tiled)))
        return cls(close=round(math.exp(log_close / whole), 3))

    @property
    def looks_closer(self) -> bool:
        """Whether a query gets a close view of what its whole view found."""
        return LEAST_GAIN * self.close < 1.2

    def __str__(self) -> str:
        if self.tile:
            return f"in overlapping tiles of {self.tile:.0f} pixels, because the objects are thin or small"
        return "whole, and then close to the object" if self.looks_closer else "whole"
