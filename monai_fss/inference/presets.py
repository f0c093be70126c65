"""How much work goes into one picture or slice."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from monai_fss.inference.unannotated import predict
from monai_fss.networks.blocks import resize
from monai_fss.networks.encoder import checked_images, unit_rgb
from monai_fss.networks.segnet import FewShotSegNet, Prediction
from monai_fss.networks.views import (
    INPUT_SIZE,
    SUPPORT_SIZE,
    around_object,
    inverse,
    sample_view,
    to_input_size,
    window,
)

# After the first: how many times as wide as the object each look is (None for nearly all the image), and its turn.
_LOOKS = ((None, 8.0), (2.0, 0.0), (1.6, -8.0))


@dataclass(frozen=True)
class Preset:
    """The size that images are read at, and how the network is run on a batch."""

    size: int
    predict: Callable[[FewShotSegNet, Tensor], Prediction]


def _several_looks(network: FewShotSegNet, images: Tensor) -> Prediction:
    """Average a look at the whole image, a turned one, and two close ones at what the looks before them found."""
    images = unit_rgb(checked_images(images))
    logits, likeness = predict(network, to_input_size(images))
    total = resize(logits, [INPUT_SIZE, INPUT_SIZE]).sigmoid()
    looks = torch.ones_like(total[:, :1])
    for margin, degrees in _LOOKS:
        if margin is None:
            windows = window(images.new_full((len(images), 2), 0.03), images.new_full((len(images),), 0.88), degrees)
        else:
            centre, side = around_object(((total / looks).sum(1) > 0.3).float(), margin)
            windows = window(centre, 0.95 * side, degrees)
        view = to_input_size(sample_view(images, windows, images.shape[2], "reflection"))
        seen = predict(network, view).logits.sigmoid()
        back = sample_view(torch.cat([seen, torch.ones_like(seen[:, :1])], 1), inverse(windows), INPUT_SIZE, "zeros")
        total, looks = total + back[:, :-1], looks + back[:, -1:]
    return Prediction(resize(total / looks, list(logits.shape[2:])).logit(1e-6), likeness)


PRESETS = {
    "default": Preset(INPUT_SIZE, predict),
    "accurate": Preset(SUPPORT_SIZE, _several_looks),
}
