"""Lets the variants and tests of benchmarks.paper share the frozen steps, which take most of a CPU's time."""

import hashlib
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from monai_fss.networks.paper import PaperSegNet
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.networks.spectral import Partition

_features: dict[bytes, list[Tensor]] = {}
_partitions: dict[bytes, list[Tensor]] = {}


def cache_frozen_steps(network: PaperSegNet | FewShotSegNet) -> None:
    """Encode and cut each image once in this process. ResNet-50's features, in fp16, take 3 MB at 224 px."""
    encode = network.encoder.forward

    def features(images: Tensor, levels: int = 4) -> list[Tensor]:
        halves = _recall(_features, lambda new: [level.half() for level in encode(new)], images)
        return [level.float() for level in halves[:levels]]

    network.encoder.forward = features
    if isinstance(network, PaperSegNet):
        cut = network.spectral.forward
        network.spectral.forward = lambda _, images: Partition(
            *_recall(_partitions, lambda new: cut(features(new), new), images)
        )


def _recall(
    store: dict[bytes, list[Tensor]], compute: Callable[[Tensor], Sequence[Tensor]], images: Tensor
) -> list[Tensor]:
    keys = [hashlib.sha256(image.cpu().numpy().tobytes()).digest() for image in images]
    if new := [index for index, key in enumerate(keys) if key not in store]:
        store.update({keys[index]: parts for index, *parts in zip(new, *compute(images[new]), strict=True)})
    return [torch.stack(parts) for parts in zip(*(store[key] for key in keys), strict=True)]
