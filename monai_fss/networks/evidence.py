"""What the decoder sees of a view, and what it answers."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from monai_fss.networks.distilled import DistilledHead
from monai_fss.networks.encoder import unit_rgb
from monai_fss.networks.prototype import Prototype, likeness_at
from monai_fss.networks.sums import CELLS, cosines, hypercolumns, token_grid

CERTAIN = 20.0  # a logit of presence


class Evidence(NamedTuple):
    """Of B views, for L labels. None of it says what the object is, so the decoder has to follow its support."""

    view: Tensor  # (B, 3, S, S) in [0, 1]
    affinity: Tensor  # (B, AFFINITIES, T, T): cosines between the view's own T = g * g tokens
    responses: Tensor  # (B, L, READOUTS, g, g)
    context: Tensor  # (B, L, CONTEXT + PIXEL_CONTEXT)
    pixel_readout: Tensor | None  # (B, L, CELLS ** 2, BASIS + 1); 0, or None to save time, if the prototype has none
    neighbours: Tensor | None = None  # (B, L, 2, CELLS ** 2, g, g): main responses of the slices before and after
    prior: Tensor | None = None  # (B, L, 2, S / 2, S / 2), as `prior_evidence` makes it


class Decoded(NamedTuple):
    """A decoder's answer for B views and L labels."""

    outline: Tensor  # (B, L, S, S) logits of where the object is, if it is there
    presence: Tensor  # (B, L) logit that it is there
    quality: Tensor  # (B, L) logit of the outline's expected DSC
    drafts: tuple[Tensor, ...] = ()  # (B, L, s, s) smaller outlines on the way, for training


def standardise(maps: Tensor, floor: float) -> Tensor:
    """Give each (..., h, w) map zero mean and unit spread; ``floor`` keeps a flat one flat."""
    centred = maps - maps.mean((-2, -1), keepdim=True)
    return centred / (centred.square().mean((-2, -1), keepdim=True) + floor**2).sqrt()


def main_response(responses: Tensor) -> Tensor:
    """Lay the cells of (B, READOUTS, g, g) responses out as one (B, 1, CELLS * g, CELLS * g) map."""
    return F.pixel_shuffle(responses[:, : CELLS**2], CELLS)


def prior_evidence(masks: Tensor, change: Tensor | None = None) -> Tensor:
    """Return `Evidence.prior` for (B, L, s, s) probabilities.

    Args:
        change: if the masks are of the next slice, (B, 1, s, s): this slice's grey levels less that one's. Without
            it they are only a rough guess, such as an interpolated outline.
    """
    if change is None:
        return torch.stack([masks - 0.5, torch.zeros_like(masks)], 2)
    return torch.stack([2 * masks - 1, 6 * change.expand_as(masks)], 2)


def gather_evidence(
    levels: Sequence[Tensor], views: Tensor, prototype: Prototype, distilled: DistilledHead | None = None
) -> tuple[Evidence, Tensor]:
    """Compare encoded ``views`` with ``prototype``. Return the evidence and each view's likeness.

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
    count = tokens.shape[0]
    context = torch.cat([reading.context.expand(count, -1, -1), prototype.pixel_context.expand(count, -1, -1)], 2)
    pixel_readout = None if prototype.distilled else prototype.pixel_readout.expand(count, -1, -1, -1)
    evidence = Evidence(unit_rgb(views), affinity, reading.responses.unflatten(3, grid), context, pixel_readout)
    return evidence, likeness_at(reading.distance)
