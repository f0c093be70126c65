"""The decoder: four CLKA / MS-AG blocks on the query's response to the prototype."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_fss.networks.blocks import DecoderBlock, conv_norm_act, resize, stretch
from monai_fss.networks.colour_cues import CUES, colour_cues
from monai_fss.networks.evidence import Decoded, Evidence, standardise
from monai_fss.networks.pixels import BASIS, FINE, PIXEL_CONTEXT, WIDE, PixelEncoder
from monai_fss.networks.readouts import CONTEXT, READOUTS, RIDGES
from monai_fss.networks.sums import CELLS
from monai_fss.networks.votes import AFFINITIES, VOTES, ColourVote, TokenVote, to_neighbours, token_attention

MAIN, PRIOR, HEAD = CELLS**2, 2, 16  # channels


class FewShotDecoder(nn.Module):
    """Turn :class:`Evidence` into logits at the view's own size, each label on its own.

    Args:
        widths: channels of the four blocks, deepest first.
    """

    def __init__(self, widths: Sequence[int] = (96, 64, 32, 32)) -> None:
        super().__init__()
        if len(widths) != 4:
            raise ValueError(f"the decoder has four blocks, so it needs four widths, not {len(widths)}")
        context = CONTEXT + PIXEL_CONTEXT
        deep = 2 * READOUTS + 3 * MAIN + 2 + PRIOR + context
        guide = 4 + PRIOR + VOTES
        self.pixels = PixelEncoder()
        self.token_votes = nn.ModuleList([TokenVote(deep), TokenVote(widths[0])])
        self.colour_votes = nn.ModuleList([ColourVote(widths[1], WIDE), ColourVote(widths[2], WIDE)])
        self.overview = nn.Sequential(nn.Linear(2 * widths[0], widths[0]), nn.ReLU(), nn.Linear(widths[0], widths[0]))
        self.blocks = nn.ModuleList(
            [
                DecoderBlock(deep + TokenVote.channels, WIDE + 4 * AFFINITIES, widths[0], None),
                DecoderBlock(deep + TokenVote.channels, WIDE + 4 * AFFINITIES, widths[1], widths[0]),
                DecoderBlock(guide, WIDE + CUES, widths[2], widths[1]),
                DecoderBlock(guide + 4 * MAIN, WIDE + 4 * CUES, widths[3], widths[2]),
            ]
        )
        self.drafts = nn.ModuleList(nn.Conv2d(width, 1, 1) for width in widths[1:])
        self.from_path, self.from_fine = nn.Conv2d(widths[3], HEAD, 1), nn.Conv2d(FINE, HEAD, 1, bias=False)
        self.from_evidence = nn.Conv2d(MAIN + 1 + PRIOR + CUES, HEAD, 3, padding=1, bias=False)
        self.head = nn.Sequential(nn.BatchNorm2d(HEAD), nn.ReLU(), conv_norm_act(HEAD, HEAD), nn.Conv2d(HEAD, MAIN, 1))
        summary = 2 * widths[1] + context
        self.presence = nn.Sequential(nn.Linear(summary, 64), nn.ReLU(), nn.Linear(64, 1))
        self.quality = nn.Sequential(nn.Linear(summary + 2 * widths[3] + 2, 64), nn.ReLU(), nn.Linear(64, 1))
        for layer in (*self.drafts, self.head[-1]):  # an untrained decoder answers with the main response
            nn.init.zeros_(layer.get_parameter("weight"))

    def pixel_basis(self, views: Tensor) -> Tensor:
        """Return the features that supports' pixels are summed in. They do not depend on the mode or on the batch."""
        was_training = self.pixels.training
        try:
            return self.pixels.eval()(views).basis
        finally:
            self.pixels.train(was_training)

    def forward(self, evidence: Evidence) -> Decoded:
        batch, labels = evidence.responses.shape[:2]

        def for_each_label(shared: Tensor) -> Tensor:
            return shared[:, None].expand(-1, labels, -1, -1, -1).flatten(0, 1)

        features = self.pixels(evidence.view)
        grid, fine = list(evidence.responses.shape[3:]), list(features.fine.shape[2:])
        if evidence.pixel_readout is None:
            by_pixels = features.fine.new_zeros(batch * labels, MAIN, *fine)
        else:
            readout = evidence.pixel_readout.flatten(1, 2)
            by_pixels = readout[..., :BASIS] @ features.basis.flatten(2) + readout[..., BASIS:]
            by_pixels = by_pixels.reshape(-1, MAIN, *fine).clamp(-3, 3)
        pixel_mean = by_pixels.mean(1, keepdim=True)
        prior = (
            pixel_mean.new_zeros(batch * labels, PRIOR, *fine)
            if evidence.prior is None
            else evidence.prior.flatten(0, 1)
        )
        context = evidence.context.flatten(0, 1)
        tokens, main = _token_evidence(evidence)
        patch = int(fine[0] // grid[0])
        pooled = [F.avg_pool2d(torch.cat([pixel_mean, prior], 1), patch), F.max_pool2d(pixel_mean, patch)]
        deep = torch.cat([tokens, *pooled, context[..., None, None].expand(-1, -1, *grid)], 1)

        # On the tokens' grid: which thing is the object, and whether it is there.
        own = for_each_label(torch.cat([resize(features.coarse, grid), to_neighbours(evidence.affinity, grid)], 1))
        attention = token_attention(evidence.affinity)
        path = self.blocks[0](_joined(deep, self.token_votes[0](deep, attention)), own)
        path = path + self.overview(_mean_and_peak(path))[..., None, None]
        path = self.blocks[1](_joined(deep, self.token_votes[1](path, attention)), own, path)
        summary = torch.cat([_mean_and_peak(path), context], 1)

        # On the pixels: where its outline runs.
        colours = for_each_label(standardise(F.avg_pool2d(evidence.view, 2), 0.03))
        small = list(features.coarse.shape[2:])
        drafts = [2 * stretch(main[:, :1], small) + stretch(self.drafts[0](path), small)]
        for index, shared in enumerate((features.coarse, features.middle)):
            size, cells = list(shared.shape[2:]), 1 + index
            cues = colour_cues(drafts[-1].sigmoid(), colours if index else F.avg_pool2d(colours, 4))
            draft = stretch(drafts[-1], size)
            guide = [stretch(main, size), (draft / 3).tanh(), self.colour_votes[index](path, shared)]
            guide.append(F.avg_pool2d(torch.cat([pixel_mean, prior], 1), int(fine[0] // size[0])))
            guide += [F.pixel_unshuffle(by_pixels, cells)] * index
            path = self.blocks[2 + index](
                _joined(*guide), _joined(for_each_label(shared), F.pixel_unshuffle(cues, cells)), path
            )
            drafts.append(draft + self.drafts[1 + index](path))
        draft = stretch(drafts[-1], fine)
        hidden = self.from_evidence(_joined(by_pixels, (draft / 3).tanh(), prior, cues))
        hidden = hidden + resize(self.from_path(path), fine) + for_each_label(self.from_fine(features.fine))
        outline = F.pixel_shuffle(self.head(hidden), CELLS) + stretch(draft, list(evidence.view.shape[2:]))

        quality = self.quality(torch.cat([summary, _outline_summary(path, drafts[-1])], 1).detach())
        outline, *drafts = (maps.reshape(batch, labels, *maps.shape[2:]) for maps in (outline, *drafts))
        return Decoded(outline, self.presence(summary).view(batch, labels), quality.view(batch, labels), tuple(drafts))


def _token_evidence(evidence: Evidence) -> tuple[Tensor, Tensor]:
    """Return the responses as (B * L, C, g, g) features, and the main one, in two scalings, with its cells laid out."""
    responses = evidence.responses.flatten(0, 1)
    _, area, _, fit = evidence.context.flatten(0, 1)[:, :CONTEXT, None, None].square().split(1, 1)
    # A small object's response is faint. This puts the supports' background at -1 and their object near 1.
    gain = 1 / (fit + 0.05)
    main = ((responses[:, :MAIN] + 1 - 2 * area * (1 - fit)) * gain - 1).clamp(-4, 4)
    across = torch.zeros_like(responses[:, : 2 * MAIN])
    if evidence.neighbours is not None:
        before, after = evidence.neighbours.flatten(0, 1).unbind(1)
        across = torch.cat([(before + after) / 2 - responses[:, :MAIN], (before - after).abs()], 1) * 2 * gain
    features = [responses[:, :RIDGES], 4 * responses[:, RIDGES:] - 2, standardise(responses, 0.02), main, across]
    main = F.pixel_shuffle(main, CELLS)
    return torch.cat(features, 1), torch.cat([main, standardise(main, 0.05)], 1)


def _joined(*maps: Tensor) -> Tensor:
    return torch.cat(maps, 1).contiguous(memory_format=torch.channels_last)


def _mean_and_peak(maps: Tensor) -> Tensor:
    return torch.cat([maps.mean((2, 3)), maps.amax((2, 3))], 1)


def _outline_summary(path: Tensor, draft: Tensor) -> Tensor:
    """Return the mean features inside the draft and where it is in doubt, how large it is, and how much is in doubt."""
    inside = draft.sigmoid()
    weights = torch.cat([inside, 4 * inside * (1 - inside)], 1).flatten(2)
    totals = weights.sum(2) + 1
    means = weights @ path.flatten(2).transpose(1, 2) / totals[..., None]
    return torch.cat([means.flatten(1), totals[:, :1].log() / 4, (totals[:, 1:] / totals[:, :1]).log()], 1)
