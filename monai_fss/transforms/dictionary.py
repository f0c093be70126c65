"""The bundle's pre- and post-processing, as MONAI dictionary transforms."""

from collections.abc import Hashable, Mapping
from typing import Any, Protocol

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform

from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.transforms.loading import load_scan, to_tensor
from monai_fss.transforms.restore import clean_up, restore_mask


class Labelled(Protocol):
    """Anything that knows the labels in use, such as a ``SupportSet``."""

    @property
    def labels(self) -> Mapping[int, str]:
        """Mask value to name, in the order of the network's channels."""


class LoadScand(MapTransform):
    """Load a path, ``Source``, ``Scan`` or array as a uint8 (C, S, S) picture or (C, S, S, D) volume.

    Adds the source's ``geometry``, and its affine under ``<key>_meta_dict``, where MONAI Label looks for it.

    Args:
        size: S, the side that each slice is squashed to.
    """

    def __init__(self, keys: KeysCollection, size: int = 224, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        self.size = size

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data = dict(data)
        for key in self.key_iterator(data):
            scan = load_scan(data[key], self.size)
            data[key], data["geometry"] = to_tensor(scan), scan.geometry
            data[f"{key}_meta_dict"] = {"original_affine": scan.geometry.affine}
        return data


class CleanUpd(MapTransform):
    """Apply ``clean_up`` to the logits of those labels that the network's present prototype flags as one object."""

    def __init__(self, keys: KeysCollection, network: FewShotSegNet, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        self.network = network

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data = dict(data)
        for key in self.key_iterator(data):
            data[key] = clean_up(torch.as_tensor(data[key]).cpu(), self.network.prototype.single_object.cpu())
        return data


class RestoreMaskd(MapTransform):
    """Turn logits into the support's label values, (1, X, Y, Z) on the grid of the file that ``LoadScand`` read."""

    def __init__(self, keys: KeysCollection, support: Labelled, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        self.support = support

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data = dict(data)
        geometry = data["geometry"]
        for key in self.key_iterator(data):
            slices = restore_mask(torch.as_tensor(data[key]).cpu(), geometry.shape, list(self.support.labels))
            data[key] = geometry.to_source(slices)[np.newaxis]
        return data
