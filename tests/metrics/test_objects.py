import tracemalloc

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import pdist
from skimage.measure import find_contours, label, regionprops

from monai_fss.metrics import measure_objects


def diameter(plane, pixel):
    return pdist(np.concatenate(find_contours(np.pad(plane, 1), 0.5)) * pixel).max() if plane.any() else 0


@pytest.mark.parametrize("seed", range(24))
def test_objects_equal_scikit_images(seed, monkeypatch):
    monkeypatch.setattr("monai_fss.metrics.runs._PIXELS_AT_ONCE", 100)
    generator = np.random.default_rng(seed)
    shape = tuple(generator.integers(1, 40, 2)) if seed % 2 else tuple(generator.integers(2, 14, 3))
    field = ndimage.gaussian_filter(generator.normal(size=shape), seed % 3)
    mask = np.array([7, 0, 300, 5])[np.digitize(field, np.quantile(field, [0.15, 0.7, 0.95]))]
    spacing, labels = generator.uniform(0.3, 3, len(shape)), {300: "a", 7: "b", 9: "absent"}

    for value, found in zip(labels, measure_objects(mask, spacing, labels), strict=True):
        regions = regionprops(label(mask == value))
        planes = [region.image.reshape(-1, *region.image.shape[-2:]) for region in regions]
        assert found["voxels"].tolist() == [region.area for region in regions]
        assert found["centre"] == pytest.approx(np.reshape([region.centroid for region in regions], (-1, len(shape))))
        assert found["area_px"].tolist() == [each.sum((1, 2)).max() for each in planes]
        for unit, pixel in (("px", 1), ("mm", spacing[-2:])):
            expected = [max(diameter(plane, pixel) for plane in each) for each in planes]
            assert found[f"diameter_{unit}"] == pytest.approx(expected, abs=1e-3)
        size = found["volume_mm3" if len(shape) == 3 else "area_mm2"]
        assert size == pytest.approx([region.area for region in regionprops(label(mask == value), spacing=spacing)])


def test_each_voxel_may_have_its_own_volume():
    generator = np.random.default_rng(0)
    mask, volumes = generator.random((5, 9, 11)) > 0.9, generator.random((5, 9, 11))
    mask[2] = False
    (found,), (numbered, count) = measure_objects(mask, (1, 1, 1), None, volumes), label(mask, return_num=True)
    assert found["volume_mm3"] == pytest.approx(ndimage.sum_labels(volumes, numbered, np.arange(count) + 1))


def test_a_slide_of_100_000_objects_needs_less_memory_than_their_label_image():
    cell = np.hypot(*np.indices((31, 31)) - 15) < 8
    mask = np.pad(np.tile(cell, (320, 320)), 40)
    tracemalloc.start()
    (found,) = measure_objects(mask)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found["area_px"].tolist() == [cell.sum()] * 320**2
    assert found["centre"][-1].tolist() == [10_000 - 40 - 16] * 2
    assert peak < mask.size * np.int32().nbytes
