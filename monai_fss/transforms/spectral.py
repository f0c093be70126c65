"""The spectral step as MONAI transforms."""

from collections.abc import Hashable, Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import MapTransform, Transform
from monai.utils import TransformBackends, convert_to_dst_type, convert_to_numpy

from monai_fss.acceleration.encoder import accelerate
from monai_fss.errors import InputError
from monai_fss.io.images.reading import scan_from_array
from monai_fss.networks.encoder import PyramidEncoder
from monai_fss.networks.spectral import Partition, SpectralPartition
from monai_fss.networks.views import INPUT_SIZE
from monai_fss.transforms.loading import to_tensor
from monai_fss.transforms.restore import restore_mask


class SpectralMask(Transform):
    """Find the object in an image that has no mask, by the Fiedler vector of its features' affinity.

    Takes a (1 or 3, H, W) image with values in [0, 1] or [0, 255], and returns a (1, H, W) uint8 mask of 0 and 1 of
    the same kind: array, tensor or ``MetaTensor``.

    Args:
        rule: ``"default"`` or ``"paper"``; see ``SpectralPartition``.
        box: fill the object's bounding box, as the paper does for its prototypes.
        encoder: by default, a new ``PyramidEncoder``.

    Example:
        >>> mask = SpectralMask()(np.asarray(Image.open("a.png")).transpose(2, 0, 1))
    """

    backend: ClassVar = [TransformBackends.TORCH, TransformBackends.NUMPY]  # type: ignore[misc]

    def __init__(
        self, rule: Literal["default", "paper"] = "default", box: bool = False, encoder: PyramidEncoder | None = None
    ) -> None:
        self.spectral = SpectralPartition(rule)
        self.box = box
        self.encoder = accelerate(PyramidEncoder()) if encoder is None else encoder

    @torch.no_grad()
    def partition(self, img: NdarrayOrTensor) -> Partition:
        """Return the whole partition, as a batch of one at the encoder's size: Fiedler map, mask, box and doubt."""
        if img.ndim != 3 or img.shape[0] not in (1, 3):
            raise InputError(f"the image must be channel-first, (1 or 3, H, W), not {tuple(img.shape)}")
        images = to_tensor(scan_from_array(np.moveaxis(convert_to_numpy(img), 0, -1), INPUT_SIZE))[None]
        images = images.to(img.device if isinstance(img, torch.Tensor) else "cpu")
        return self.spectral(self.encoder(images), images)

    def __call__(self, img: NdarrayOrTensor) -> NdarrayOrTensor:
        partition = self.partition(img)
        small = partition.mask.cpu().numpy()
        if self.box:
            left, top, right, bottom = partition.box[0].tolist()
            small[:, top:bottom, left:right] = True
        return convert_to_dst_type(restore_mask(small - 0.5, (1, *img.shape[1:])), img, dtype=np.uint8)[0]


class SpectralMaskd(MapTransform):
    """Dictionary version of ``SpectralMask``.

    Args:
        new_key_prefix: put each mask under this prefix and its image's key. By default it replaces the image.
    """

    backend = SpectralMask.backend

    def __init__(
        self,
        keys: KeysCollection,
        rule: Literal["default", "paper"] = "default",
        box: bool = False,
        encoder: PyramidEncoder | None = None,
        new_key_prefix: str | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = SpectralMask(rule, box, encoder)
        self.new_key_prefix = new_key_prefix

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data = dict(data)
        for key in self.key_iterator(data):
            data[f"{self.new_key_prefix}{key}" if self.new_key_prefix else key] = self.transform(data[key])
        return data
