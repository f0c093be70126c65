"""Letting the parts of a query that resemble each other agree."""

import torch
from torch import Tensor, nn

from monai_fss.networks.blocks import stretch

AFFINITIES = 2
VOTES = 8  # channels that one block passes to the next in this way


class TokenVote(nn.Module):
    """Average maps over the tokens that resemble each token, broadly and narrowly."""

    channels = 2 * AFFINITIES * VOTES

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.values = nn.Conv2d(in_channels, VOTES, 1)

    def forward(self, maps: Tensor, attention: Tensor) -> Tensor:
        """Map (B * L, C, g, g) to (B * L, channels, g, g), by the (B, 2 * AFFINITIES, T, T) `token_attention`."""
        values = self.values(maps).reshape(attention.shape[0], 1, -1, attention.shape[2])  # (B, 1, L * VOTES, T)
        voted = (values @ attention.transpose(2, 3)).unflatten(2, (-1, VOTES)).transpose(1, 2)
        return voted.reshape(-1, self.channels, maps.shape[2], maps.shape[3])


class ColourVote(nn.Module):
    """Average maps over the pixels that look like each pixel, by way of a learned soft histogram."""

    def __init__(self, in_channels: int, feature_channels: int, bins: int = 16) -> None:
        super().__init__()
        self.values = nn.Conv2d(in_channels, VOTES, 1)
        self.bins = nn.Conv2d(feature_channels, bins, 1)

    def forward(self, maps: Tensor, features: Tensor) -> Tensor:
        """Map (B * L, C, h, w) to (B * L, VOTES, H, W), by the B images' features of that size."""
        size = list(features.shape[2:])
        values = stretch(self.values(maps), size).reshape(features.shape[0], -1, size[0] * size[1])
        membership = self.bins(features).flatten(2).softmax(1)  # (B, bins, pixels)
        means = values @ membership.transpose(1, 2) / (membership.sum(2)[:, None] + 1)
        return (means @ membership).reshape(-1, VOTES, size[0], size[1])


def token_attention(affinity: Tensor) -> Tensor:
    """Turn (B, AFFINITIES, T, T) cosines into the weights of a broad vote and a narrow one."""
    return torch.cat([5 * affinity, 15 * affinity], 1).softmax(3)


def to_neighbours(affinity: Tensor, grid: list[int]) -> Tensor:
    """Return each token's affinity with its four neighbours, (B, 4 * AFFINITIES, g, g). It is low across an edge."""
    height, width = grid
    rows = torch.arange(height, device=affinity.device)[:, None]
    columns = torch.arange(width, device=affinity.device)
    steps = ((-1, 0), (1, 0), (0, -1), (0, 1))
    neighbours = [
        (rows + down).clamp(0, height - 1) * width + (columns + right).clamp(0, width - 1) for down, right in steps
    ]
    pairs = (rows * width + columns) * height * width + torch.stack(neighbours)
    return affinity.flatten(2).index_select(2, pairs.flatten()).reshape(-1, 4 * AFFINITIES, height, width)
