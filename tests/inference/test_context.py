"""What the inferer adds to single views: a slice's neighbours, and doubt where supports lack the object."""

import copy

import pytest
import torch

from monai_fss.inference.inferer import FewShotInferer
from monai_fss.inference.volumes.slices import predict_slices
from monai_fss.networks.evidence import gather_evidence
from monai_fss.networks.head import Prediction
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.segnet import FewShotSegNet
from tests.encoders import ColourEncoder


def discs(radii):
    rows, columns = torch.meshgrid(torch.arange(224.0), torch.arange(224.0), indexing="ij")
    masks = (torch.hypot(rows - 100, columns - 120) < torch.tensor(radii).view(-1, 1, 1))[:, None]
    noise = torch.rand(len(radii), 3, 224, 224, generator=torch.Generator().manual_seed(0))
    return 0.1 * noise + 0.6 * masks + 0.2 * rows / 224, masks


@pytest.fixture
def taught(network):
    taught = FewShotSegNet(ColourEncoder(), copy.deepcopy(network.decoder)).eval()
    taught.prototype = Prototype.from_sums(taught.summarise(*discs([70])))
    return taught


@torch.no_grad()
def test_a_slice_sees_its_two_neighbours_whatever_the_batch(taught):
    slices, _ = discs([30, 45, 60, 70, 40])

    responses = gather_evidence(taught.encode(slices), slices, taught.prototype)[0].responses[:, :, :4]
    expected = torch.stack([responses[[0, 0, 1, 2, 3]], responses[[1, 2, 3, 4, 4]]], 2)
    taught.decode = lambda levels, views, prototype, neighbours: neighbours
    for step in (1, 2, 5):
        given = torch.cat([neighbours for neighbours, _ in predict_slices(taught, slices, step)])
        torch.testing.assert_close(given, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("absent_share", "expected_dsc", "is_found"),
    [(0, 0.05, True), (0.2, 0.3, False), (0.2, 0.45, True), (0.9, 0.45, False), (0.9, 0.55, True)],
)
def test_supports_that_lack_the_object_make_a_poor_outline_absent(taught, absent_share, expected_dsc, is_found):
    quality = torch.tensor([[expected_dsc]]).logit()
    taught.predict = lambda _: Prediction(torch.ones(1, 1, 224, 224), torch.ones(1, 1), quality, torch.ones(1))
    taught.prototype.context[:, 2], taught.prototype.close = absent_share**0.5, 1.0
    assert bool((FewShotInferer()(discs([70])[0], taught) > 0).any()) == is_found
