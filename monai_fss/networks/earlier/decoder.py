"""That decoder as it was, with the rules that it needs round it, behind today's evidence."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_fss.networks.blocks import DecoderBlock, conv_norm_act, resize
from monai_fss.networks.colour_cues import CUES, colour_cues
from monai_fss.networks.evidence import CERTAIN, Decoded, Evidence, main_response, standardise
from monai_fss.networks.readouts import READOUTS, RIDGES
from monai_fss.networks.votes import AFFINITIES, VOTES, ColourVote, TokenVote, to_neighbours, token_attention

CONTEXT = 3
WEIGHT_IN_TRAINING, WEIGHT_IN_USE = 2.0, 4.5  # of the main response in the logits
CLEAR_RESPONSE = 0.3  # where it is this high and the decoder finds nothing, the main response answers


class EarlierDecoder(nn.Module):
    """Reads only the tokens' evidence, and draws at half of the view's size.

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
        self.register_buffer("response_weight", torch.tensor(WEIGHT_IN_USE))
        self.register_load_state_dict_pre_hook(_migrate)

    def forward(self, evidence: Evidence) -> Decoded:
        size = list(evidence.view.shape[2:])
        logits = self._logits(evidence, standardise(resize(evidence.view, [side // 2 for side in size]), 0.02))
        main = main_response(evidence.responses.flatten(0, 1))
        main = main.reshape(-1, logits.shape[1], main.shape[2], main.shape[3])
        missed = (logits.amax((2, 3), keepdim=True) < 0) & (main.amax((2, 3), keepdim=True) > CLEAR_RESPONSE)
        logits = torch.where(missed, WEIGHT_IN_USE * resize(main, list(logits.shape[2:])), logits)
        presence = torch.full_like(logits[:, :, 0, 0], CERTAIN)
        probability, found = logits.sigmoid(), logits > 0
        agreement = 2 * (probability * found).sum((2, 3)) / (probability + found).sum((2, 3)).clamp(min=1)
        return Decoded(resize(logits, size), presence, ((agreement + 1e-3) / (1.001 - agreement)).log() - 1.5)

    def _logits(self, evidence: Evidence, view: Tensor) -> Tensor:
        batch, labels = evidence.responses.shape[:2]

        def for_each_label(shared: Tensor) -> Tensor:
            return shared[:, None].expand(-1, labels, -1, -1, -1).flatten(0, 1)

        responses = evidence.responses.flatten(0, 1)
        grid = list(responses.shape[2:])
        context = evidence.context.flatten(0, 1)[:, :CONTEXT, None, None].expand(-1, -1, *grid)
        coarse = torch.cat([responses[:, :RIDGES], standardise(responses, 0.01), context], 1)
        main = main_response(responses)
        main_pair = torch.cat([main, standardise(main, 0.01)], 1)

        fine = self.fine_look(view)
        middle = self.middle_look(fine)
        deep = for_each_label(torch.cat([resize(middle, grid), to_neighbours(evidence.affinity, grid)], 1))
        attention = token_attention(evidence.affinity)

        path = self.blocks[0](torch.cat([coarse, self.token_votes[0](coarse, attention)], 1), deep)
        path = self.blocks[1](torch.cat([coarse, self.token_votes[1](path, attention)], 1), deep, path)
        rough_size = list(middle.shape[2:])
        rough = WEIGHT_IN_TRAINING * resize(main, rough_size)
        correction = torch.zeros_like(rough)
        pictures = (F.avg_pool2d(view, 4), view)
        for index, (shared, picture) in enumerate(zip((middle, fine), pictures, strict=True)):
            look = for_each_label(shared)
            guide = torch.cat([resize(main_pair, list(look.shape[2:])), self.colour_votes[index](path, shared)], 1)
            correction = correction + resize(self.corrections[index](path), rough_size)
            cues = colour_cues((rough + correction).sigmoid(), for_each_label(picture))
            path = self.blocks[2 + index](guide, torch.cat([look, F.pixel_unshuffle(cues, 1 + index)], 1), path)
        logits = F.pixel_shuffle(self.head(path), 2)
        size = list(logits.shape[2:])
        logits = logits + self.response_weight * resize(main, size) + resize(correction, size)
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
