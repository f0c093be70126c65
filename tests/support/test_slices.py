import numpy as np
import pytest
import torch

from monai_fss.inference.inferer import FewShotInferer
from monai_fss.support.support_set import load_support
from tests.masks import dice

pytestmark = pytest.mark.slow

DEPTH = 41


def phantom(radii, size=224):
    """(D, size, size) noisy slices of a body, with a bright disc of each radius, and the discs."""
    distance = np.hypot(*(np.indices((size, size)) / size - 0.5))
    discs = distance < np.asarray(radii)[:, None, None]
    noise = np.random.default_rng(0).normal(0, 2, discs.shape)
    return torch.from_numpy((20 + 70 * (distance < 0.45) + 100 * discs + noise).astype(np.uint8)), discs


@pytest.fixture
def segment(toy):
    """Gives a volume's mask, and how many slices the encoder saw."""
    pictures, discs = phantom([0.2])
    network = load_support(toy(), [(pictures[0].numpy(), discs[0])]).network
    # Untrained, it is never sure, and the neighbours outvote a slice that is in doubt.
    network.decoder.register_forward_hook(lambda _, __, decoded: decoded._replace(outline=2.5 * decoded.outline))

    def run(slices):
        network.encoder.fast, network.encoder.encoded = True, 0
        logits = FewShotInferer()(slices.reshape(len(slices), -1, 224, 224).movedim(0, 3)[None], network)
        return logits.as_tensor()[0, 0].permute(2, 0, 1) > 0, network.encoder.encoded

    return run


def test_the_network_sees_every_slice_however_alike_they_are(segment):
    assert segment(phantom([0.2] * DEPTH)[0])[1] == DEPTH


@pytest.mark.parametrize("first", [6, 7])
@pytest.mark.parametrize("thickness", [1, 2, 5])
def test_an_object_keeps_its_first_and_last_slice(segment, first, thickness):
    slices, discs = phantom(0.2 * np.isin(np.arange(DEPTH), range(first, first + thickness)))
    assert segment(slices)[0].any((1, 2)).tolist() == discs.any((1, 2)).tolist()


def test_the_shipped_network_keeps_an_object_that_lies_in_one_slice(shipped):
    pictures, discs = phantom([0.2])
    load_support(shipped, [(pictures[0].numpy(), discs[0])])
    logits = FewShotInferer()(phantom([0, 0, 0.2, 0, 0])[0].movedim(0, 2)[None, None], shipped)
    assert dice(logits.numpy()[0, 0, ..., 2] > 0, discs[0]) > 0.9
