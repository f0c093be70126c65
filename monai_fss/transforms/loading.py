"""From a file or an array to the network's input."""

import os
import zlib
from typing import Self

import numpy as np
import torch
from monai.utils import ImageMetaKey, MetaKeys, SpaceKeys, convert_to_numpy

from monai_fss.errors import InputError
from monai_fss.io.folders.sources import Source
from monai_fss.io.geometry import LPS_TO_RAS, Geometry
from monai_fss.io.guards import naming
from monai_fss.io.images.frames import Frames
from monai_fss.io.images.reading import Scan, read_image, scan_from_array, to_scan
from monai_fss.io.monai_io import FILES_KEY

Image = str | os.PathLike[str] | Source | Scan | np.ndarray | torch.Tensor


def load_scan(image: Image, size: int | None) -> Scan:
    """Return any kind of image as slices of ``size`` x ``size``, or of their own size.

    In memory, a picture is (H, W), (H, W, C) or (C, H, W), and a volume (X, Y, Z) or (C, X, Y, Z). A volume is turned
    upright by the affine of a ``MetaTensor``, and otherwise taken to be in RAS order, as MONAI takes it.
    """
    if isinstance(image, str | os.PathLike | Source):
        return read_image(image, size)
    if not isinstance(image, Scan):
        with naming("the array"):
            frames = _frames_in_memory(image)
            if FILES_KEY not in getattr(image, "meta", {}) or not 0 <= frames.values.min() <= frames.values.max() <= 1:
                return to_scan(frames, size)
        # `ScanReader` has scaled it for display, and a volume must not be windowed twice.
        image = Scan(np.rint(255 * frames.geometry.upright(frames.values)).astype(np.uint8), frames.geometry)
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
        case (1 | 3, second, _, _) if is_placed or second not in (1, 3):  # and not a batch of pictures
            return np.moveaxis(array, 0, -1)
    raise InputError(
        "an image must be an array of numbers, (H, W), (H, W, C) or (C, H, W) for a picture and (X, Y, Z) or "
        f"(1 or 3, X, Y, Z) for a volume, not {array.dtype} {array.shape}"
    )


def to_tensor(scan: Scan) -> torch.Tensor:
    """View a scan's pixels in MONAI's order: (C, H, W) for a picture, (C, H, W, D) for a volume."""
    tensor = torch.from_numpy(scan.pixels).permute(3, 1, 2, 0)
    return tensor if scan.geometry.is_volume else tensor[..., 0]


def to_pixels(tensor: torch.Tensor) -> np.ndarray:
    """Undo ``to_tensor``."""
    pixels = np.asarray(tensor)
    return pixels.reshape(*pixels.shape[:3], -1).transpose(3, 1, 2, 0)
