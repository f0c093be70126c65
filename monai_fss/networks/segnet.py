"""The whole network."""

import copy
import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_fss.networks.blocks import resize
from monai_fss.networks.components import is_one_component
from monai_fss.networks.decoder import FewShotDecoder
from monai_fss.networks.distilled import DISTILLED_LEVELS, DistilledHead
from monai_fss.networks.encoder import PyramidEncoder, checked_images, unit_rgb
from monai_fss.networks.head import Prediction, head
from monai_fss.networks.label_values import default_values
from monai_fss.networks.migration import migrate
from monai_fss.networks.pixels import pixel_moments
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.readouts import LEVELS
from monai_fss.networks.scale import Scale
from monai_fss.networks.sums import SupportSums
from monai_fss.networks.support_views import Masks, support_views, views_of_slice
from monai_fss.networks.tiles import Tiler
from monai_fss.networks.views import INPUT_SIZE, SUPPORT_SIZE, to_input_size, to_size

GRID = 16  # tokens along the side of a view
VIEWS_AT_ONCE = 16


class FewShotSegNet(nn.Module):
    """A frozen encoder, a prototype, a decoder, and a distilled head for the built-in dermoscopy prototype.

    Images are (B, 1 or 3, H, W) of any size, uint8 or float in [0, 1]. The network sees each squeezed to one view of
    224 x 224 px, or in tiles if the prototype asks for them. To segment something else, replace the prototype::

        network.prototype = Prototype.from_sums(network.summarise(images, masks))

    The ``state_dict`` holds all but the encoder, which it names. Of one that was made with another backbone only the
    decoder is loaded, since that never sees raw features; the network then needs a support.
    """

    backbone_name: Tensor
    provenance_text: Tensor

    def __init__(self, encoder: PyramidEncoder | None = None, decoder: FewShotDecoder | None = None) -> None:
        super().__init__()
        self.encoder = PyramidEncoder() if encoder is None else encoder
        self.decoder: nn.Module = FewShotDecoder() if decoder is None else decoder
        self.prototype = Prototype(self.encoder.channels)
        self.distilled = DistilledHead(self.encoder.channels)
        self.register_buffer("backbone_name", torch.tensor(list(self.encoder.backbone.encode()), dtype=torch.uint8))
        self.register_buffer("provenance_text", torch.zeros(0, dtype=torch.uint8))
        self.register_load_state_dict_pre_hook(migrate)

    @property
    def provenance(self) -> str:
        """What the weights were trained on and with, as JSON; empty if they do not say."""
        return bytes(self.provenance_text.tolist()).decode()

    @provenance.setter
    def provenance(self, text: str) -> None:
        self.provenance_text = self.backbone_name.new_tensor(list(text.encode()))

    def forward(self, images: Tensor) -> Tensor:
        """Return (B, L, H, W) logits. A ``MetaTensor`` gives one with the same metadata."""
        if self.prototype.tile:
            logits = Tiler(self._view_logits, self.prototype.tile, INPUT_SIZE)(checked_images(images))
        else:
            logits = resize(self._view_logits(images), list(images.shape[2:]))
        return logits if type(images) is Tensor else logits + images.new_zeros(())

    def predict(self, images: Tensor) -> Prediction:
        """Predict for one view of each whole image, at the view's size."""
        views = to_view(images)
        levels = self.encode(views, DISTILLED_LEVELS if self.prototype.distilled else LEVELS)
        return self.decode(levels, views, self.prototype)

    def _view_logits(self, images: Tensor) -> Tensor:
        return self.predict(images).logits

    def encode(self, views: Tensor, levels: int = LEVELS) -> list[Tensor]:
        """Return the first ``levels`` of features of 224 px ``views``, on the grid of tokens whatever the backbone."""
        return [to_size(level, GRID) for level in self.encoder(views, levels)]

    def decode(self, levels: Sequence[Tensor], views: Tensor, prototype: Prototype, **hints: Tensor) -> Prediction:
        """Predict from what `encode` gave for ``views``, by any prototype, and with any hints that `head` takes."""
        return head(levels, views, prototype, self.decoder, self.distilled_head(prototype), **hints)

    def with_prototype(self, prototype: Prototype) -> Self:
        """Return a network that shares all else with this one, which may be in use meanwhile."""
        other = copy.copy(self)
        other._modules = self._modules | {"prototype": prototype}
        return other

    def distilled_head(self, prototype: Prototype) -> DistilledHead | None:
        """The distilled head, if ``prototype`` asks for it."""
        return self.distilled if prototype.distilled or prototype.built_in_share or prototype.defers else None

    def __prepare_scriptable__(self) -> nn.Module:
        """Give ``torch.jit.script``, and so MONAI's ``ckpt_export``, a trace: timm's models cannot all be scripted."""
        example = self.prototype.readout.new_zeros(1, 3, SUPPORT_SIZE, SUPPORT_SIZE)  # so that resizing is recorded
        prototype, tile = self.prototype, self.prototype.tile
        try:
            prototype.tile = 0.0  # a trace would fix the number of tiles, so their loop is scripted round it
            traced = torch.jit.trace(self, example, check_trace=False)
        finally:
            prototype.tile = tile
        return (
            Tiler(traced, tile, INPUT_SIZE) if tile else nn.Sequential(traced)
        )  # script takes a trace only as a child

    @torch.no_grad()
    def summarise(
        self, images: Tensor, masks: Tensor, augment: bool = True, values: Sequence[int] | None = None
    ) -> SupportSums:
        """Choose the scale and the views of N supports or slices, and sum them. Equal supports give equal sums.

        Args:
            images: (N, 1 or 3, H, W), best at their own size.
            masks: (N, L, H, W) in [0, 1]; or (N, 1, H, W) label values, with ``values`` to name the L labels.
            augment: also see each zoomed and rotated.
        """
        images, masks = checked_images(images), masks.as_subclass(Tensor)
        planes = Masks(masks, values) if values else Masks(masks > 0.5, None)
        scale = Scale.of_masks(planes.merged())
        views = support_views(images, planes, scale, views_of_slice(len(images)) if augment else 1)
        sums = functools.reduce(operator.add, self._sum_views(views))
        sums = sums * (len(images) / sums.images)
        single = sums.present.new_tensor(_share_in_one_piece(planes)) * sums.present
        votes = None if scale is None else len(images) * scale.votes
        return replace(sums, values=tuple(values or default_values(len(single))), single=single, scale=votes)

    def _sum_views(self, views: Iterator[tuple[Tensor, Tensor]]) -> Iterator[SupportSums]:
        while batch := list(islice(views, VIEWS_AT_ONCE)):
            images, masks = (torch.stack(part).to(self.prototype.readout.device) for part in zip(*batch, strict=True))
            present = (masks.amax((2, 3)) > 0.5).sum(0)
            sums = SupportSums.of_views(self.encode(images), masks, present, present, len(images))
            if isinstance(self.decoder, FewShotDecoder):
                basis = self.decoder.pixel_basis(images)
                moments = []
                for label in masks.split(1, 1):
                    shown = label.flatten(1).any(1)  # the other views add nothing, and most lack most organs
                    shown[0] = True  # torch does not reshape a batch of none
                    moments.append([each.double().sum(0) for each in pixel_moments(basis[shown], label[shown])])
                pixels, outlines = map(torch.stack, zip(*moments, strict=True))
                sums = replace(sums, pixels=pixels, outlines=outlines)
            yield sums


def _share_in_one_piece(masks: Masks) -> list[float]:
    """For each label, of the slices that show it, the share in which it is one component with no hole."""
    step = -(-max(masks.planes.shape[2:]) // SUPPORT_SIZE)
    small = [F.adaptive_avg_pool2d(masks.labels(each[:, ::step, ::step]).float(), 112) > 0.5 for each in masks.planes]
    shown = [[mask for mask in label if mask.any()] for label in torch.stack(small, 1).cpu().numpy()]
    return [sum(map(is_one_component, label)) / max(len(label), 1) for label in shown]


def to_view(images: Tensor) -> Tensor:
    """Check images, and squeeze them to the network's view. Those of that size stay as they are, uint8 or float."""
    images = checked_images(images)
    return images if images.shape[2:] == (INPUT_SIZE, INPUT_SIZE) else to_input_size(unit_rgb(images))
