"""What the decoder sees of a query. None of it says what the object is, so the decoder has to follow its support."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from monai_fss.networks.blocks import resize
from monai_fss.networks.encoder import unit_rgb
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.sums import hypercolumns

AFFINITIES = 2
FINE = 7  # the picture, and the logits, have this many pixels for each token's side


class Evidence(NamedTuple):
    """The decoder's inputs for B queries and L labels, on a g x g grid of tokens."""

    responses: Tensor  # (B, L, READOUTS, g, g)
    context: Tensor  # (B, L, CONTEXT)
    affinity: Tensor  # (B, AFFINITIES, g * g, g * g): cosines between the query's own tokens
    picture: Tensor  # (B, 3, FINE * g, FINE * g), standardised


def standardise(maps: Tensor, floor: float) -> Tensor:
    """Give each (..., h, w) map zero mean and unit spread; ``floor`` keeps a flat one flat."""
    centred = maps - maps.mean((-2, -1), keepdim=True)
    return centred / (centred.square().mean((-2, -1), keepdim=True) + floor**2).sqrt()


def gather_evidence(levels: Sequence[Tensor], images: Tensor, prototype: Prototype) -> tuple[Evidence, Tensor]:
    """Compare encoded ``images`` with ``prototype``. Return the evidence and each image's likeness."""
    tokens = hypercolumns(levels)
    grid = list(levels[2].shape[2:])
    responses = prototype(tokens).unflatten(3, grid)
    parts = (tokens - tokens.mean(1, keepdim=True)).split([level.shape[1] for level in levels], 2)
    units = [F.normalize(part, dim=2, eps=1e-4) for part in (parts[1], parts[3])]
    affinity = torch.stack([unit @ unit.transpose(1, 2) for unit in units], 1)
    picture = standardise(resize(unit_rgb(images), [FINE * side for side in grid]), 0.02)
    context = prototype.context.expand(tokens.shape[0], -1, -1)
    return Evidence(responses, context, affinity, picture), prototype.likeness(tokens)
