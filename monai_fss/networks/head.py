"""All that follows the encoder, as one function of tensors, which can be traced and compiled."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from monai_fss.networks.distilled import DistilledHead
from monai_fss.networks.evidence import gather_evidence
from monai_fss.networks.prototype import Prototype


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
    return Prediction(outline, presence, quality, likeness)
