"""What the decoder sees of a query. None of it says what the object is, so the decoder has to follow its support."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from monai_fss.networks.blocks import resize
from monai_fss.networks.distilled import DistilledHead
from monai_fss.networks.encoder import unit_rgb
from monai_fss.networks.prototype import Prototype, likeness_at
from monai_fss.networks.sums import CELLS, cosines, hypercolumns, token_grid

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


def main_response(responses: Tensor) -> Tensor:
    """Lay the cells of (B, READOUTS, g, g) responses out as one (B, 1, CELLS * g, CELLS * g) map."""
    return F.pixel_shuffle(responses[:, : CELLS**2], CELLS)


def gather_evidence(
    levels: Sequence[Tensor], images: Tensor, prototype: Prototype, distilled: DistilledHead | None = None
) -> tuple[Evidence, Tensor]:
    """Compare encoded ``images`` with ``prototype``. Return the evidence and each image's likeness.

    The ``distilled`` head answers alone for its own prototype, and otherwise for that one's share in ``prototype``.
    """
    tokens, grid = hypercolumns(levels), list(token_grid(levels))
    if distilled is None:
        reading = prototype.read(tokens)
    elif prototype.distilled:
        reading = distilled.read(tokens)
    else:
        reading = distilled.amend(prototype.read(tokens), tokens, prototype.built_in_share, prototype.defers)
    second_level = tokens.narrow(2, levels[0].shape[1], levels[1].shape[1])
    affinity = torch.stack([cosines(second_level), reading.affinity], 1)
    picture = standardise(resize(unit_rgb(images), [FINE * side for side in grid]), 0.02)
    context = reading.context.expand(tokens.shape[0], -1, -1)
    return Evidence(reading.responses.unflatten(3, grid), context, affinity, picture), likeness_at(reading.distance)
