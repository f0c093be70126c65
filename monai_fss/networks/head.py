"""All that follows the encoder, as one function of tensors, which can be traced and compiled."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_fss.networks import blocks, evidence
from monai_fss.networks.decoder import WEIGHT_IN_USE
from monai_fss.networks.distilled import DistilledHead
from monai_fss.networks.encoder import unit_rgb
from monai_fss.networks.prototype import Prototype

CLEAR_RESPONSE = 0.3  # on the ridge's scale, from -1 for background to 1 for object
BLANK_GRID, BLANK_RANGE = 16, 5 / 255
BLANK_LOGIT = -20.0  # lower than a query's own spectral mask can lift


def head(
    levels: Sequence[Tensor],
    images: Tensor,
    prototype: Prototype,
    decoder: nn.Module,
    distilled: DistilledHead | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the logits and the likeness of encoded ``images``."""
    gathered, likeness = evidence.gather_evidence(levels, images, prototype, distilled)
    logits = _unless_missed(decoder(gathered), gathered.responses)
    return torch.where(is_blank(images), BLANK_LOGIT, logits), likeness


def is_blank(images: Tensor) -> Tensor:
    """(B, 1, 1, 1): whether an image has the same colour and grain all over, as padding and air do.

    Its features are then unlike any support's, and the prototype would find objects in them at random.
    """
    images = unit_rgb(images)
    colour = F.adaptive_avg_pool2d(images, BLANK_GRID)
    grain = (F.adaptive_avg_pool2d(images * images, BLANK_GRID) - colour * colour).clamp(min=0).sqrt()
    cells = torch.cat([colour, grain], 1)
    return (cells.amax((2, 3), keepdim=True) - cells.amin((2, 3), keepdim=True)).amax(1, keepdim=True) < BLANK_RANGE


def _unless_missed(logits: Tensor, responses: Tensor) -> Tensor:
    """Let the main response answer where it is clear and the decoder found nothing, as it now and then does."""
    main = evidence.main_response(responses.flatten(0, 1))
    main = main.reshape(-1, responses.shape[1], main.shape[2], main.shape[3])
    missed = (logits.amax((2, 3), keepdim=True) < 0) & (main.amax((2, 3), keepdim=True) > CLEAR_RESPONSE)
    return torch.where(missed, WEIGHT_IN_USE * blocks.resize(main, list(logits.shape[2:])), logits)
