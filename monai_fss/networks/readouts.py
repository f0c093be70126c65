"""The linear read-outs of a query's tokens, solved from the means of its supports' tokens and masks."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor
from torch.nn import functional as F

from monai_fss.networks.ridge import solve_ridge
from monai_fss.networks.sums import CELLS

LEVELS = 4
RIDGES = CELLS**2 + LEVELS  # the main one for each cell of a patch, then one for each level
READOUTS = RIDGES + 2 * LEVELS  # then the cosines to each level's mean object and mean background
CONTEXT = 4  # how few the supports are, how much of them the label covers, how many lack it, how well it is fitted
MANY_SUPPORTS = 20  # more than this count as this many
MAIN_PENALTY = 0.25 / 256
LEVEL_PENALTY = 0.3 / 256


def solve_readouts(
    x: Tensor, xx: Tensor, y: Tensor, xy: Tensor, present: Tensor, count: Tensor, channels: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the (..., L, READOUTS, D) weights, (..., L, READOUTS) offsets and (..., L, CONTEXT) context.

    The first five arguments are those of `SupportSums` over its weight, which is ``count``. All may have leading
    dimensions, for many sets of supports at once.
    """
    covariance = (xx - x[..., :, None] * x[..., None, :]).float()
    cross = 2 * (xy - y[..., None] * x[..., None, None, :]).float()  # with the mask in +-1
    x, y, object_x, count = x.float(), y.float(), xy.mean(-2).float(), count.float()[..., None]
    area = y.mean(-1)

    main = solve_ridge(covariance, cross.flatten(-3, -2), MAIN_PENALTY * count.rsqrt()).view_as(cross)
    weights = F.pad(main, (0, 0, 0, READOUTS - CELLS**2))
    for level, (start, end) in enumerate(pairwise(accumulate(channels, initial=0))):
        part = slice(start, end)
        weights[..., CELLS**2 + level, part] = solve_ridge(
            covariance[..., part, part], cross[..., part].mean(-2), LEVEL_PENALTY * count.rsqrt()
        )
        # The floor keeps what rounding leaves of a removed support from becoming a direction.
        for row, mean in ((RIDGES, object_x), (RIDGES + LEVELS, x[..., None, :] - object_x)):
            weights[..., row + level, part] = F.normalize(mean[..., part], dim=-1, eps=1e-6)
    mean_target = 2 * torch.cat([y, area[..., None].expand(*area.shape, LEVELS)], -1) - 1
    offsets = F.pad(mean_target - (weights[..., :RIDGES, :] * x[..., None, None, :]).sum(-1), (0, READOUTS - RIDGES))

    explained = (main * cross).sum(-1).mean(-1) / (4 * area * (1 - area)).clamp(min=1e-6)
    few = (1 / count.clamp(1, MANY_SUPPORTS)).expand_as(area)
    context = torch.stack([few, area, 1 - present.float(), explained], -1).clamp(0, 1).sqrt()
    return weights, offsets, context
