"""From a file or an array to the network's input."""

import os

import numpy as np
import torch

from monai_fss.io.folders.sources import Source
from monai_fss.io.images.reading import Scan, read_image, scan_from_array

Image = str | os.PathLike[str] | Source | Scan | np.ndarray


def load_scan(image: Image, size: int) -> Scan:
    """Return any kind of image as slices of ``size`` x ``size``."""
    if isinstance(image, str | os.PathLike | Source):
        return read_image(image, size)
    if not isinstance(image, Scan):
        return scan_from_array(np.asarray(image), size)
    if image.pixels.shape[1:3] == (size, size):
        return image
    return Scan(np.concatenate([scan_from_array(plane, size).pixels for plane in image.pixels]), image.geometry)


def to_tensor(scan: Scan) -> torch.Tensor:
    """View a scan's pixels in MONAI's order: (C, H, W) for a picture, (C, H, W, D) for a volume."""
    tensor = torch.from_numpy(scan.pixels).permute(3, 1, 2, 0)
    return tensor if scan.geometry.is_volume else tensor[..., 0]


def to_pixels(tensor: torch.Tensor) -> np.ndarray:
    """Undo ``to_tensor``."""
    return (tensor if tensor.ndim == 4 else tensor[..., None]).permute(3, 1, 2, 0).numpy()
