"""Reading and comparing masks without the product's own code."""

import numpy as np
import torch
from PIL import Image


def dice(first, second):
    first, second = np.asarray(first) != 0, np.asarray(second) != 0
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def picture(path):
    with Image.open(path) as image:
        return np.array(image)


def ellipsoid(shape, centre=(0, 0, 0), radii=(0.6, 0.3, 0.45)):
    axes = np.meshgrid(*(np.linspace(1 / n - 1, 1 - 1 / n, n) for n in shape), indexing="ij")
    return torch.from_numpy(sum(((x - c) / r) ** 2 for x, c, r in zip(axes, centre, radii, strict=True)) < 1)
