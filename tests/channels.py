"""Volumes of several channels, whose object shows in only one."""

import nibabel
import numpy as np
from scipy import ndimage

AFFINE = np.diag([-1.0, -1.2, 4, 1])
SIDE = 64


def phantom(seed, count, shown=0, depth=2):
    """(X, Y, Z, C) values and the (X, Y, Z) mask. Each channel has its own range, texture and disc."""
    random = np.random.default_rng(seed)
    x, y, _ = np.indices((SIDE, SIDE, depth))
    discs = [
        np.hypot(x - random.uniform(12, 52), y - random.uniform(12, 52)) < random.uniform(7, 10) for _ in range(count)
    ]
    channels = []
    for number, disc in enumerate(discs):
        texture = ndimage.gaussian_filter(random.normal(size=disc.shape), 4)
        channels.append(10.0**number * (300 + 100 * disc + 12 * texture / texture.std() + random.normal(0, 4, x.shape)))
    return np.stack(channels, -1).astype(np.float32), discs[shown].astype(np.uint8)


def save(path, voxels, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, affine), path)
    return path


def save_apart(folder, case, voxels):
    """As nnU-Net keeps an image."""
    return [save(folder / f"{case}_{n:04d}.nii.gz", voxels[..., n]) for n in range(voxels.shape[-1])]
