import numpy as np
from scipy import ndimage
from skimage.draw import disk

from monai_fss import Segmenter
from tests.masks import dice


def slide(seed):
    """150 dark cells of 18 pixels, none touching, on 768 x 768 pixels."""
    rng, mask = np.random.default_rng(seed), np.zeros((768, 768), np.uint8)
    for place in rng.choice(16 * 16, 150, replace=False):
        mask[disk(48 * np.array(divmod(place, 16)) + rng.integers(12, 37, 2), 9)] = 1
    pixels = np.where(mask[..., None], (90, 50, 140), (230, 200, 215)) + rng.normal(0, 5, (768, 768, 3))
    return pixels.clip(0, 255).astype(np.uint8), mask


def test_each_of_many_small_cells_is_found_from_one_support():
    pixels, truth = slide(1)
    mask = Segmenter([slide(0)], device="cpu")(pixels).mask
    cells, count = ndimage.label(truth)
    assert count == 150 and ndimage.mean(mask, cells, range(1, 151)).min() > 0.5
    assert ndimage.label(mask)[1] == 150 and dice(mask, truth) > 0.85
