"""From a file or an array to the network's input."""

import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from monai.utils import ImageMetaKey, MetaKeys, SpaceKeys, convert_to_numpy

from monai_fss.errors import InputError
from monai_fss.io.channels import PERHAPS_COLOURS, unnamed
from monai_fss.io.folders.sources import Source
from monai_fss.io.geometry import LPS_TO_RAS, Geometry
from monai_fss.io.guards import naming
from monai_fss.io.images.frames import Frames, could_be_alpha, could_be_colours
from monai_fss.io.images.reading import Scan, read_image, scan_from_array, to_scan
from monai_fss.io.monai_io import CHANNELS_KEY, FILES_KEY

Image = str | os.PathLike[str] | Source | Scan | np.ndarray | torch.Tensor


def load_scan(image: Image, size: int | None) -> Scan:
    """Return any kind of image as slices of ``size`` x ``size``, or of their own size.

    In memory, a picture is (H, W), (H, W, C) or (C, H, W), and a volume (X, Y, Z) or (C, X, Y, Z). A volume is turned
    upright by the affine of a ``MetaTensor``, and otherwise taken to be in RAS order, as MONAI takes it. C is up to 4.
    """
    if isinstance(image, str | os.PathLike | Source):
        return read_image(image, size)
    if not isinstance(image, Scan):
        with naming("the array"):
            return _scan_in_memory(image, size)
    return Scan(squashed(image.pixels, size), image.geometry)


def squashed(pixels: np.ndarray, size: int | None) -> np.ndarray:
    """Return (D, H, W, C) uint8 slices at ``size`` x ``size``, as the readers would give them."""
    if size is None or pixels.shape[1:3] == (size, size):
        return pixels
    return np.concatenate([scan_from_array(plane, size).pixels for plane in pixels])


class Original:
    """The way back from a loaded image to its source's own pixels, for tiles, close views and fine outlines.

    They are read again when they are needed, so that a batch of large images never has to be in memory.
    """

    def __init__(self, source: Image, loaded: Scan) -> None:
        self.source, self.shape, self._checksum = source, loaded.geometry.shape, _checksum(loaded.pixels)
        self.draft, spacing = loaded.draft, loaded.geometry.spacing
        # Between slices, and along the two sides of one.
        self.millimetres = spacing and (spacing[0], spacing[1] * self.shape[1], spacing[2] * self.shape[2])

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def gave(self, image: torch.Tensor) -> bool:
        """Whether ``image`` is still what was loaded, and no other transform has turned or changed it."""
        return _checksum(to_pixels(image.cpu())) == self._checksum

    def read(self, size: int | None = None) -> torch.Tensor:
        """Return the (D, C, H, W) uint8 slices, squashed to ``size`` if they are larger than that."""
        scan = load_scan(self.source, size if size and size < max(self.shape[1:]) else None)
        if scan.geometry.shape != self.shape:
            raise InputError(f"{getattr(self.source, 'name', 'the image')}: changed while it was being segmented")
        return torch.from_numpy(np.require(scan.pixels, requirements="W")).permute(0, 3, 1, 2)


def _checksum(pixels: np.ndarray) -> int:
    """Of one channel, since grey becomes colour in a batch with colour; and alike for bytes and floats in [0, 1]."""
    some = pixels[:, ::3, ::3, 0]
    return zlib.crc32(np.ascontiguousarray(some if some.dtype == np.uint8 else np.rint(255 * some), np.uint8).data)


def _scan_in_memory(image: np.ndarray | torch.Tensor, size: int | None) -> Scan:
    frames, meta = _frames_in_memory(image), getattr(image, "meta", {})
    values, geometry, count = frames.values, frames.geometry, frames.values.shape[-1]
    noted = tuple(json.loads(meta.get(CHANNELS_KEY, "[]")))
    if FILES_KEY in meta and count in (1, 3) and 0 <= values.min() <= values.max() <= 1:
        # `ScanReader` has scaled it for display, and a volume must not be windowed twice.
        pixels = np.rint(255 * geometry.upright(values)).astype(np.uint8)
        return Scan(squashed(pixels, size), replace(geometry, channels=noted if count == 3 else ()))
    if len(noted) == count or _are_channels(frames, meta):
        channels = noted if len(noted) == count else unnamed(count)
        return to_scan(Frames(values, replace(geometry, channels=channels)), size)
    scan = to_scan(frames, size)
    return Scan(scan.pixels, replace(geometry, channels=PERHAPS_COLOURS)) if count == 3 and geometry.is_volume else scan


def _are_channels(frames: Frames, meta: Mapping[str, Any]) -> bool:
    values, count = frames.values, frames.values.shape[-1]
    if not frames.geometry.is_volume:
        return count in (2, 4) and values.dtype != np.uint8 and not could_be_alpha(values[..., -1])
    if count == 3:  # MONAI keeps a NIfTI's header, in which colours never lie along the fourth axis.
        return bool(meta.get("dim", [0])[0] == 4) or not could_be_colours(values)
    return count > 1


def _frames_in_memory(image: np.ndarray | torch.Tensor) -> Frames:
    meta = getattr(image, "meta", {})
    affine = np.asarray(meta.get(MetaKeys.AFFINE, np.eye(4)), float)
    affine = LPS_TO_RAS @ affine if meta.get(MetaKeys.SPACE) == SpaceKeys.LPS else affine
    is_placed = affine.shape == (4, 4) and not np.array_equal(affine, np.eye(4))
    values = _channel_last(image, is_placed)
    is_volume = values.ndim == 4
    # MONAI's own readers give a picture as (W, H). The network must see it as it sees the file.
    columns_first = not is_volume and ImageMetaKey.FILENAME_OR_OBJ in meta and FILES_KEY not in meta
    affine = affine if is_placed else np.eye(4)
    if not (is_volume or columns_first):
        values, affine = values.swapaxes(0, 1), affine[:, [1, 0, 2, 3]]
    frames = (values if is_volume else values[:, :, None]).swapaxes(0, 2)
    geometry = Geometry(
        frames.shape[:3],
        is_volume,
        placement=affine if is_volume or meta else None,
        voxel_size=None if is_volume and is_placed else (0, 0, 0),
        columns_first=columns_first,
    )
    return Frames(frames, geometry)


def _channel_last(image: np.ndarray | torch.Tensor, is_placed: bool) -> np.ndarray:
    is_tensor = isinstance(image, torch.Tensor)
    array = convert_to_numpy(image) if is_tensor else np.asarray(image)
    read_as_volume = len(getattr(image, "meta", {}).get(MetaKeys.SPATIAL_SHAPE, ())) == 3
    match array.shape if array.dtype.kind in "biuf" else ():
        case (_, _):
            return array[..., None]
        case (1 | 2 | 3 | 4 as first, _, last) if is_tensor or (first in (1, 3) and last > 4):
            return np.moveaxis(array, 0, -1)
        case (_, _, last):
            return array if last <= 4 and not read_as_volume else array[..., None]
        case (1 | 2 | 3 | 4, second, _, _) if is_placed or second not in (1, 3):  # and not a batch of pictures
            return np.moveaxis(array, 0, -1)
    raise InputError(
        "an image must be an array of numbers, (H, W), (H, W, C) or (C, H, W) for a picture and (X, Y, Z) or "
        f"(1 to 4, X, Y, Z) for a volume, not {array.dtype} {array.shape}"
    )


def to_tensor(scan: Scan) -> torch.Tensor:
    """View a scan's pixels in MONAI's order: (C, H, W) for a picture, (C, H, W, D) for a volume."""
    tensor = torch.from_numpy(scan.pixels).permute(3, 1, 2, 0)
    return tensor if scan.geometry.is_volume else tensor[..., 0]


def to_pixels(tensor: torch.Tensor) -> np.ndarray:
    """Undo ``to_tensor``."""
    pixels = np.asarray(tensor)
    return pixels.reshape(*pixels.shape[:3], -1).transpose(3, 1, 2, 0)
