"""What is trained, and by what loss."""

from typing import Self

import torch
from ignite.engine import Engine, Events
from monai.losses import DiceLoss
from torch import Tensor, nn
from torch.nn import functional as F

from monai_fss.networks.decoder import FewShotDecoder
from monai_fss.networks.evidence import Decoded, Evidence
from monai_fss.networks.pixels import BASIS, pixel_moments, solve_pixels
from monai_fss.training.episodes import RUN
from monai_fss.training.evidence_pool import PIXEL_VIEWS, Batch

LEAST_PIXELS = 6  # of an object that counts as present
MISS_WEIGHT = 2.5  # of missing an object, against inventing one
DRAFT_WEIGHT, PRESENCE_WEIGHT, QUALITY_WEIGHT, EMPTY_WEIGHT = 0.15, 0.3, 0.1, 0.5


class EpisodeLearner(nn.Module):
    """The decoder with the pixels' regression inside the step, so that its features learn to suit that.

    Args:
        pixels_every: they learn in one step of this many, since their gradient is nearly half of a step's work.
            With 0 they stay as they are, so saved prototypes keep their pixel-level evidence.
    """

    def __init__(self, decoder: nn.Module, pixels_every: int = 1) -> None:
        super().__init__()
        self.decoder, self.pixels_every = decoder, pixels_every

    def attach(self, engine: Engine) -> None:
        """Follow the engine's steps."""
        if isinstance(self.decoder, FewShotDecoder):
            learns, every = self.decoder.pixels.requires_grad_, self.pixels_every
            engine.on(Events.ITERATION_STARTED)(lambda: learns(every > 0 and engine.state.iteration % every == 0))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if isinstance(self.decoder, FewShotDecoder) and not self.pixels_every:
            self.decoder.pixels.eval()  # or its batch statistics would move
        return self

    def forward(self, batch: Batch) -> Decoded:
        device = batch.view.device.type
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            if isinstance(self.decoder, FewShotDecoder):
                basis = self.decoder.pixels(batch.supports).basis
            else:
                basis = torch.zeros_like(batch.supports[:, :1, ::2, ::2]).expand(-1, BASIS, -1, -1)
            with torch.autocast(device, enabled=False):
                sums = (
                    each.unflatten(0, (-1, PIXEL_VIEWS)).mean(1) for each in pixel_moments(basis, batch.support_masks)
                )
                readout, context = (each.repeat_interleave(RUN, 0)[:, None] for each in solve_pixels(*sums))
            context = torch.cat([batch.context, context.detach()], 2)
            return self.decoder(Evidence(batch.view, batch.affinity, batch.responses, context, readout, *batch[-2:]))


class DecoderLoss(nn.Module):
    """Dice and cross-entropy for the outline and its drafts, and cross-entropy for presence and for the expected DSC.

    Where the object is absent the outline counts for little, so that a faint object still gets a whole one.
    """

    def __init__(self) -> None:
        super().__init__()
        self.dice = DiceLoss(sigmoid=True, soft_label=True, reduction="none", smooth_nr=1, smooth_dr=1)

    def forward(self, decoded: Decoded, masks: Tensor) -> Tensor:
        present = (masks.sum((2, 3)) >= LEAST_PIXELS).float()

        def outline_loss(logits: Tensor) -> Tensor:
            logits, target = logits.float(), F.avg_pool2d(masks, masks.shape[2] // logits.shape[2])
            entropy = F.binary_cross_entropy_with_logits(logits, target, reduction="none").mean((2, 3))
            # Against the object's size, or a thin or tiny one would leave its probabilities to Dice alone.
            entropy = entropy * 0.4 / (target.mean((2, 3)) + 0.01).sqrt().clamp(max=0.4)
            return (
                present * (self.dice(logits, target).flatten(1) + entropy) + EMPTY_WEIGHT * (1 - present) * entropy
            ).mean()

        found, stakes = decoded.outline > 0, 1 + (MISS_WEIGHT - 1) * present
        dsc = 2 * (found * masks).sum((2, 3)) / (found.sum((2, 3)) + masks.sum((2, 3))).clamp(min=1)
        return (
            outline_loss(decoded.outline)
            + DRAFT_WEIGHT * sum(map(outline_loss, decoded.drafts))
            + PRESENCE_WEIGHT * F.binary_cross_entropy_with_logits(decoded.presence.float(), present, stakes)
            + QUALITY_WEIGHT * F.binary_cross_entropy_with_logits(decoded.quality.float(), dsc)
        )
