import copy

import pytest
import torch

from monai_fss.inference.unannotated import predict
from monai_fss.networks.prototype import Prototype
from tests.earlier import scene


def noise(spread):
    """The magnitude of complex noise, as in the air of an MR slice."""
    parts = torch.randn(2, 1, 1, 224, 224, generator=torch.Generator().manual_seed(0))
    return (spread * parts).norm(dim=0).byte()


BLANKS = torch.cat([noise(0), noise(0) + 128, noise(0) + 255, noise(2), noise(10)])


@pytest.mark.parametrize("supports", ["built in", "annotated", "unannotated"])
@torch.no_grad()
def test_padding_and_air_show_no_object(network, supports):
    network, spotted = copy.deepcopy(network), scene()
    if supports != "built in":
        network.prototype = Prototype.from_sums(network.summarise(spotted, spotted[:, :1] < 100))
        network.prototype.unannotated = supports == "unannotated"
    logits = predict(network, torch.cat([BLANKS.expand(-1, 3, -1, -1), spotted.flip(2)])).logits
    assert (logits.amax((1, 2, 3)) > 0).tolist() == [False] * len(BLANKS) + [True]
