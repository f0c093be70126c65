import copy

import pytest
import torch

from monai_fss.inference.unannotated import predict
from monai_fss.networks.head import head, is_blank
from monai_fss.networks.prototype import Prototype


def noise(spread):
    """The magnitude of complex noise, as in the air of an MR slice."""
    parts = torch.randn(2, 1, 1, 224, 224, generator=torch.Generator().manual_seed(0))
    return (spread * parts).norm(dim=0).byte()


BLANKS = torch.cat([noise(0), noise(0) + 128, noise(0) + 255, noise(2), noise(10)])


@pytest.mark.parametrize("unannotated", [False, True])
@torch.no_grad()
def test_padding_and_air_show_no_object_even_to_a_prototype_that_sees_one_everywhere(network, unannotated):
    eager = Prototype()
    eager.offset.fill_(1)
    eager.unannotated = unannotated
    network = copy.deepcopy(network)
    network.prototype = eager
    spotted = noise(2)
    spotted[..., 100:120, 100:120] += 20
    images = torch.cat([BLANKS, spotted])
    for logits in (predict(network, images).logits, head(network.encoder(images), images, eager, network.decoder)[0]):
        assert (logits.amax((1, 2, 3)) > 0).tolist() == [False] * len(BLANKS) + [True]


@pytest.mark.parametrize("differs_in", ["lightness", "hue", "grain"])
def test_a_faint_object_is_not_blank(differs_in):
    image = torch.full((1, 3, 224, 224), 100.0)
    change = {"lightness": 8, "hue": torch.tensor([8, -8, 0]).view(3, 1, 1), "grain": torch.tensor([8, -8]).repeat(15)}
    assert is_blank(image / 255)
    image[..., 50:80, 50:80] += change[differs_in]
    assert not is_blank(image / 255)
