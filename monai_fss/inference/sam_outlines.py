"""The accurate preset's last step: SAM's opinion on the outline of each object that the network found."""

import functools
import logging

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from monai_fss.errors import InputError, one_line
from monai_fss.inference.looks import overlap
from monai_fss.networks import sam
from monai_fss.networks.encoder import unit_rgb
from monai_fss.prompts.views import Views, resized, shape_of

MOST_OBJECTS, SPECK = 4, 0.1  # of each label; one under that share of the largest is left as it is
AGREEING = 0.75  # the DSC from which SAM has outlined the same thing. It knows nothing of the support
MOST_LOGIT = 8.0

logger = logging.getLogger(__name__)


@functools.cache
def is_ready() -> bool:
    """Whether SAM can run. If its extra is installed, this downloads its weights."""
    try:
        sam.require()
    except InputError as error:
        logger.warning("The accurate preset goes on without SAM's outlines. %s", one_line(error))
        return False
    return True


def with_sam(image: Tensor, outlines: Tensor) -> Tensor:
    """Return the (L, s, s) logits of a (C, H, W) image, averaged with SAM's for the box round each object."""
    pixels = (255 * unit_rgb(image[None])[0]).round().clamp(0, 255).byte().permute(1, 2, 0).cpu().numpy()
    views, joined = Views(pixels, outlines.device), outlines.cpu().numpy().clip(-MOST_LOGIT, MOST_LOGIT)
    scale = np.divide(views.shape, joined.shape[1:])
    for own in joined:
        components, _ = ndimage.label(own > 0)
        sizes, boxes = np.bincount(components.ravel())[1:], ndimage.find_objects(components)
        for number in np.argsort(-sizes)[: min(MOST_OBJECTS, np.count_nonzero(sizes >= SPECK * sizes.max(initial=0)))]:
            low, high = np.transpose([(span.start, span.stop) for span in boxes[number]]) * scale
            window = views.around(
                tuple(map(slice, low.astype(int).tolist(), np.ceil(high).astype(int).tolist(), strict=True))
            )
            (logits,), _ = views.outline(window, [(low[0], low[1], sam.TOP_LEFT), (high[0], high[1], sam.BOTTOM_RIGHT)])
            part = tuple(
                slice(round(s.start / step), round(s.stop / step)) for s, step in zip(window, scale, strict=True)
            )
            logits, found = resized(logits, shape_of(part)).clip(-MOST_LOGIT, MOST_LOGIT), components[part]
            if overlap(torch.from_numpy(logits > 0), torch.from_numpy(found == number + 1)) > AGREEING:
                np.copyto(
                    own[part], (own[part] + logits) / 2, where=(found == number + 1) | ((found == 0) & (logits > 0))
                )
    return torch.from_numpy(joined).to(outlines.device)
