"""Pixel-level evidence: a small learned encoder, and a ridge regression from its features to the supports' masks.

A token covers 14 pixels. This is what finds a vessel of one pixel, and puts an outline where the supports have it.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_fss.networks.blocks import conv_norm_act, resize, stretch
from monai_fss.networks.ridge import solve_ridge
from monai_fss.networks.sums import CELLS

FINE, WIDE, BASIS = 16, 32, 32  # channels at a half of the view's size, below that, and of the regression
TERMS = BASIS + 1 + CELLS**2  # the features, a constant and the mask
PIXEL_CONTEXT = 3  # how well the regression fits, how round the object is, how thick
NEAR, NEAR_GAIN = 21, 6  # the regression is fitted round the object, on a few times as much background as object
PENALTY = 0.01


class PixelFeatures(NamedTuple):
    """Of (B, 3, S, S) views."""

    fine: Tensor  # (B, FINE, S / 2, S / 2)
    middle: Tensor  # (B, WIDE, S / 4, S / 4)
    coarse: Tensor  # (B, WIDE, S / 8, S / 8)
    basis: Tensor  # (B, BASIS, S / 2, S / 2)


class PixelEncoder(nn.Module):
    """Features of colour, edges, lines and spots. They are learned through the regression."""

    def __init__(self) -> None:
        super().__init__()
        stem = nn.Conv2d(6, FINE, 4, 2, 1, bias=False)
        self.fine = nn.Sequential(stem, nn.BatchNorm2d(FINE), nn.ReLU(), conv_norm_act(FINE, FINE))
        self.middle = nn.Sequential(conv_norm_act(FINE, WIDE, 3, 2), conv_norm_act(WIDE, WIDE))
        self.coarse = conv_norm_act(WIDE, WIDE, 3, 2)
        self.from_fine, self.from_middle = nn.Conv2d(FINE, BASIS, 1, bias=False), nn.Conv2d(WIDE, BASIS, 1, bias=False)
        self.norm = nn.BatchNorm2d(BASIS)

    def forward(self, views: Tensor) -> PixelFeatures:
        """Encode (B, 3, S, S) views in [0, 1]."""
        detail = views - _local_mean(views)
        contrast = detail / (2 * _local_mean(detail.abs().mean(1, keepdim=True)) + 0.02)
        fine = self.fine(torch.cat([4 * views - 2, contrast], 1).contiguous(memory_format=torch.channels_last))
        middle = self.middle(fine)
        basis = self.from_fine(fine) + resize(self.from_middle(middle), list(fine.shape[2:]))
        return PixelFeatures(fine, middle, self.coarse(middle), F.relu(self.norm(basis)))


def _local_mean(maps: Tensor) -> Tensor:
    small = F.avg_pool2d(F.pad(F.avg_pool2d(maps, 14), (1, 1, 1, 1), "replicate"), 3, 1)
    return stretch(small, list(maps.shape[2:]))


def pixel_moments(basis: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Return what each of B views adds to the sums for one label: (B, TERMS, TERMS) products, and (B, 3) outlines.

    An outline is the mask's area, its perimeter, and the perimeter of a disc of that area.

    Args:
        basis: as `PixelEncoder` gives it.
        masks: (B, 1, S, S) in [0, 1].
    """
    cells = F.pixel_unshuffle(masks, CELLS)
    share = cells.mean(1, keepdim=True)
    at = torch.arange(share.shape[-1], device=share.device)
    band = ((at[:, None] - at).abs() <= NEAR // 2) / NEAR  # a mean filter, which pooling is far slower at
    nearby = band @ share @ band
    weight = torch.maximum(share, (NEAR_GAIN * nearby).clamp(max=1))
    terms = torch.cat([basis.float(), torch.ones_like(share), 2 * cells - 1], 1) * weight.sqrt()
    terms = terms.flatten(2)
    area = masks.mean((1, 2, 3))
    edges = torch.hypot(masks.diff(dim=2)[..., 1:], masks.diff(dim=3)[:, :, 1:])
    perimeter = edges.sum((1, 2, 3)) / masks.shape[-1]
    return terms @ terms.mT / terms.shape[2], torch.stack([area, perimeter, 2 * (math.pi * area).sqrt()], 1)


def solve_pixels(products: Tensor, outlines: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (L, CELLS ** 2, BASIS + 1) read-out and (L, PIXEL_CONTEXT), from sums of `pixel_moments`.

    Both are 0 where the sums are, which is how the decoder is told that this evidence is missing.
    """
    total = products[:, BASIS, BASIS]
    is_known = (total > 1e-7).to(products.dtype)
    means = products * (is_known / total.clamp(min=1e-7))[:, None, None]
    x, y = means[:, BASIS, None, :BASIS], means[:, BASIS + 1 :, BASIS, None]
    cross = means[:, BASIS + 1 :, :BASIS] - y * x
    weights = solve_ridge(means[:, :BASIS, :BASIS] - x.mT * x, cross, PENALTY)
    explained = (weights * cross).sum((1, 2)) / (1 - y.square()).sum((1, 2)).clamp(min=1e-3)
    area, perimeter, least = (outlines * is_known[:, None]).unbind(1)
    perimeter = perimeter.clamp(min=1e-6)
    context = torch.stack([explained, (least / perimeter).clamp(0, 1), (8 * area / perimeter).clamp(0, 1).sqrt()], 1)
    return torch.cat([weights, y - (weights * x).sum(2, keepdim=True)], 2).float(), context.float()
