"""Masks for supports that came with boxes, or with nothing."""

from collections.abc import Sequence

import torch
from torch import Tensor

from monai_fss.inference.support_labels import OBJECT
from monai_fss.inference.support_sample import Box
from monai_fss.networks.blocks import resize
from monai_fss.networks.encoder import unit_rgb
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.networks.spectral import SpectralPartition
from monai_fss.networks.views import to_input_size

SLICES_AT_ONCE = 8


def own_objects(network: FewShotSegNet, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the spectral masks of (N, C, S, S) images, their Fiedler maps, and which masks are doubtful."""
    batches = (to_input_size(unit_rgb(batch)) for batch in images.split(SLICES_AT_ONCE))
    cuts = [SpectralPartition()(network.encoder(batch), batch) for batch in batches]
    fiedler, masks, _, doubtful = map(torch.cat, zip(*cuts, strict=True))
    return resize(masks[:, None].float(), list(images.shape[2:]))[:, 0] > 0.5, fiedler, doubtful


def boxed_objects(network: FewShotSegNet, image: Tensor, boxes: Sequence[Box]) -> Tensor:
    """Return the (1, S, S) label values of the objects in the boxes of a (1, C, S, S) image."""
    size = image.shape[-1]
    at = (torch.arange(size, device=image.device) + 0.5) / size
    mask = torch.zeros_like(image[:, 0], dtype=torch.int32)
    for box in sorted(boxes, key=lambda box: -(box.x1 - box.x0) * (box.y1 - box.y0)):
        x, y = (2 * at - box.x0 - box.x1) / (box.x1 - box.x0), (2 * at - box.y0 - box.y1) / (box.y1 - box.y0)
        mask[0, x**2 + y[:, None] ** 2 < 1] = box.value or OBJECT
    return mask
