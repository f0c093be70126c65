"""The frozen encoder."""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import Tensor, nn

from monai_fss.digests import file_digest
from monai_fss.errors import InputError
from monai_fss.networks.backbone import Backbone

DEFAULT_BACKBONE = "vit_small_patch14_reg4_dinov2.lvd142m"
OVERSHOOT = 0.25  # how far outside [0, 1] cubic resampling or added noise may take an image

# Known without loading the default backbone, which a start from the cache never does.
DEFAULT_CHANNELS = 384
_DEFAULT_SHA256 = "dca70548ecd7b03ffba6172c4db403014511b5ee6073f9fca72ba9e6e602a25d"

_loading = threading.Lock()


def unit_rgb(images: Tensor) -> Tensor:
    """Return (B, 1 or 3, H, W) images, uint8 or float in [0, 1], as float RGB in [0, 1]."""
    images = images.float() / 255 if images.dtype == torch.uint8 else images.float()
    return images.expand(-1, 3, -1, -1)


def is_exporting() -> bool:
    """Whether torch is recording this call as a graph."""
    return torch.jit.is_tracing() or torch.compiler.is_compiling()


def checked_images(images: Tensor) -> Tensor:
    """Return images as a plain tensor, or refuse them: on a wrong range of values the masks are silently wrong."""
    if is_exporting():
        return images
    _check_shape(images)
    images = images.as_subclass(Tensor)
    if images.dtype != torch.uint8 and images.numel():
        low, high = map(float, images.detach().float().aminmax())
        if not (low >= -OVERSHOOT and high <= 1 + OVERSHOOT):
            raise InputError(
                f"images must be uint8, or float in [0, 1], but these are {images.dtype} from {low:g} to {high:g}: "
                "load them with LoadScand, or scale them with ScaleIntensityRange"
            )
    return images


def _check_shape(images: Tensor) -> None:
    if images.ndim != 4 or images.shape[1] not in (1, 3):
        raise InputError(f"images must be (B, 1 or 3, H, W), not {tuple(images.shape)}")


class PyramidEncoder(nn.Module):
    """Four levels of features from a frozen timm backbone, which stays out of ``state_dict``.

    The levels are the last four stages of a convolutional network, or four evenly spaced blocks of a transformer.
    The backbone loads when it is first needed, and follows the images to their device. CUDA runs it in fp16.

    Args:
        backbone: a timm model name.
        weights: a local copy of that model's weights. Without one they come from the Hugging Face hub, once.
        fast: whether `monai_fss.acceleration` may run it in int8. ``False`` keeps to fp32 and torch even then.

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
        return [DEFAULT_CHANNELS] * 4 if self.backbone == DEFAULT_BACKBONE else self._backbone().channels

    def forward(self, images: Tensor, levels: int = 4) -> list[Tensor]:
        """Map (B, 1 or 3, H, W) images, uint8 or float in [0, 1], to the first fp32 (B, C, h, w) ``levels``."""
        if not is_exporting():
            _check_shape(images)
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


def _sha256(weights: Path) -> str:
    try:
        return file_digest(weights)
    except OSError as error:
        raise InputError(f"Cannot read the encoder weights {weights}: {error.strerror}.") from error
