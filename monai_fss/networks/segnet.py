"""The whole network."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_fss.networks.blocks import resize
from monai_fss.networks.components import is_one_component
from monai_fss.networks.decoder import FewShotDecoder
from monai_fss.networks.distilled import DISTILLED_LEVELS, DistilledHead
from monai_fss.networks.encoder import PyramidEncoder, checked_images, unit_rgb
from monai_fss.networks.head import head
from monai_fss.networks.migration import migrate
from monai_fss.networks.prototype import LEVELS, Prototype
from monai_fss.networks.sums import SupportSums
from monai_fss.networks.views import INPUT_SIZE, SUPPORT_SIZE, support_views, to_input_size, to_size

GRID = 16  # tokens along the side of a view
VIEWS_AT_ONCE = 16
AUGMENTED_SLICES = 12


class Prediction(NamedTuple):
    """The network's answer for B images and L labels."""

    logits: Tensor  # (B, L, s, s), each label against the rest
    likeness: Tensor  # (B,) in [0, 1]; under 0.5, the image is unlike the supports


class FewShotSegNet(nn.Module):
    """A frozen encoder, a prototype, a decoder, and a distilled head for the built-in dermoscopy prototype.

    Images are (B, 1 or 3, H, W) of any size, uint8 or float in [0, 1]. The network sees each squeezed to one view of
    224 x 224 px. To segment something else, replace the prototype::

        network.prototype = Prototype.from_sums(network.summarise(images, masks))

    The ``state_dict`` holds all but the encoder, which it names. Of one that was made with another backbone only the
    decoder is loaded, since that never sees raw features; the network then needs a support.
    """

    backbone_name: Tensor

    def __init__(self, encoder: PyramidEncoder | None = None, decoder: FewShotDecoder | None = None) -> None:
        super().__init__()
        self.encoder = PyramidEncoder() if encoder is None else encoder
        self.decoder = FewShotDecoder() if decoder is None else decoder
        self.prototype = Prototype(self.encoder.channels)
        self.distilled = DistilledHead(self.encoder.channels)
        self.register_buffer("backbone_name", torch.tensor(list(self.encoder.backbone.encode()), dtype=torch.uint8))
        self.register_load_state_dict_pre_hook(migrate)

    def forward(self, images: Tensor) -> Tensor:
        """Return (B, L, H, W) logits. A ``MetaTensor`` gives one with the same metadata."""
        logits = resize(self.predict(images).logits, list(images.shape[2:]))
        return logits if type(images) is Tensor else logits + images.new_zeros(())

    def predict(self, images: Tensor) -> Prediction:
        """Return the view's logits, (B, L, 112, 112), and how like the supports each image is."""
        views = to_view(images)
        levels = self.encode(views, DISTILLED_LEVELS if self.prototype.distilled else LEVELS)
        return self.decode(levels, views, self.prototype)

    def encode(self, views: Tensor, levels: int = LEVELS) -> list[Tensor]:
        """Return the first ``levels`` of features of 224 px ``views``, on the grid of tokens whatever the backbone."""
        return [to_size(level, GRID) for level in self.encoder(views, levels)]

    def decode(self, levels: Sequence[Tensor], images: Tensor, prototype: Prototype) -> Prediction:
        """Predict from what `encode` gave for ``images``, by any prototype."""
        return Prediction(*head(levels, images, prototype, self.decoder, self.distilled_head(prototype)))

    def distilled_head(self, prototype: Prototype) -> DistilledHead | None:
        """The distilled head, if ``prototype`` asks for it."""
        return self.distilled if prototype.distilled or prototype.built_in_share or prototype.defers else None

    def __prepare_scriptable__(self) -> nn.Module:
        """Give ``torch.jit.script``, and so MONAI's ``ckpt_export``, a trace: timm's models cannot all be scripted."""
        example = self.prototype.readout.new_zeros(1, 3, SUPPORT_SIZE, SUPPORT_SIZE)  # so that resizing is recorded
        return nn.Sequential(torch.jit.trace(self, example, check_trace=False))  # script takes a trace only as a child

    @torch.no_grad()
    def summarise(
        self, images: Tensor, masks: Tensor, augment: bool = True, values: Sequence[int] | None = None
    ) -> SupportSums:
        """Choose the views of N supports or slices, and sum them. Equal supports give equal sums, so they subtract.

        Args:
            images: (N, 1 or 3, H, W), best at ``SUPPORT_SIZE``.
            masks: (N, L, H, W) in [0, 1]; or (N, 1, H, W) label values, with ``values`` to name the L labels.
            augment: also see each zoomed and rotated, unless there are so many that they vary enough by themselves.
        """
        augment = augment and len(images) <= AUGMENTED_SLICES
        step = VIEWS_AT_ONCE // 4 if augment else VIEWS_AT_ONCE
        batches = zip(checked_images(images).split(step), masks.as_subclass(Tensor).split(step), strict=True)
        sums = functools.reduce(operator.add, (self._sum_batch(*batch, augment, values) for batch in batches))
        return replace(sums, values=tuple(values)) if values else sums

    def _sum_batch(self, images: Tensor, masks: Tensor, augment: bool, values: Sequence[int] | None) -> SupportSums:
        images, masks = (part.to(self.prototype.readout.device) for part in (images, masks))
        masks = (torch.cat([masks == value for value in values], 1) if values else masks).float()
        images, masks = (to_size(part, max(images.shape[2:])) for part in (unit_rgb(images), masks))
        shapes = (F.adaptive_avg_pool2d(masks, 112) > 0.5).cpu().numpy()
        single = torch.tensor([[is_one_component(label) for label in shape] for shape in shapes])
        views, targets = support_views(images, masks) if augment else (to_input_size(images), to_input_size(masks))
        present = torch.from_numpy(shapes.any((2, 3))).sum(0)
        return SupportSums.of_views(self.encode(views), targets, present, single.sum(0), len(images))


def to_view(images: Tensor) -> Tensor:
    """Check images, and squeeze them to the network's view. Those of that size stay as they are, uint8 or float."""
    images = checked_images(images)
    return images if images.shape[2:] == (INPUT_SIZE, INPUT_SIZE) else to_input_size(unit_rgb(images))
