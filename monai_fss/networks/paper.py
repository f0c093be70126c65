"""The paper's model, as its text describes it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_fss.networks.blocks import DecoderBlock, resize
from monai_fss.networks.encoder import PyramidEncoder, checked_images
from monai_fss.networks.spectral import SpectralPartition


def box_masks(boxes: Tensor, height: int, width: int) -> Tensor:
    """Draw (B, 4) boxes, as x0, y0, x1, y1 with the ends left out, into (B, 1, height, width) masks."""
    x0, y0, x1, y1 = boxes.view(-1, 4, 1, 1, 1).unbind(1)
    xs = torch.arange(width, device=boxes.device)
    ys = torch.arange(height, device=boxes.device)[:, None]
    return (x0 <= xs) & (xs < x1) & (y0 <= ys) & (ys < y1)


def vote(logits: Tensor) -> Tensor:
    """Join (k, ...) logits by their median, which is positive where most shots say "object"."""
    shots = len(logits)
    return logits.sort(0).values[(shots - 1) // 2 : shots // 2 + 1].mean(0)


class PaperSegNet(nn.Module):
    """The network of Karimijafarbigloo, Azad and Merhof: segments a query, given the supports of its episode.

    Args:
        encoder: the frozen encoder. The paper's is ``PyramidEncoder("resnet50.tv_in1k")``.
        widths: channels of the four decoder blocks, deepest first. The default is that of the authors' code.
        clka, msag: ``False`` takes that module out, as in the paper's Table 1(c).
    """

    def __init__(
        self,
        encoder: PyramidEncoder,
        widths: Sequence[int] = (2048, 1024, 512, 256),
        clka: bool = True,
        msag: bool = True,
    ) -> None:
        super().__init__()
        if len(widths) != len(encoder.channels):
            raise ValueError(f"widths must give one number for each of {len(encoder.channels)} levels, not {widths}")
        self.encoder = encoder
        self.spectral = SpectralPartition(rule="paper")
        self.blocks = nn.ModuleList(
            DecoderBlock(channels, channels, width, below, fusion="conv3d", clka=clka, msag=msag)
            for channels, width, below in zip(encoder.channels[::-1], widths, [None, *widths[:-1]], strict=True)
        )
        self.head = nn.Conv2d(widths[-1], 1, 1)

    def forward(self, query: Tensor, support: Tensor, support_mask: Tensor | None = None) -> Tensor:
        """Return the object's logits, (B, 1, H, W).

        Args:
            query: (B, 1 or 3, H, W) images, uint8 or float in [0, 1].
            support: (B, k, 1 or 3, H, W) images. Each shot predicts alone, and they vote.
            support_mask: (B, k, 1, H, W) in [0, 1]. Without it, the spectral step's box stands in.
        """
        levels = self.encoder(checked_images(query))
        shots = [
            self.decode(self.prototypes(images, None if support_mask is None else support_mask[:, shot]), levels)
            for shot, images in enumerate(support.unbind(1))
        ]
        return vote(torch.stack([resize(logits, list(query.shape[2:])) for logits in shots]))

    def prototypes(self, images: Tensor, masks: Tensor | None = None) -> list[Tensor]:
        """The hierarchical prototype of section 2.2: each level of features, zeroed outside the mask or the box."""
        levels = self.encoder(checked_images(images))
        if masks is None:
            masks = box_masks(self.spectral(levels, images).box, *images.shape[2:])
        masks = masks.float()
        return [level * F.adaptive_avg_pool2d(masks, level.shape[2:]) for level in levels]

    def decode(self, prototypes: list[Tensor], levels: list[Tensor]) -> Tensor:
        """The decoder of section 2.3: logits at the size of the query's finest level."""
        below = None
        for block, prototype, level in zip(self.blocks, prototypes[::-1], levels[::-1], strict=True):
            below = block(prototype, level, below)
        return self.head(below)
