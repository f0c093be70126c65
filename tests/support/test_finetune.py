import pytest
import torch
from scipy import ndimage

from monai_fss.inference.support import SupportSet, load_support
from monai_fss.training import finetune as tuning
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
    assert support.fingerprint != fingerprint and not shipped.head.weight.any()
    support.save(tmp_path / "p.fss")
    loaded = load_support(toy(), tmp_path / "p.fss").network.decoder
    assert loaded.head.weight.any() and torch.equal(loaded.head.weight, support.network.decoder.head.weight)


def test_a_decoder_that_loses_is_dropped(support, monkeypatch):
    monkeypatch.setattr(tuning, "LEARNING_RATE", 50.0)
    shipped = support.network.decoder
    assert not tuning.finetune(support, steps=3).kept
    assert support.network.decoder is shipped


def test_too_few_masks_are_told_so(support):
    support.remove("0")
    result = tuning.finetune(support)
    assert not result.kept and "at least 6" in str(result)


def test_on_a_gpu_it_scores_as_on_the_cpu(toy, support):
    with pretend_gpu():
        there = SupportSet(toy().to("cuda"))
        for facts, load in support.samples():
            there.add_loader(facts.digest, load)
        result = tuning.finetune(there, steps=3)
    assert result.after == pytest.approx(tuning.finetune(support, steps=3).after, abs=1e-3)
