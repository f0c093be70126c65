"""Volumes whose objects are known."""

import numpy as np

from monai_fss.inference.drawn.drawing import Drawing
from monai_fss.io.geometry import Geometry

SHAPE = (20, 44, 56)
SPACING = (2.0, 1.0, 1.0)


def ball(centre=(10, 20, 18), radius=11, shape=SHAPE, spacing=SPACING):
    """Its centre is in voxels, and its radius in millimetres."""
    offsets = (np.indices(shape).T - centre) * spacing
    return (np.linalg.norm(offsets, axis=-1) < radius).T


def pixels_of(labels):
    """(D, H, W) bytes in which each of 0, 1 and 2 has its own level."""
    noise = np.random.default_rng(0).normal(0, 4, labels.shape)
    return (np.take([50, 200, 125], labels.astype(int)) + noise).astype(np.uint8)


def only(mask, *indices, axis=0):
    """The mask on some of its slices alone."""
    kept = np.zeros_like(mask)
    np.moveaxis(kept, axis, 0)[list(indices)] = np.moveaxis(mask, axis, 0)[list(indices)]
    return kept


def drawing_of(labels, drawn, spacing=SPACING):
    geometry = Geometry(labels.shape, True, voxel_size=spacing)
    return Drawing(pixels_of(labels)[..., None], drawn.astype(np.uint16), geometry)
