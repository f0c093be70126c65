"""The frozen encoder."""

import functools
import hashlib
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from monai_fss.errors import InputError
from monai_fss.networks import approximations, int8
from monai_fss.networks.backbone import Backbone
from monai_fss.networks.engine import engine_serves, has_bf16, is_exporting, run_compiled, source_digest

DEFAULT_BACKBONE = "vit_small_patch14_reg4_dinov2.lvd142m"
ENGINE_SIZE = 224

# Known without loading the default backbone, which a start from the cache never does.
_DEFAULT_CHANNELS = 384
_DEFAULT_SHA256 = "dca70548ecd7b03ffba6172c4db403014511b5ee6073f9fca72ba9e6e602a25d"

logger = logging.getLogger(__name__)
_loading = threading.Lock()


def unit_rgb(images: Tensor) -> Tensor:
    """Return (B, 1 or 3, H, W) images, uint8 or float in [0, 1], as float RGB in [0, 1]."""
    images = images.float() / 255 if images.dtype == torch.uint8 else images.float()
    return images.expand(-1, 3, -1, -1)


def engine_rgb(images: Tensor) -> Tensor:
    """:func:`unit_rgb` of CPU images, without waking torch's threads."""
    white = 255 if images.dtype == torch.uint8 else 1
    pixels = (images if white == 255 else images.detach().float()).numpy()
    rgb = np.broadcast_to(pixels, (len(pixels), 3, *pixels.shape[2:]))
    return torch.from_numpy(np.divide(rgb, white, dtype=np.float32, order="C"))


class PyramidEncoder(nn.Module):
    """Four levels of features from a frozen timm backbone, which stays out of ``state_dict``.

    The levels are the last four stages of a convolutional network, or four evenly spaced blocks of a transformer.
    The backbone loads when it is first needed, and follows the images to their device. CUDA runs it in fp16.

    Args:
        backbone: a timm model name.
        weights: a local copy of that model's weights. Without one they come from the Hugging Face hub, once.
        fast: on a CPU with AVX2, run the default backbone at 224 px in int8. ``False`` keeps to fp32 and torch.

    Attributes:
        fingerprint: changes with the backbone and with the content of its weights.
    """

    def __init__(self, backbone: str = DEFAULT_BACKBONE, weights: str | Path | None = None, fast: bool = True) -> None:
        super().__init__()
        self.backbone = backbone
        self.weights = Path(weights).expanduser().absolute() if weights else None
        self.fast = fast
        published = _DEFAULT_SHA256 if backbone == DEFAULT_BACKBONE else "published"
        self.fingerprint = f"{backbone}:{_sha256(self.weights) if self.weights else published}"
        self._loaded: list[Backbone] = []  # in a list, where nn.Module does not register it

    @property
    def channels(self) -> list[int]:
        """The channels of each level, shallowest first."""
        return [_DEFAULT_CHANNELS] * 4 if self.backbone == DEFAULT_BACKBONE else self._backbone().channels

    def uses_engine(self, images: Tensor) -> bool:
        """Whether these images take the CPU's fast path."""
        return (
            self.fast
            and self.backbone == DEFAULT_BACKBONE
            and engine_serves(images)
            and images.shape[2:] == (ENGINE_SIZE, ENGINE_SIZE)
        )

    def forward(self, images: Tensor, levels: int = 4) -> list[Tensor]:
        """Map (B, 1 or 3, H, W) images, uint8 or float in [0, 1], to the first fp32 (B, C, h, w) ``levels``."""
        if not is_exporting() and (images.ndim != 4 or images.shape[1] not in (1, 3)):
            raise ValueError(f"images must be (B, 1 or 3, H, W), not {tuple(images.shape)}")
        if self.uses_engine(images):
            key = f"{self.fingerprint} {levels} {_definition()}"
            tokens = run_compiled(key, functools.partial(self._quantised, levels), [engine_rgb(images)])
            return [level.permute(0, 3, 1, 2) for level in tokens]
        images = unit_rgb(images.detach() if is_exporting() else images.detach().as_subclass(Tensor))
        backbone = self._backbone()
        if backbone.mean.device != images.device:
            backbone.to(images.device)
        if not images.is_cuda:
            return [level.float() for level in backbone(images, levels)]
        with torch.autocast("cuda", torch.float16):
            return [level.float() for level in backbone(images, levels)]

    def _backbone(self) -> Backbone:
        with _loading:
            if not self._loaded:
                load = functools.partial(Backbone, self.backbone, self.weights)
                if is_exporting():  # an exporter records all that its own thread does, loading included
                    with ThreadPoolExecutor(1) as thread:
                        self._loaded.append(thread.submit(load).result())
                else:
                    self._loaded.append(load())
        return self._loaded[0]

    def _quantised(self, levels: int) -> nn.Module:
        backbone = Backbone(self.backbone, self.weights)
        del backbone.indices[levels:]
        # Channels last is how the transformer has them and how the head wants them.
        backbone.register_forward_hook(lambda _, __, levels: tuple(level.permute(0, 2, 3, 1) for level in levels))
        logger.warning("Preparing the encoder for this CPU. That takes some seconds, once.")
        int8.quantise(backbone, int8.calibration_images(8, ENGINE_SIZE))
        approximations.approximate(backbone.model, bf16_attention=has_bf16())
        return backbone


@functools.cache
def _definition() -> str:
    return f"{version('timm')} {source_digest(__name__, Backbone.__module__, int8.__name__, approximations.__name__)}"


def _sha256(weights: Path) -> str:
    try:
        with weights.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read the encoder weights {weights}: {error.strerror}.") from error
