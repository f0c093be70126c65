"""Training a `TunedHead` on views of supports, which are encoded once."""

from collections.abc import Callable, Sequence
from itertools import batched
from typing import NamedTuple, Self

import torch
from monai.losses import DiceLoss
from torch import Tensor
from torch.nn import functional as F

from monai_fss.networks.segnet import GRID, VIEWS_AT_ONCE, FewShotSegNet
from monai_fss.networks.sums import hypercolumns
from monai_fss.networks.support_views import Masks, support_views
from monai_fss.networks.tuned import TunedHead
from monai_fss.training.muon import Muon

BATCH = 8
LEARNING_RATE, WEIGHT_DECAY = 0.02, 0.05
CONTRAST = 0.3  # how far the pixels' gain and gamma are varied at each step, as a logarithm

Advance = Callable[[int], object]


class Views(NamedTuple):
    """V encoded views. Each takes 1 MB."""

    tokens: Tensor  # (V, T, D) half precision
    pixels: Tensor  # (V, 3, S, S) uint8
    classes: Tensor  # (V, 1, S, S) uint8: 0 for the background, and each label from 1

    @classmethod
    @torch.no_grad()
    def of(cls, network: FewShotSegNet, images: Tensor, masks: Masks, count: int, advance: Advance) -> Self:
        """Encode about ``count`` views of one support's (N, C, H, W) slices, at the prototype's scale."""
        views = support_views(images, masks, network.prototype.scale, max(round(count / len(images)), 1), count)
        parts = []
        for batch in batched(views, VIEWS_AT_ONCE, strict=False):
            pixels, shares = (
                torch.stack(part).to(network.prototype.readout.device) for part in zip(*batch, strict=True)
            )
            classes = torch.cat([1 - shares.sum(1, keepdim=True), shares], 1).max(1, keepdim=True).indices
            parts.append(
                cls(hypercolumns(network.encode(pixels)).half(), (255 * pixels).round().byte(), classes.byte())
            )
            advance(len(batch))
        return cls.joined(parts)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(torch.cat(each) for each in zip(*parts, strict=True)))


def new_head(views: Views, values: Sequence[int]) -> TunedHead:
    """Return an untrained head, whose inputs are standardised as those of ``views`` are."""
    head, some = TunedHead(views.tokens.shape[2], values).to(views.tokens.device), views.tokens[:, ::7].float()
    head.mean, spread = some.mean((0, 1)), some.std((0, 1))
    head.spread = spread + 0.1 * spread.mean() + 1e-6
    return head.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


@torch.inference_mode(False)
@torch.enable_grad()
def train(head: TunedHead, views: Views, steps: int, advance: Advance) -> None:
    """Train ``head`` in place, by Dice and cross-entropy, with torch's own random numbers."""
    optimiser = Muon(head.train().parameters(), LEARNING_RATE, WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min((step + 1) / 10, 1 - step / steps))
    dice = DiceLoss(include_background=False, to_onehot_y=True, batch=True, smooth_nr=1, smooth_dr=1)
    for _ in range(steps):
        chosen = torch.randperm(len(views.tokens))[:BATCH]
        tokens, pixels, classes = (part[chosen] for part in views)
        gain, gamma = (CONTRAST * (2 * torch.rand(2, len(chosen), 1, 1, 1) - 1)).exp().to(pixels.device)
        logits = head(tokens.float(), ((pixels / 255) ** gamma * gain).clamp(max=1), (GRID, GRID))
        # The loss is a third of the work, so each step takes it on one pixel in four.
        row, column = torch.randint(2, (2,)).tolist()
        logits, classes = logits[..., row::2, column::2].contiguous().log_softmax(1), classes[..., row::2, column::2]
        optimiser.zero_grad()
        (F.nll_loss(logits, classes[:, 0].long()) + dice(logits.exp(), classes)).backward()
        optimiser.step()
        schedule.step()
        advance(1)
    head.eval()
