"""Reading and comparing masks without the product's own code."""

import numpy as np
from PIL import Image


def dice(first, second):
    first, second = np.asarray(first) != 0, np.asarray(second) != 0
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def picture(path):
    with Image.open(path) as image:
        return np.array(image)
