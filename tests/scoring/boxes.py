"""Masks whose overlaps can be worked out by hand."""

import numpy as np


def box(start, stop, value=255):
    """A 20 x 30 mask whose object is ten rows of these columns."""
    mask = np.zeros((20, 30), np.uint8)
    mask[5:15, start:stop] = value
    return mask


EMPTY = box(0, 0)
