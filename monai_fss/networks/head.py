"""All that follows the encoder, as one function of tensors, which can be traced and compiled."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_fss.networks.distilled import DistilledHead
from monai_fss.networks.evidence import CERTAIN, gather_evidence
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.sums import hypercolumns, token_grid

BLANK_GRID, BLANK_RANGE = 16, 5 / 255


class Prediction(NamedTuple):
    """The network's answer for B images and L labels."""

    outline: Tensor  # (B, L, h, w) logits of where each label is, if it is there
    presence: Tensor  # (B, L) logit that it is there
    quality: Tensor  # (B, L) logit of the outline's expected DSC
    likeness: Tensor  # (B,) in [0, 1]; under 0.5, the image is unlike the supports

    @property
    def logits(self) -> Tensor:
        """(B, L, h, w), each label against the rest: positive where it is there and its outline holds the pixel."""
        return torch.minimum(self.outline, self.presence[..., None, None])


def head(
    levels: Sequence[Tensor],
    views: Tensor,
    prototype: Prototype,
    decoder: nn.Module,
    distilled: DistilledHead | None = None,
    **hints: Tensor,
) -> Prediction:
    """Predict from encoded ``views``. ``hints`` are `Evidence` from other slices: ``neighbours``, ``prior``."""
    evidence, likeness = gather_evidence(levels, views, prototype, distilled)
    outline, presence, quality, _ = decoder(evidence._replace(**hints))
    if prototype.tuned is not None:
        logits = torch.minimum(outline, presence[..., None, None])
        outline = prototype.tuned.blend(logits, hypercolumns(levels), evidence.view, token_grid(levels))
        presence = outline.amax((2, 3))
    presence = torch.minimum(presence, torch.where(_is_blank(evidence.view), -CERTAIN, CERTAIN))
    return Prediction(outline, presence, quality, likeness)


def _is_blank(views: Tensor) -> Tensor:
    """(B, 1): whether a view has one colour and texture all over. Black padding can pass for a dark object."""
    colour = F.adaptive_avg_pool2d(views, BLANK_GRID)
    texture = (F.adaptive_avg_pool2d(views * views, BLANK_GRID) - colour * colour).clamp(min=0).sqrt()
    cells = torch.cat([colour, texture], 1)
    return (cells.amax((2, 3)) - cells.amin((2, 3))).amax(1, keepdim=True) < BLANK_RANGE
