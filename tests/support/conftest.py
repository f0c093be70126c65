import numpy as np
import pytest
import torch
from torch import nn

from monai_fss.io.images.reading import scan_from_array
from monai_fss.networks.segnet import FewShotSegNet
from tests.encoders import ColourEncoder


@pytest.fixture
def toy():
    """Makes networks with a colour encoder, a blank built-in prototype, and a decoder that passes the response on."""

    def make():
        torch.manual_seed(0)
        network = FewShotSegNet(ColourEncoder()).eval()
        nn.init.zeros_(network.decoder.head[-1].bias)
        for draft in network.decoder.drafts:
            nn.init.zeros_(draft.bias)
        nn.init.zeros_(network.decoder.presence[-1].weight)
        nn.init.constant_(network.decoder.presence[-1].bias, 10)
        return network

    return make


@pytest.fixture
def shipped(network):
    """The shipped network, with a prototype and a decoder that a test may replace."""
    return network.with_prototype(network.prototype)


@pytest.fixture
def shapes():
    """Makes a picture with a red disc and a blue square, and the masks of the two."""

    def make(seed):
        rng = np.random.default_rng(seed)
        rows, columns = np.indices((96, 128))
        disc = np.hypot(rows - rng.integers(35, 60), columns - rng.integers(28, 40)) < 22
        square = np.maximum(abs(rows - rng.integers(35, 60)), abs(columns - rng.integers(90, 100))) < 18
        pixels = rng.integers(110, 130, (96, 128, 3)).astype(np.uint8)
        pixels[disc], pixels[square] = (220, 40, 40), (40, 40, 220)
        return scan_from_array(pixels), disc.astype(np.uint8), square.astype(np.uint8)

    return make
