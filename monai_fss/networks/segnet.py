"""The whole network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_fss.networks.blocks import resize
from monai_fss.networks.decoder import FewShotDecoder
from monai_fss.networks.encoder import PyramidEncoder, unit_rgb
from monai_fss.networks.head import can_compile, head, run_head
from monai_fss.networks.prototype import Prototype, overall_look
from monai_fss.networks.shortcut import SHORTCUT_LEVELS, Shortcut
from monai_fss.networks.spectral import SpectralPartition, largest_piece
from monai_fss.networks.sums import SupportSums, hypercolumns
from monai_fss.networks.views import INPUT_SIZE, SUPPORT_SIZE, support_views, to_input_size

__all__ = ["SUPPORT_SIZE", "FewShotSegNet", "Prediction"]

OWN_CUT_WEIGHT = 14  # logits for the whole height of a query's Fiedler map
OWN_CUT_LEVEL = -0.15  # where that map is neutral: the cut at 0 tends to lose an object's thin parts
OWN_CUT_COSINES = (0.45, 0.75)  # of a query's look with the supports': its cut has all its say below, and none above


class Prediction(NamedTuple):
    """The network's answer for B images and L labels."""

    logits: Tensor  # (B, L, s, s), each label against the rest
    likeness: Tensor  # (B,) in [0, 1]; under 0.5, the image is unlike the supports


class FewShotSegNet(nn.Module):
    """A frozen encoder, a prototype, a decoder, and the built-in prototype's shortcut past half of the encoder.

    The ``state_dict`` holds all but the encoder.
    Images are (B, 1 or 3, 224, 224), uint8 or float in [0, 1]. To segment something else, replace the prototype::

        network.prototype = Prototype.from_sums(network.summarise(images, masks))
    """

    def __init__(self, encoder: PyramidEncoder | None = None, decoder: FewShotDecoder | None = None) -> None:
        super().__init__()
        self.encoder = PyramidEncoder() if encoder is None else encoder
        self.decoder = FewShotDecoder() if decoder is None else decoder
        self.prototype = Prototype(self.encoder.channels)
        self.shortcut = Shortcut(self.encoder.channels)
        self._served: list[Prototype] = []  # in a list, where nn.Module does not register it
        self.register_load_state_dict_post_hook(FewShotSegNet._note_served)

    def forward(self, images: Tensor) -> Tensor:
        """Return (B, L, 112, 112) logits."""
        return self.predict(images).logits

    def predict(self, images: Tensor) -> Prediction:
        """Return the logits, and how like the supports each image is.

        In evaluation mode and without gradients, the decoder takes the CPU's fast path whenever the encoder does.
        """
        if not torch.compiler.is_compiling():  # torch.export hides all values, so it goes by what was last noted
            self._note_served()
        is_short = self.prototype in self._served
        levels = self.encoder(images, SHORTCUT_LEVELS) if is_short else self.encoder(images)
        shortcut = self.shortcut if is_short or self.prototype.built_in_share or self.prototype.defers else None
        logits, likeness = self.decode(levels, images, self.prototype, shortcut)
        if self.prototype.unannotated:
            # Such supports ask for what the spectral step finds, and say little about a query unlike them.
            logits = logits + _own_cut(levels, images, self.prototype.centre, list(logits.shape[2:]))
        return Prediction(logits, likeness)

    def decode(
        self, levels: Sequence[Tensor], images: Tensor, prototype: Prototype, shortcut: Shortcut | None = None
    ) -> Prediction:
        """Predict from the encoder's ``levels`` of ``images``, by any prototype."""
        is_compiled = self.encoder.uses_engine(images) and can_compile(self.decoder)
        return Prediction(*(run_head if is_compiled else head)(levels, images, prototype, self.decoder, shortcut))

    def _note_served(self, *_: object) -> None:
        self._served = [self.prototype] if self.shortcut.serves(self.prototype) else []

    def __prepare_scriptable__(self) -> nn.Module:
        """Give ``torch.jit.script``, and so MONAI's ``ckpt_export``, a trace: timm's models cannot all be scripted."""
        example = self.prototype.readout.new_zeros(1, 3, INPUT_SIZE, INPUT_SIZE)
        return nn.Sequential(torch.jit.trace(self, example, check_trace=False))  # script takes a trace only as a child

    @torch.no_grad()
    def summarise(self, images: Tensor, masks: Tensor, augment: bool = True) -> SupportSums:
        """Sum N supports: (N, 1 or 3, S, S) images, best at ``SUPPORT_SIZE``, and (N, L, S, S) masks in [0, 1].

        With ``augment``, each is also seen zoomed and turned. Equal supports give equal sums, so one can be taken out.
        """
        device = self.prototype.readout.device
        images, masks = images.to(device), masks.to(device, torch.float32)
        shapes = (F.adaptive_avg_pool2d(masks, 112) > 0.5).cpu().numpy()
        single = torch.tensor([[_is_one_piece(label) for label in shape] for shape in shapes])
        views, targets = (
            support_views(images, masks) if augment else (to_input_size(unit_rgb(images)), to_input_size(masks))
        )
        present = torch.from_numpy(shapes.any((2, 3))).sum(0)
        return SupportSums.of_views(self.encoder(views), targets, present, single.sum(0), len(images))


def _own_cut(levels: Sequence[Tensor], images: Tensor, centre: Tensor, size: list[int]) -> Tensor:
    """Return the images' spectral cuts as (B, 1, s, s) logits, fainter the nearer they look to ``centre``."""
    unlike, alike = OWN_CUT_COSINES
    say = ((alike - overall_look(hypercolumns(levels[-1:]), len(centre)) @ centre) / (alike - unlike)).clamp(0, 1)
    logits, heard = say.new_zeros(len(say), 1, *size), say > 0
    if heard.any():
        fiedler = SpectralPartition()([level[heard] for level in levels], images[heard]).fiedler
        fiedler = torch.where(fiedler == 0, -0.5, fiedler)  # outside the field of view, as low as the rim
        logits[heard] = resize(fiedler[:, None], size) - OWN_CUT_LEVEL
    return OWN_CUT_WEIGHT * say.view(-1, 1, 1, 1) * logits


def _is_one_piece(mask: np.ndarray) -> bool:
    """Whether the mask is nearly its own `largest_piece`."""
    return bool(mask.any() and (largest_piece(mask) != mask).sum() <= 0.02 * mask.sum())
