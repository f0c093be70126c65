"""The distilled dermoscopy head, which stands in for the built-in prototype and the second half of the encoder."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_fss.networks.prototype import Prototype, Reading
from monai_fss.networks.readouts import CONTEXT, READOUTS
from monai_fss.networks.sums import cosines

DISTILLED_LEVELS = 2
WIDTH, HEADS, SEMANTICS = 96, 3, 48
DEFERRAL_MARGIN = 0.15  # a few supports give any picture of about their kind a distance under 1


class DistilledHead(nn.Module):
    """Gives the :class:`Reading` of a prototype of one label from the encoder's first two levels alone.

    Distilling takes thousands of images, so only the built-in prototype has one. Its ``distilled`` flag says so.

    Args:
        channels: channels of the encoder's levels.
    """

    taught_for: Tensor  # that prototype's read-outs, with their offsets
    context: Tensor  # (1, CONTEXT): that prototype's own
    mean: Tensor  # (D,) of the tokens
    spread: Tensor  # (D,) of the tokens
    scale: Tensor  # (READOUTS,): the spread of the responses

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        size = sum(channels[:DISTILLED_LEVELS])
        self.register_buffer("taught_for", torch.zeros(1, READOUTS, sum(channels) + 1))
        self.register_buffer("context", torch.zeros(1, CONTEXT))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("spread", torch.ones(size))
        self.register_buffer("scale", torch.ones(READOUTS))
        # These two are solved, not learnt by gradient.
        self.linear = nn.Linear(size, READOUTS).requires_grad_(False)
        self.distance = nn.Linear(size, 1).requires_grad_(False)
        self.embed = nn.Linear(size, WIDTH)
        self.neighbours = nn.Conv2d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH)
        self.blocks = nn.Sequential(_Block(), _Block(), nn.LayerNorm(WIDTH))
        self.correction = nn.Linear(WIDTH, READOUTS)
        self.semantics = nn.Linear(WIDTH, SEMANTICS)

    def adopt(self, prototype: Prototype) -> None:
        """Answer for this prototype from now on, and mark it so."""
        self.taught_for = torch.cat([prototype.readout, prototype.offset[..., None]], 2)
        self.context, prototype.distilled = prototype.context.clone(), True

    def read(self, tokens: Tensor) -> Reading:
        """Read the (B, tokens, D) hypercolumns, which lie on a square grid. Only the first two levels count."""
        tokens = tokens[:, :, : self.mean.shape[0]]
        standard = (tokens - self.mean) / self.spread
        hidden, side = self.embed(standard), round(int(tokens.shape[1]) ** 0.5)
        nearby = self.neighbours(hidden.transpose(1, 2).unflatten(2, (side, side))).flatten(2).transpose(1, 2)
        hidden = self.blocks(hidden + nearby)
        responses = self.linear(tokens) + self.scale * self.correction(hidden)
        distance = self.distance(tokens.mean(1))[:, 0]
        return Reading(
            responses.transpose(1, 2)[:, None], self.context[None], cosines(self.semantics(hidden)), distance
        )

    def amend(self, reading: Reading, tokens: Tensor, share: float, defers: bool) -> Reading:
        """Answer for the ``share`` that its prototype has in another one, whose ``reading`` of all levels is given.

        Without this, a first support would swap this head's masks for the whole encoder's. If the other one
        ``defers``, also answer alone for each image that is more like dermoscopy than like its supports.
        """
        own = self.read(tokens)
        replaced = F.linear(tokens, self.taught_for[0, :, :-1], self.taught_for[0, :, -1]).transpose(1, 2)[:, None]
        alone = (own.distance < (reading.distance + DEFERRAL_MARGIN).clamp(max=1)).float().view(-1, 1, 1) * defers
        responses = reading.responses + share * (own.responses - replaced)
        return reading._replace(
            responses=responses + alone[..., None] * (own.responses - responses),
            context=reading.context + alone * (own.context - reading.context),
            affinity=reading.affinity + (share + alone) * (own.affinity - reading.affinity),
        )


class _Block(nn.Module):
    """A transformer block. torch's own runs as one fused operator, which neither OpenVINO nor ONNX knows."""

    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        heads = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in self.qkv(tokens).split(WIDTH, 2))
        tokens = tokens + self.merge(F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)
