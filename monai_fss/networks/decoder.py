"""The default decoder: four CLKA / MS-AG blocks on the query's response to the prototype."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_fss.networks.blocks import DecoderBlock, conv_norm_act, resize
from monai_fss.networks.colour_cues import CUES, colour_cues
from monai_fss.networks.evidence import AFFINITIES, Evidence, main_response, standardise
from monai_fss.networks.prototype import CONTEXT, READOUTS, RIDGES

VOTES = 8  # channels that one block passes to the next through the query's own similarities
# The main response's weight in the logits. On real images the ridge deserves more trust than on generated ones.
WEIGHT_IN_TRAINING, WEIGHT_IN_USE = 2.0, 4.5


class TokenVote(nn.Module):
    """Average maps over the tokens that resemble each token, broadly and narrowly."""

    channels = 2 * AFFINITIES * VOTES

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.values = nn.Conv2d(in_channels, VOTES, 1)

    def forward(self, maps: Tensor, attention: Tensor) -> Tensor:
        values = self.values(maps).flatten(2)[:, None]  # (B, 1, VOTES, tokens)
        return (values @ attention.transpose(2, 3)).flatten(1, 2).unflatten(2, maps.shape[2:])


class ColourVote(nn.Module):
    """Average maps over the pixels that look like each pixel, by way of a learned soft histogram."""

    def __init__(self, in_channels: int, look_channels: int, bins: int = 16) -> None:
        super().__init__()
        self.values = nn.Conv2d(in_channels, VOTES, 1)
        self.bins = nn.Conv2d(look_channels, bins, 1)

    def forward(self, maps: Tensor, look: Tensor) -> Tensor:
        values = resize(self.values(maps), list(look.shape[2:])).flatten(2)  # (B, VOTES, pixels)
        membership = self.bins(look).flatten(2).softmax(1)  # (B, bins, pixels)
        means = values @ membership.transpose(1, 2) / (membership.sum(2)[:, None] + 1)
        return (means @ membership).unflatten(2, look.shape[2:])


class FewShotDecoder(nn.Module):
    """Turn :class:`Evidence` into logits, at seven times the size of the token grid, each label on its own.

    Args:
        widths: channels of the four blocks, deepest first.
    """

    response_weight: Tensor

    def __init__(self, widths: Sequence[int] = (64, 64, 32, 16)) -> None:
        super().__init__()
        if len(widths) != 4:
            raise ValueError(f"the decoder has four blocks, so it needs four widths, not {len(widths)}")
        look = 16
        coarse = RIDGES + READOUTS + CONTEXT
        self.fine_look = nn.Sequential(conv_norm_act(3, look, 3, 2), conv_norm_act(look, look, 1))
        self.middle_look = conv_norm_act(look, look, 3, 2)
        self.token_votes = nn.ModuleList([TokenVote(coarse), TokenVote(widths[0])])
        self.colour_votes = nn.ModuleList([ColourVote(widths[1], look), ColourVote(widths[2], look)])
        self.blocks = nn.ModuleList(
            [
                DecoderBlock(coarse + TokenVote.channels, look + 4 * AFFINITIES, widths[0], None),
                DecoderBlock(coarse + TokenVote.channels, look + 4 * AFFINITIES, widths[1], widths[0]),
                DecoderBlock(2 + VOTES, look + CUES, widths[2], widths[1]),
                DecoderBlock(2 + VOTES, look + 4 * CUES, widths[3], widths[2]),
            ]
        )
        self.corrections = nn.ModuleList(nn.Conv2d(width, 1, 1, bias=False) for width in widths[1:3])
        self.head = nn.Conv2d(widths[3], 4, 3, padding=1)
        # An untrained decoder answers with the main response.
        for layer in (*self.corrections, self.head):
            nn.init.zeros_(layer.get_parameter("weight"))
        self.register_buffer("response_weight", torch.tensor(WEIGHT_IN_USE))
        self.register_load_state_dict_pre_hook(_migrate)

    def forward(self, evidence: Evidence) -> Tensor:
        """Return (B, L, 112, 112) logits for the 16 x 16 grid."""
        batch, labels = evidence.responses.shape[:2]

        def for_each_label(shared: Tensor) -> Tensor:
            return shared[:, None].expand(-1, labels, -1, -1, -1).flatten(0, 1)

        responses = evidence.responses.flatten(0, 1)
        grid = list(responses.shape[2:])
        context = evidence.context.flatten(0, 1)[..., None, None].expand(-1, -1, *grid)
        coarse = torch.cat([responses[:, :RIDGES], standardise(responses, 0.01), context], 1)
        main = main_response(responses)
        main_pair = torch.cat([main, standardise(main, 0.01)], 1)

        fine = self.fine_look(evidence.picture)
        middle = self.middle_look(fine)
        deep = for_each_label(torch.cat([resize(middle, grid), _to_neighbours(evidence.affinity, grid)], 1))
        attention = for_each_label(torch.cat([5 * evidence.affinity, 15 * evidence.affinity], 1).softmax(3))

        path = self.blocks[0](torch.cat([coarse, self.token_votes[0](coarse, attention)], 1), deep)
        path = self.blocks[1](torch.cat([coarse, self.token_votes[1](path, attention)], 1), deep, path)
        rough_size = list(middle.shape[2:])
        rough = WEIGHT_IN_TRAINING * resize(main, rough_size)
        correction = torch.zeros_like(rough)
        pictures = (F.avg_pool2d(evidence.picture, 4), evidence.picture)
        for index, (shared, picture) in enumerate(zip((middle, fine), pictures, strict=True)):
            look = for_each_label(shared)
            guide = torch.cat([resize(main_pair, list(look.shape[2:])), self.colour_votes[index](path, look)], 1)
            correction = correction + resize(self.corrections[index](path), rough_size)
            cues = colour_cues((rough + correction).sigmoid(), for_each_label(picture))
            path = self.blocks[2 + index](guide, torch.cat([look, F.pixel_unshuffle(cues, 1 + index)], 1), path)
        logits = F.pixel_shuffle(self.head(path), 2)
        size = list(logits.shape[2:])
        weight = WEIGHT_IN_TRAINING if self.training else self.response_weight
        logits = logits + weight * resize(main, size) + resize(correction, size)
        return logits.reshape(batch, labels, logits.shape[2], logits.shape[3])


def _migrate(decoder: nn.Module, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Migrate weights that release 0.1 saved. They give the cues no say, and so the same logits as they did."""
    if f"{prefix}corrections.0.weight" in weights:
        return
    weights[f"{prefix}response_weight"] = torch.tensor(WEIGHT_IN_TRAINING)
    for index, added in enumerate((CUES, 4 * CUES)):
        correction, fusion = f"corrections.{index}.weight", f"{prefix}blocks.{2 + index}.clka.fuse.conv.0.weight"
        if fusion in weights:
            weights[prefix + correction] = torch.zeros_like(decoder.get_parameter(correction))
            weights[fusion] = F.pad(weights[fusion], (0, 0, 0, 0, 0, added))


def _to_neighbours(affinity: Tensor, grid: list[int]) -> Tensor:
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
