from functools import partial

import pytest
import torch
from scipy import ndimage

from monai_fss import Segmenter
from monai_fss.networks.earlier.decoder import EarlierDecoder
from monai_fss.support import finetune as tuning
from monai_fss.support.support_set import SupportSet, load_support
from tests.masks import dice
from tests.pretend_gpu import pretend_gpu


@pytest.fixture
def support(toy, shapes):
    """The masks run well past the disc, which no patch's colour can tell, but a decoder can learn."""
    support = SupportSet(toy())
    for seed in range(6):
        scan, disc, _ = shapes(seed)
        support.add(str(seed), scan, ndimage.binary_dilation(disc, iterations=8))
    return support


def test_a_decoder_that_wins_is_used_and_saved(toy, support, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "LEARNING_RATE", 5e-3)
    monkeypatch.setattr(tuning, "BATCH", 2)
    support.apply()
    shipped, fingerprint = support.network.decoder, support.fingerprint
    result = tuning.finetune(support, steps=30)
    assert result.kept and result.after > result.before and result.left_out == 2
    assert support.fingerprint != fingerprint and not shipped.head[-1].weight.any()
    support.save(tmp_path / "p.fss")
    loaded = load_support(toy(), tmp_path / "p.fss").network.decoder
    assert loaded.head[-1].weight.any() and torch.equal(loaded.head[-1].weight, support.network.decoder.head[-1].weight)


def test_a_decoder_that_loses_is_dropped(support, monkeypatch):
    monkeypatch.setattr(tuning, "LEARNING_RATE", 50.0)
    shipped = support.network.decoder
    assert not tuning.finetune(support, steps=3).kept
    assert support.network.decoder is shipped


@pytest.mark.parametrize("is_earlier", [False, True])
def test_it_judges_the_masks_that_users_get(toy, shapes, is_earlier):
    network, cases = toy(), [shapes(seed)[:2] for seed in range(6)]
    if is_earlier:  # its layers find nothing here, and users still get the disc, since a clear response answers for it
        network.decoder = EarlierDecoder((4, 4, 4, 4)).eval()
        torch.nn.init.constant_(network.decoder.head.bias, -50)
    segmenter = Segmenter(cases, network=network)
    users = sum(dice(segmenter(scan).mask, disc) for scan, disc in cases) / 6
    assert users > 0.85 and tuning.finetune(segmenter.support, steps=3).before == pytest.approx(users, abs=0.05)


def test_too_few_masks_are_told_so(support):
    support.remove("0")
    result = tuning.finetune(support)
    assert not result.kept and "at least 6" in str(result)


def test_on_a_gpu_it_scores_as_on_the_cpu(toy, support):
    with pretend_gpu():
        there = SupportSet(toy().to("cuda"))
        for key in support.keys:
            there.add_loader(key, partial(support.load, key))
        result = tuning.finetune(there, steps=3)
    assert result.after == pytest.approx(tuning.finetune(support, steps=3).after, abs=1e-3)
