"""The bundle's pre- and post-processing, as MONAI dictionary transforms."""

import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import InvertibleTransform, MapTransform
from monai.transforms.utils import scale_affine
from monai.utils import ImageMetaKey, MetaKeys, SpaceKeys, TraceKeys
from torch.nn import functional as F

from monai_fss.errors import InputError
from monai_fss.io.geometry import Geometry
from monai_fss.transforms.edges import FINER
from monai_fss.transforms.loading import Original, load_scan, to_tensor
from monai_fss.transforms.restore import clean_up, restore_mask


class Labelled(Protocol):
    """Anything that knows the labels in use, such as a ``SupportSet``."""

    @property
    def labels(self) -> Mapping[int, str]:
        """Mask value to name, in the order of the network's channels."""


class LoadScand(MapTransform, InvertibleTransform):
    """Load what `load_scan` takes as an upright uint8 ``MetaTensor``: a (C, S, S) picture or a (C, S, S, D) volume.

    The inverse takes maps of any channels and any S, such as logits, to the size and the axes of ``Result.mask``.

    Args:
        size: S, the side that each slice is squashed to.
    """

    def __init__(self, keys: KeysCollection, size: int = 224, allow_missing_keys: bool = False) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)
        self.size = size

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data = dict(data)
        for key in self.key_iterator(data):
            source, scan = data[key], load_scan(data[key], self.size)
            geometry, (depth, *plane) = scan.geometry, scan.geometry.shape
            meta = {MetaKeys.ORIGINAL_AFFINE: geometry.affine, **getattr(source, "meta", {})}
            if isinstance(source, str | os.PathLike):
                meta[ImageMetaKey.FILENAME_OR_OBJ] = os.fspath(source)
            squash = scale_affine((*plane, depth), (self.size, self.size, depth))
            meta |= {MetaKeys.AFFINE: geometry.upright_affine[:, [1, 2, 0, 3]] @ squash, MetaKeys.SPACE: SpaceKeys.RAS}
            # In the trace, because that is what MONAI carries through a batch without trying to stack it.
            noted = {"geometry": geometry, "original": Original(source, scan), "mode": "bilinear"}
            trace = {**self.get_transform_info(), TraceKeys.EXTRA_INFO: noted}
            history = [*getattr(source, "applied_operations", ()), trace]
            data[key] = MetaTensor(to_tensor(scan), meta=meta, applied_operations=history)
        return data

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data = dict(data)
        for key in self.key_iterator(data):
            maps, noted = data[key], self.get_most_recent_transform(data[key])[TraceKeys.EXTRA_INFO]
            geometry, mode = noted["geometry"], "nearest-exact" if noted["mode"] == "nearest" else noted["mode"]
            slices = _on_cpu(maps).float().reshape(*maps.shape[:3], -1)
            enlarged = F.interpolate(slices.permute(0, 3, 1, 2), geometry.shape[1:], mode=mode).numpy()
            restored = np.array([geometry.as_given(geometry.to_source(channel)) for channel in enlarged])
            rows_first = not (geometry.is_volume or geometry.columns_first)
            meta = {**maps.meta, MetaKeys.AFFINE: geometry.affine[:, [1, 0, 2, 3]] if rows_first else geometry.affine}
            data[key] = MetaTensor(restored, meta=meta, applied_operations=maps.applied_operations[:-1]).to(maps.device)
        return data


def geometry_of(image: torch.Tensor) -> Geometry:
    """Return the geometry of the source that `LoadScand` made ``image`` from."""
    for operation in reversed(getattr(image, "applied_operations", ())):
        if geometry := operation.get(TraceKeys.EXTRA_INFO, {}).get("geometry"):
            return geometry
    raise InputError("the image did not come from LoadScand, so the size and the orientation of its source are unknown")


def original_of(image: torch.Tensor, operations: Sequence[Mapping[str, Any]] | None = None) -> Original | None:
    """Return the way to the pixels that `LoadScand` made ``image`` from, if it is still as that left it.

    Args:
        operations: its trace, where ``image`` is a row of a batch and so has none of its own.
    """
    operations = getattr(image, "applied_operations", []) if operations is None else operations
    originals = (operation.get(TraceKeys.EXTRA_INFO, {}).get("original") for operation in reversed(operations))
    return next((original for original in originals if original and original.gave(image)), None)


def finer_pixels(image: torch.Tensor, logits: torch.Tensor) -> np.ndarray | None:
    """Return the (H, W, C) pixels of the picture that `LoadScand` made ``image`` from, if they are much finer."""
    if logits.ndim > 3 or max(geometry_of(image).shape[1:]) < FINER * max(logits.shape[1:]):
        return None
    original = original_of(image)
    return original.read()[0].permute(1, 2, 0).numpy() if original else None


class CleanUpd(MapTransform):
    """Apply ``clean_up`` to those labels that the logits' metadata flags as one object, as `FewShotInferer`'s does.

    Args:
        single_object: a flag for each label, for logits without that metadata, such as an exported model's.
    """

    def __init__(
        self, keys: KeysCollection, single_object: Sequence[bool] | None = None, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.single_object = single_object

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data = dict(data)
        for key in self.key_iterator(data):
            logits = data[key]
            flags = _noted(logits, "single_object") or self.single_object
            if flags is None:
                raise InputError("CleanUpd needs single_object, unless the logits come from FewShotInferer")
            cleaned = clean_up(_on_cpu(logits), flags)
            data[key] = MetaTensor(cleaned).copy_meta_from(logits) if isinstance(logits, MetaTensor) else cleaned
        return data


class RestoreMaskd(MapTransform):
    """Turn logits into label values, (1, X, Y, Z) on the grid of the source, as nibabel and ITK index a file.

    Args:
        support: gives the values. By default they are those in the metadata of `FewShotInferer`'s logits.
        image_key: the image that `LoadScand` made.
    """

    def __init__(
        self,
        keys: KeysCollection,
        support: Labelled | None = None,
        allow_missing_keys: bool = False,
        image_key: Hashable = "image",
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.support, self.image_key = support, image_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data = dict(data)
        geometry = geometry_of(data[self.image_key])
        for key in self.key_iterator(data):
            values = _noted(data[key], "label_values") if self.support is None else list(self.support.labels)
            if not values:
                raise InputError("RestoreMaskd needs a support, unless the logits come from FewShotInferer")
            pixels = (
                finer_pixels(data[self.image_key], data[key]) if _noted(data[key], "follows_edges") == [True] else None
            )
            data[key] = geometry.to_source(restore_mask(_on_cpu(data[key]), geometry.shape, values, pixels))[np.newaxis]
        return data


def _on_cpu(logits: Any) -> torch.Tensor:
    return torch.as_tensor(logits).as_subclass(torch.Tensor).detach().cpu()


def _noted(logits: Any, name: str) -> list[Any]:
    """What the inferer noted for each label. It may still have the batch's axis."""
    return torch.as_tensor(getattr(logits, "meta", {}).get(name, [])).flatten().tolist()[: len(logits)]
