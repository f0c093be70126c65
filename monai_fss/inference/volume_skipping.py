"""Which slices of a volume can do without the network, because their two neighbours show all that they do."""

import numpy as np
from scipy import ndimage
from torch import Tensor

from monai_fss.metrics.overlap import compute_dsc

PICTURE_SIZE, TOKEN_SIZE = 112, 7
# A slice's news is how far it differs from its neighbours' mean, in grey levels, over the token where it differs most.
MOST_NEWS = 32
MOST_NEWS_RATIO = 1.5  # to either neighbour's. What lies in one slice alone makes it 2, however faint
LEAST_OVERLAP = 0.8  # DSC between the neighbours' masks


def plain_slices(greys: Tensor) -> list[int]:
    """Return the odd slices of (D, s, s) uint8 pictures, of ``PICTURE_SIZE``, that have next to no news."""
    pictures = greys.numpy()
    news = [_news(pictures, index) for index in range(len(pictures))]
    return [
        index
        for index in range(1, len(pictures) - 1, 2)
        if news[index] <= min(MOST_NEWS, MOST_NEWS_RATIO * news[index - 1], MOST_NEWS_RATIO * news[index + 1])
    ]


def masks_agree(below: Tensor, above: Tensor) -> bool:
    """Whether two slices' (L, s, s) logits give each label nearly the same mask, or none."""
    return bool((compute_dsc(below[None] > 0, above[None] > 0) >= LEAST_OVERLAP).all())


def _news(pictures: np.ndarray, index: int) -> float:
    below, own, above = pictures.take([index - 1, index, index + 1], axis=0, mode="clip").astype(np.float32)
    return float(np.abs(ndimage.uniform_filter(own - (below + above) / 2, TOKEN_SIZE)).max())
