import numpy as np
import pytest
import torch
from scipy import ndimage

from monai_fss.networks import FewShotDecoder
from monai_fss.networks.pixels import BASIS, NEAR, NEAR_GAIN, PENALTY, pixel_moments, solve_pixels


def solved(basis, masks):
    return solve_pixels(*(each.double().sum(0, keepdim=True) for each in pixel_moments(basis, masks)))


@pytest.mark.parametrize("seed", range(3))
def test_the_read_out_is_weighted_least_squares_round_the_object(seed):
    rng = np.random.default_rng(seed)
    masks = ndimage.gaussian_filter(rng.normal(size=(3, 96, 96)), (0, 4, 4)) > 0.1
    cells = np.stack([masks[:, row::2, column::2] for row in (0, 1) for column in (0, 1)], -1).astype(float)
    basis = rng.normal(size=(3, 48, 48, BASIS)) + cells @ rng.normal(size=(4, BASIS)) / 4
    readout, context = solved(torch.from_numpy(basis).permute(0, 3, 1, 2), torch.from_numpy(masks).float()[:, None])

    share = cells.mean(-1)
    nearby = ndimage.uniform_filter(share, (1, NEAR, NEAR), mode="constant")
    weight = np.maximum(share, np.clip(NEAR_GAIN * nearby, 0, 1)).reshape(-1, 1)
    assert weight.min() < 0.01
    root, targets = np.sqrt(weight / weight.sum()), 2 * cells.reshape(-1, 4) - 1
    rows = np.hstack([basis.reshape(-1, BASIS), np.ones_like(root)])
    design = np.vstack([root * rows, PENALTY**0.5 * np.eye(BASIS, BASIS + 1)])
    expected = np.linalg.lstsq(design, np.vstack([root * targets, np.zeros((BASIS, 4))]))[0]
    np.testing.assert_allclose(readout[0].T, expected, atol=1e-4)
    centred = targets - (root**2 * targets).sum(0)
    explained = (root**2 * centred * (rows @ expected)).sum() / (root**2 * centred**2).sum()
    assert context[0, 0] == pytest.approx(explained, abs=1e-4)


def test_a_line_is_less_round_and_thinner_than_a_disc():
    rows, columns = np.indices((224, 224))
    shapes = np.hypot(rows - 112, columns - 112) < 60, abs(rows - 100.5) < 1
    basis = torch.zeros(1, BASIS, 112, 112)
    disc, line = (solved(basis, torch.from_numpy(shape).float()[None, None])[1][0] for shape in shapes)
    assert disc[1] > 0.8 and line[1] < 0.2 and disc[2] > 4 * line[2]


def test_supports_with_no_object_give_no_evidence():
    readout, context = solved(torch.rand(2, BASIS, 16, 16), torch.zeros(2, 1, 32, 32))
    assert not readout.any() and not context.any()


@torch.no_grad()
def test_a_views_features_depend_on_neither_its_batch_nor_the_mode():
    torch.manual_seed(0)
    decoder, views = FewShotDecoder(), torch.rand(3, 3, 56, 56)
    together = decoder.train().pixel_basis(views)
    assert decoder.pixels.training
    torch.testing.assert_close(decoder.eval().pixel_basis(views[:1]), together[:1])


def test_a_label_that_no_view_shows_adds_nothing_to_the_pixels_sums(network):
    image, masks = torch.rand(1, 3, 64, 64), torch.zeros(1, 2, 64, 64)
    masks[0, 0, 20:40, 20:40] = 1
    both, one = (network.summarise(image, each, augment=False) for each in (masks, masks[:, :1]))
    assert torch.equal(both.pixels[:1], one.pixels) and one.pixels.any() and not both.pixels[1].any()
