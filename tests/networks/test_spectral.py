import numpy as np
import pytest
import scipy.linalg
import torch

from monai_fss.networks import SpectralPartition
from monai_fss.networks.spectral import fiedler_vector, field_of_view, mask_boxes, tie_rim
from monai_fss.training.synthetic.skin import lesion_image
from tests.masks import dice


@pytest.fixture(scope="module")
def lesions(network):
    pixels, masks = zip(*(lesion_image(seed) for seed in range(3)), strict=True)
    images = torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2)
    return images, masks, network.encoder(images)


def dense_fiedler(affinity):
    weights = affinity.double().numpy()
    degree = np.diag(weights.sum(1))
    root = scipy.linalg.fractional_matrix_power(degree, -0.5)
    return scipy.linalg.eigh(root @ (degree - weights) @ root, subset_by_index=[1, 1])[1][:, 0]


@pytest.mark.parametrize("seed", range(5))
def test_power_iteration_agrees_with_a_dense_solver_on_random_graphs(seed):
    generator = torch.Generator().manual_seed(seed)
    points = torch.randn(60, 2, generator=generator) * torch.tensor([2, 0.7])
    affinity = torch.exp(-torch.cdist(points, points).square() / 2)
    found = fiedler_vector(affinity[None], torch.randn(1, 60, generator=generator), 3000)[0]
    assert abs(found.numpy() @ dense_fiedler(affinity)) > 0.9999


def test_both_rules_agree_with_a_dense_solver_on_real_features(lesions):
    images, _, levels = lesions
    paper = SpectralPartition("paper", grid=16, steps=1000)
    for found, affinity in zip(paper(levels, images).fiedler, paper.affinity(levels), strict=True):
        assert abs(found.flatten().numpy() @ dense_fiedler(affinity)) > 0.999
        assert (found > 0).sum() <= (found < 0).sum()

    rim = torch.nn.functional.pad(torch.zeros(3, 14, 14), (1, 1, 1, 1), value=1).flatten(1)
    colour = torch.nn.functional.adaptive_avg_pool2d(images.float(), 16).flatten(2).transpose(1, 2)
    tied = tie_rim(SpectralPartition(grid=16).affinity(levels[-1:], colour), rim)
    for found, affinity in zip(fiedler_vector(tied, 1 - rim, 1000), tied, strict=True):
        assert abs(found.numpy() @ dense_fiedler(affinity)) > 0.999


def test_the_default_rule_finds_a_lesion_whatever_else_is_in_the_batch(lesions):
    images, truths, levels = lesions
    together = SpectralPartition()(levels, images)
    assert not together.doubtful.any()
    assert torch.equal(together.mask, SpectralPartition()(levels, images).mask)
    for index, truth in enumerate(truths):
        alone = SpectralPartition()([level[index, None] for level in levels], images[index, None])
        assert dice(alone.mask[0].numpy(), together.mask[index].numpy()) > 0.995
        assert dice(alone.mask[0].numpy(), truth) > 0.85


@pytest.mark.parametrize("rule", ["default", "paper"])
def test_a_blank_image_has_no_object(network, rule):
    images = torch.tensor([0, 128, 255], dtype=torch.uint8).view(3, 1, 1, 1).expand(3, 3, 224, 224)
    found = SpectralPartition(rule)(network.encoder(images), images)
    assert found.doubtful.all()
    assert not found.mask.any() and not found.box.any() and not found.fiedler.any()


def test_a_lens_is_outside_the_field_of_view_and_a_dark_lesion_is_inside():
    radius = np.hypot(*(np.indices((112, 112)) - 55.5))
    view = field_of_view(np.where((radius > 60) | (radius < 20), 5.0, 70.0))
    assert view[radius < 50].all()
    assert not view[radius > 60].any()


def test_boxes():
    masks = torch.zeros(2, 10, 12, dtype=torch.bool)
    masks[0, 2:5, 7:12] = True
    assert mask_boxes(masks).tolist() == [[7, 2, 12, 5], [0, 0, 0, 0]]
