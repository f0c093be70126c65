"""The default encoder in int8."""

import functools
import logging
from importlib.metadata import version

import numpy as np
import torch
from torch import Tensor, nn

from monai_fss.acceleration import approximations, int8
from monai_fss.acceleration.engine import engine_serves, has_bf16, run_compiled, source_digest
from monai_fss.networks.backbone import Backbone
from monai_fss.networks.encoder import DEFAULT_BACKBONE, PyramidEncoder
from monai_fss.networks.readouts import LEVELS
from monai_fss.networks.views import INPUT_SIZE

logger = logging.getLogger(__name__)


class AcceleratedEncoder(PyramidEncoder):
    """Runs the default backbone at 224 px in int8 on a CPU with AVX2, and all else as `PyramidEncoder` does."""

    def uses_engine(self, images: Tensor) -> bool:
        """Whether these images take the fast path."""
        return (
            self.fast
            and self.backbone == DEFAULT_BACKBONE
            and engine_serves(images)
            and images.shape[1:] in ((1, INPUT_SIZE, INPUT_SIZE), (3, INPUT_SIZE, INPUT_SIZE))
        )

    def forward(self, images: Tensor, levels: int = 4) -> list[Tensor]:
        if not self.uses_engine(images):
            return super().forward(images, levels)
        key = f"{self.fingerprint} {levels} {_definition()}"
        tokens = run_compiled(key, functools.partial(self._quantised, levels), [engine_rgb(images)])
        return [level.permute(0, 3, 1, 2) for level in tokens]

    def _quantised(self, levels: int) -> nn.Module:
        backbone = Backbone(self.backbone, self.weights)
        del backbone.indices[levels:]
        # Channels last is how the transformer has them and how the head wants them.
        backbone.register_forward_hook(lambda _, __, levels: tuple(level.permute(0, 2, 3, 1) for level in levels))
        part = "the encoder" if levels == LEVELS else "the encoder's first half"
        logger.warning("Preparing %s for this CPU. That takes some seconds, once.", part)
        int8.quantise(backbone, int8.calibration_images(8, INPUT_SIZE))
        approximations.approximate(backbone.model, bf16_attention=has_bf16())
        return backbone


def accelerate(encoder: PyramidEncoder) -> PyramidEncoder:
    """Give ``encoder`` the CPU's fast path, in place, and return it. Its ``fast`` still turns that on and off."""
    if type(encoder) is PyramidEncoder:  # a subclass has a `forward` of its own
        encoder.__class__ = AcceleratedEncoder
    return encoder


def engine_rgb(images: Tensor) -> Tensor:
    """`unit_rgb` of CPU images, without waking torch's threads."""
    white = 255 if images.dtype == torch.uint8 else 1
    pixels = (images if white == 255 else images.detach().float()).numpy()
    rgb = np.broadcast_to(pixels, (len(pixels), 3, *pixels.shape[2:]))
    return torch.from_numpy(np.divide(rgb, white, dtype=np.float32, order="C"))


@functools.cache
def _definition() -> str:
    return f"{version('timm')} {source_digest('networks/backbone.py')}"
