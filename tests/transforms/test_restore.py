import numpy as np
import pytest
import torch
from scipy import ndimage

from monai_fss.transforms.restore import clean_up, restore_mask


def blobs(seed, shape):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), (0, 2, 2, 0)[: len(shape)])
    return (noise / noise.std() * 3 - 4).astype(np.float32)


@pytest.mark.parametrize("seed", range(12))
def test_restored_mask_is_the_whole_map_enlarged_and_cut(seed):
    height, width = np.random.default_rng(seed).integers(9, 400, 2)
    logits = blobs(seed, (1, 28, 28))
    enlarged = torch.nn.functional.interpolate(
        torch.from_numpy(logits)[None], (height, width), mode="bilinear", antialias=True
    )[0].numpy()
    mask = restore_mask(logits, (1, height, width), [255])
    decided = abs(enlarged) > 1e-3
    assert mask.dtype == np.uint8
    assert np.array_equal(mask[decided], 255 * (enlarged > 0)[decided])


def test_labels_that_share_a_pixel_make_it_an_object_of_the_likeliest():
    probabilities = torch.tensor([[[0.3, 0.1, 0.9]], [[0.4, 0.2, 0.6]]])
    assert restore_mask(probabilities.logit(), (1, 1, 3), [128, 300]).tolist() == [[[300, 0, 128]]]


def test_a_volume_is_restored_slice_by_slice():
    logits = blobs(0, (2, 16, 16, 3))
    mask = restore_mask(logits, (3, 40, 50), [1, 2])
    for index in range(3):
        assert np.array_equal(mask[index], restore_mask(logits[..., index], (1, 40, 50), [1, 2])[0])
    assert set(np.unique(mask)) == {0, 1, 2}


@pytest.mark.parametrize("seed", range(8))
def test_clean_up_leaves_fewer_and_solid_pieces_only_where_flagged(seed):
    logits = blobs(seed, (1, 48, 48)) + 3
    before = logits.copy()
    mask = restore_mask(clean_up(logits, [True]), (1, 48, 48))[0] > 0
    assert 0 < ndimage.label(mask)[1] < ndimage.label(logits[0] > 0)[1]
    assert np.array_equal(ndimage.binary_fill_holes(mask), mask)
    assert np.array_equal(logits, before)
    assert np.array_equal(clean_up(logits, [False]), before)


def test_clean_up_keeps_a_second_object_and_drops_a_faint_patch():
    logits = np.full((1, 9, 20), -8, np.float32)
    logits[0, 1:8, 1:8], logits[0, 3:6, 9:12], logits[0, 2:7, 13:19] = 12, 3, 1
    assert (clean_up(logits, [True])[0, 4, [4, 10, 15]] > 0).tolist() == [True, True, False]


def test_clean_up_keeps_a_nucleus_inside_its_cytoplasm():
    logits = np.full((2, 9, 9), -8, np.float32)
    logits[0, 1:8, 1:8] = 8
    logits[:, 4, 4] = -8, 8
    logits[0, 2, 2] = -8
    mask = restore_mask(clean_up(logits, [True, True]), (1, 9, 9), [128, 255])[0]
    assert (mask[4, 4], mask[2, 2], mask[0, 0]) == (255, 128, 0)
