"""A rough mask drawn again by the query's own colours, which place an outline more finely than tokens can."""

import torch
from torch import Tensor
from torch.nn import functional as F

from monai_fss.networks.blocks import stretch
from monai_fss.networks.ridge import solve_ridge

REACHES = (0.05, 0.18)  # of the view's side: how far from a pixel the colours of the two sides are gathered
CUES = len(REACHES) + 1
FIT_PENALTY = 1e-3
INVERSE_STEPS = 16  # enough for any matrix that the penalty allows


def colour_cues(probability: Tensor, picture: Tensor) -> Tensor:
    """Return (B, CUES, H, W) maps in [-1, 1], positive where a pixel's colour is the object's.

    Args:
        probability: (B, 1, h, w) probability of the object.
        picture: (B, 3, H, W) standardised colours, at a whole multiple of that size.
    """
    small = F.avg_pool2d(picture, int(picture.shape[2] // probability.shape[2]))  # Tracing makes sizes tensors.
    return (2 * torch.cat([between_sides(probability, picture), _fitted(probability, small, picture)], 1)).tanh()


def between_sides(probability: Tensor, colours: Tensor) -> Tensor:
    """Return where each colour lies on the way from the nearby background's mean, -0.5, to the nearby object's, 0.5.

    Args:
        probability: (B, 1, h, w), of the object.
        colours: (B, C, H, W), at a whole multiple of that size. The result is (B, len(REACHES), H, W).
    """
    small, size = F.avg_pool2d(colours, int(colours.shape[2] // probability.shape[2])), list(colours.shape[2:])

    def mean_colour(side: Tensor, reach: float) -> Tensor:
        weight = side.square() + 1e-4  # squared, so that the mixed colours of the outline count for little
        return spread(weight * small, reach) / spread(weight, reach)

    places = []
    for reach in REACHES:
        inside, outside = mean_colour(probability, reach), mean_colour(1 - probability, reach)
        direction = (inside - outside) / ((inside - outside).square().sum(1, keepdim=True) + 0.05)
        midway = (direction * (inside + outside) / 2).sum(1, keepdim=True)
        places.append((colours * stretch(direction, size)).sum(1, keepdim=True) - stretch(midway, size))
    return torch.cat(places, 1)


def spread(maps: Tensor, reach: float) -> Tensor:
    """Sum (B, C, h, w) maps round each pixel, with weights that fall slowly enough to reach every other."""

    def falling(side: int) -> Tensor:
        at = torch.arange(side, device=maps.device) / (side * reach)
        return (-(at[:, None] - at).abs()).exp()

    return falling(maps.shape[2]) @ maps @ falling(maps.shape[3])


def _fitted(probability: Tensor, small: Tensor, picture: Tensor) -> Tensor:
    """A ridge regression from quadratic colour terms to the mask, near the object. It can tell three colours apart."""
    near = spread(probability.detach(), 0.09).flatten(2) + 1e-6
    terms = _quadratic_terms(small)
    weighted = terms * (near / near.sum(2, keepdim=True))
    # Half precision cannot hold the inverse.
    with torch.autocast(terms.device.type, enabled=False):
        cross = (probability.float() - 0.5).flatten(2) @ weighted.transpose(1, 2)
        weights = solve_ridge(weighted @ terms.transpose(1, 2), cross, FIT_PENALTY, INVERSE_STEPS)
        return (weights @ _quadratic_terms(picture)).unflatten(2, picture.shape[2:])


def _quadratic_terms(picture: Tensor) -> Tensor:
    colours = (picture.flatten(2) / 4).tanh() * 4  # a lens's black corner must not outweigh the rest
    others = torch.cat([colours[:, 1:], colours[:, :1]], 1)
    return torch.cat([torch.ones_like(colours[:, :1]), colours, colours * colours / 2, colours * others / 2], 1)
