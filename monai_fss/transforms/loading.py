"""From a file or an array to the network's input."""

import os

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


def load_scan(image: Image, size: int) -> Scan:
    """Return any kind of image as slices of ``size`` x ``size``.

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
    if image.pixels.shape[1:3] == (size, size):
        return image
    return Scan(np.concatenate([scan_from_array(plane, size).pixels for plane in image.pixels]), image.geometry)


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
