import math

import numpy as np
import pytest
import torch
from monai.metrics import compute_hausdorff_distance
from scipy import ndimage
from scipy.spatial.distance import cdist
from skimage.draw import disk
from skimage.measure import find_contours, regionprops

from monai_fss.data import Geometry
from monai_fss.metrics import compute_hd95, measure
from monai_fss.metrics.size import size_columns


def blobs(generator, shape):
    field = ndimage.gaussian_filter(generator.normal(size=shape), 2)
    return field > np.quantile(field, generator.uniform(0.2, 0.95))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", range(20))
def test_hd95_equals_monai_and_all_pairs(seed):
    generator = np.random.default_rng(seed)
    shape = (9, 14, 11) if seed % 2 else (40, 31)
    spacing = tuple(generator.uniform(0.3, 3, len(shape)).tolist()) if seed % 4 < 2 else None
    masks = blobs(generator, shape), blobs(generator, shape)

    distances = cdist(*(np.argwhere(mask & ~ndimage.binary_erosion(mask)) * (spacing or 1) for mask in masks))
    by_pairs = max(np.percentile(distances.min(axis), 95) for axis in (0, 1))
    by_monai = compute_hausdorff_distance(
        *(torch.tensor(mask)[None, None] for mask in masks), include_background=True, percentile=95, spacing=spacing
    )
    assert compute_hd95(*masks, spacing) == pytest.approx(by_pairs)
    assert compute_hd95(*masks, spacing) == pytest.approx(by_monai.item(), rel=1e-5)


def test_hd95_of_a_miss_is_the_diagonal():
    empty, full = np.zeros((4, 9), bool), np.ones((4, 9), bool)
    assert compute_hd95(empty, empty) == 0
    assert compute_hd95(empty, full, (2, 1)) == compute_hd95(full, empty, (2, 1)) == 10


@pytest.mark.parametrize("seed", range(10))
def test_size_equals_scikit_image(seed):
    generator = np.random.default_rng(seed)
    mask = np.zeros((60, 80), np.uint8)
    for _ in range(3):
        mask[disk(generator.uniform(15, 45, 2), generator.uniform(3, 14))] = 255
    outline = np.concatenate(find_contours(mask > 0, 0.5))
    sizes = measure(mask, (0.5, 0.2))
    for unit, pixel in (("px", (1, 1)), ("mm", (0.5, 0.2))):
        assert sizes[f"diameter_{unit}"] == pytest.approx(cdist(outline * pixel, outline * pixel).max(), abs=1e-3)
    assert sizes["area_px"] == regionprops(mask)[0].area
    assert sizes["area_mm2"] == pytest.approx(regionprops(mask, spacing=(0.5, 0.2))[0].area)


def test_size_of_each_label_in_a_volume():
    mask = np.zeros((3, 10, 20), np.uint8)
    mask[0, 2, 3:13] = 7
    mask[1, 2:6, 3:6] = 7
    labels = {7: "liver", 9: "spleen"}
    sizes = measure(mask, (5, 2, 0.5), labels)
    assert list(sizes) == size_columns(labels)
    assert list(sizes.values()) == pytest.approx([12, 10, 12, math.hypot(8, 1), 110, 0.11, 0, 0, 0, 0, 0, 0], abs=1e-3)


def test_size_without_spacing_has_no_millimetres():
    assert list(measure(np.ones((1, 1, 1))).values()) == [1, 1, None, None, None, None]


def test_a_cine_has_an_area_and_no_volume():
    cine = Geometry((3, 1, 10), is_volume=True, pixel_spacing=(0.5, 0.2))
    assert cine.spacing is None
    assert list(measure(np.ones(cine.shape), cine.plane_spacing).values()) == pytest.approx([10, 10, 1, 2, None, None])


def test_a_microscopes_diameter_is_not_rounded_away():
    assert measure(np.ones((1, 7)), (0.0002, 0.0002))["diameter_mm"] == pytest.approx(0.0014)
