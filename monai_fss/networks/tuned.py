"""The tuned head: a small network that is trained on one support's own features.

Unlike the decoder it sees raw tokens, so it knows that support's labels and no others.
"""

from collections.abc import Mapping, Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_fss.networks.blocks import conv_norm_act, resize
from monai_fss.networks.sums import CELLS

DEEP, MIDDLE, FINE = 96, 24, 16  # channels on the tokens' grid, and at a quarter and a half of the view's size
DROPOUT = 0.2
SURE = 7.0  # the logit beyond which neither this head nor the decoder can overrule the other


class TunedHead(nn.Module):
    """Map a view and its hypercolumns to logits of the background and of each label.

    Args:
        features: D, the length of a hypercolumn.
        values: each label's value in a mask.
    """

    mean: Tensor
    spread: Tensor
    values: Tensor
    share: Tensor  # () of a label's logits; the rest is the decoder's
    rows: Tensor  # (L,) the class of each of a prototype's labels, or 0 for one that this head was not trained on

    def __init__(self, features: int, values: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.register_buffer("values", torch.tensor(list(values)))
        self.register_buffer("share", torch.tensor(0.5))
        self.register_buffer("rows", torch.arange(len(values)) + 1)
        self.from_tokens, self.context = conv_norm_act(features, DEEP, 1), conv_norm_act(DEEP, DEEP)
        self.to_cells = nn.Conv2d(DEEP, CELLS**2 * MIDDLE, 1)
        self.fine = nn.Sequential(nn.Conv2d(3, FINE, 4, 2, 1, bias=False), nn.BatchNorm2d(FINE), nn.ReLU())
        self.middle = conv_norm_act(FINE, MIDDLE, 3, 2)
        self.joined = nn.Sequential(conv_norm_act(2 * MIDDLE, MIDDLE), nn.Conv2d(MIDDLE, FINE, 1))
        self.last = nn.Sequential(conv_norm_act(FINE, FINE), nn.Conv2d(FINE, CELLS**2 * (len(values) + 1), 1))

    @classmethod
    def from_weights(cls, weights: Mapping[str, Tensor]) -> Self:
        """Make the head whose ``state_dict`` this is, in evaluation mode."""
        with torch.random.fork_rng(devices=[]):
            head = cls(len(weights["mean"]), weights["values"].tolist())
        head.rows = torch.empty_like(weights["rows"], device="cpu")
        head.load_state_dict(weights)
        return head.eval().requires_grad_(False)

    def serve(self, values: Sequence[int]) -> Self:
        """Answer for the labels with these values from now on, in this order."""
        own = self.values.tolist()
        self.rows = self.rows.new_tensor([own.index(value) + 1 if value in own else 0 for value in values])
        return self

    def forward(self, tokens: Tensor, views: Tensor, grid: Sequence[int]) -> Tensor:
        """Map (B, T, D) ``tokens`` on ``grid`` and (B, 3, S, S) ``views`` in [0, 1] to (B, 1 + labels, S, S) logits."""
        deep = ((tokens - self.mean) / self.spread).transpose(1, 2).unflatten(2, grid)
        deep = self.from_tokens(F.dropout2d(deep, DROPOUT, self.training))
        cells = F.pixel_shuffle(self.to_cells(deep + self.context(deep)), CELLS)
        fine = self.fine((4 * views - 2).contiguous(memory_format=torch.channels_last))
        middle = self.middle(fine)
        path = self.joined(torch.cat([resize(cells, list(middle.shape[2:])), middle], 1))
        return F.pixel_shuffle(self.last(F.relu(resize(path, list(fine.shape[2:])) + fine)), CELLS)

    def blend(self, logits: Tensor, tokens: Tensor, views: Tensor, grid: Sequence[int]) -> Tensor:
        """Return the weighted mean of a decoder's (B, L, S, S) ``logits`` and this head's, each against the rest."""
        probabilities = self(tokens, views, grid).softmax(1).index_select(1, self.rows).clamp(1e-6, 1 - 1e-6)
        own = (probabilities / (1 - probabilities)).log().clamp(-SURE, SURE)
        share = (self.share * (self.rows > 0)).view(-1, 1, 1)
        return (1 - share) * logits.clamp(-SURE, SURE) + share * own
