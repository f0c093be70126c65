"""An image as the page shows it: upright as in the report, and with its slices in the order of the file."""

from typing import Any

import numpy as np
from imagecodecs import jpeg8_encode, png_encode
from nibabel.orientations import inv_ornt_aff

from monai_fss.io.geometry import LPS_TO_RAS, Geometry
from monai_fss.io.images.itk_geometry import itk_affine
from monai_fss.label.grid import Grid

MOST_LOSSLESS = 8_000_000  # bytes of pixels; PNG takes too long for more


def upright_grid(geometry: Geometry) -> Grid:
    """The voxels whose x runs to the right of the screen, y down it, and z through the slices."""
    steps = geometry.upright_to_source[:3, 2::-1]  # the file's axes by (W, H, D)
    axes = np.abs(steps).argmax(axis=1)
    turn = np.c_[axes, np.where(axes == 2, 1, steps.sum(axis=1))].astype(int)
    affine = itk_affine(geometry) @ inv_ornt_aff(turn, geometry.stored_shape[::-1])
    return Grid(geometry, affine, turn, is_clients_own=True)


def describe(geometry: Geometry) -> dict[str, Any]:
    """The size and proportions of the `upright_grid`, and its place in LPS for the header of a NRRD."""
    depth, height, width = geometry.shape
    down, across = geometry.plane_spacing or (1, 1)
    *directions, origin = (LPS_TO_RAS @ upright_grid(geometry).affine)[:3].T.tolist()
    shape = {"width": width, "height": height, "depth": depth}
    return {**shape, "aspect": width * across / (height * down), "directions": directions, "origin": origin}


def encode_slices(pixels: np.ndarray, geometry: Geometry) -> tuple[list[bytes], str]:
    """Each slice of a scan's (D, H, W, C) pixels as a picture's file, and their media type."""
    order = -1 if geometry.upright_to_source[:3, 0].min() < 0 else 1
    planes = map(np.ascontiguousarray, (pixels[..., 0] if pixels.shape[-1] == 1 else pixels)[::order])
    if pixels.size <= MOST_LOSSLESS:
        return [bytes(png_encode(plane, level=1)) for plane in planes], "image/png"
    return [bytes(jpeg8_encode(plane, level=95)) for plane in planes], "image/jpeg"
