from functools import partial

import numpy as np
import pytest
import torch
from scipy import ndimage

from monai_fss import Segmenter
from monai_fss.errors import InputError
from monai_fss.finetuning import finetune as tuning
from monai_fss.finetuning import learning
from monai_fss.finetuning.finetune import split_slices
from monai_fss.io.geometry import Geometry
from monai_fss.io.images.reading import Scan
from monai_fss.networks.tuned import SURE, TunedHead
from monai_fss.support.support import make_support
from monai_fss.support.support_set import SupportSet, load_support
from tests.masks import dice
from tests.pretend_gpu import pretend_gpu


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(tuning, "VIEWS", 18)
    monkeypatch.setattr(learning, "BATCH", 2)


def rim(disc):
    """No patch's colour can tell this from the rest of the disc and the background, but a head can learn it."""
    return ndimage.binary_dilation(disc, iterations=4) & ~ndimage.binary_erosion(disc, iterations=4)


@pytest.fixture
def support(toy, shapes):
    support = SupportSet(toy())
    for seed in range(3):
        scan, disc, _ = shapes(seed)
        support.add(str(seed), scan, rim(disc))
    return support


def volume(shapes, labelled):
    scans, discs, _ = zip(*map(shapes, range(len(labelled))), strict=True)
    scan = Scan(np.concatenate([each.pixels for each in scans]), Geometry((len(labelled), 96, 128), True))
    return scan, np.stack(discs) * np.uint8(labelled)[:, None, None]


def test_a_head_that_wins_serves_other_images_and_is_saved(toy, shapes, support, tmp_path):
    (scan, disc, _), shares = shapes(9), []
    support.save(tmp_path / "plain.fss")
    fingerprint, random_state = support.fingerprint, torch.get_rng_state()
    result = tuning.finetune(support, steps=120, progress=shares.append)
    assert result.kept and "1 support left out" in str(result) and support.fingerprint != fingerprint
    assert shares == sorted(shares) and shares[-1] == 1 and torch.equal(torch.get_rng_state(), random_state)
    support.save(tmp_path / "tuned.fss")
    plain, tuned = (Segmenter(tmp_path / f"{name}.fss", network=toy()) for name in ("plain", "tuned"))
    assert dice(tuned(scan).mask, rim(disc)) > dice(plain(scan).mask, rim(disc)) + 0.1

    image, copy = torch.from_numpy(scan.pixels).permute(0, 3, 1, 2), toy()
    copy.load_state_dict(tuned.pipeline.network.state_dict())
    torch.testing.assert_close(copy(image), support.network(image), atol=0.05, rtol=0)
    copy.load_state_dict(plain.pipeline.network.state_dict())
    assert copy.prototype.tuned is None


def test_a_head_that_loses_is_dropped(toy, shapes):
    cases = [shapes(seed)[:2] for seed in range(6)]
    segmenter = Segmenter(cases, network=toy())
    users = sum(dice(segmenter(scan).mask, disc) for scan, disc in cases) / 6
    fingerprint = segmenter.support.fingerprint
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TunedHead, "blend", lambda self, logits, *_: logits - 1)
        result = tuning.finetune(segmenter.support, steps=2)
    assert not result.kept and segmenter.support.fingerprint == fingerprint
    assert segmenter.pipeline.network.prototype.tuned is None
    assert users > 0.85 and result.before == pytest.approx(users, abs=0.05)


@pytest.mark.parametrize("labelled", [[1, 0, 1], [0, 1, 1, 1, 1, 1, 0], [1] * 20])
def test_a_lone_volume_is_split_in_two_that_both_show_the_object(shapes, labelled):
    whole = make_support(*volume(shapes, labelled))
    left_out, rest = split_slices(whole)
    assert left_out.masks.any() and rest.masks.any() and len(left_out.pixels) <= len(rest.pixels)
    assert sorted(each.tobytes() for each in [*left_out.pixels, *rest.pixels]) == sorted(map(bytes, whole.pixels))


def test_one_volume_is_enough_but_not_one_picture_or_one_slice(toy, shapes):
    for case, said in [
        (volume(shapes, [1, 1, 1]), "1 of its slices"),
        (volume(shapes, [0, 1, 0]), "needs masks for two"),
        (shapes(0)[:2], "needs masks for two"),
    ]:
        support = SupportSet(toy())
        support.add("a", *case)
        assert said in str(tuning.finetune(support, steps=2))


def test_a_head_follows_its_labels_by_value_and_leaves_others_to_the_decoder():
    head = TunedHead(4, [5, 9]).eval()
    head.last[-1].bias.data[8:] += 100  # sure of the 9
    logits = torch.ones(1, 3, 224, 224)
    blended = head.serve([9, 2, 5]).blend(logits, torch.zeros(1, 256, 4), logits, (16, 16))
    share = float(head.share)
    assert blended.mean((0, 2, 3)).tolist() == pytest.approx([1 + share * (SURE - 1), 1, 1 - share * (SURE + 1)])


@pytest.mark.parametrize("weights", [TunedHead(7, [1]).state_dict(), {"mean": torch.zeros(32)}])
def test_a_head_of_another_network_is_refused(support, weights):
    with pytest.raises(InputError, match="does not fit"):
        support.use_tuned(weights)


def test_a_decoder_that_an_earlier_release_tuned_is_still_used_and_saved(toy, support, tmp_path):
    weights = {name: each + 1 * (name == "head.3.bias") for name, each in support.network.decoder.state_dict().items()}
    support.use_decoder(weights)
    support.save(tmp_path / "p.fss")
    assert load_support(toy(), tmp_path / "p.fss").network.decoder.head[3].bias.tolist() == [1] * 4


def test_on_a_gpu_it_scores_as_on_the_cpu(toy, support):
    with pretend_gpu():
        there = SupportSet(toy().to("cuda"))
        for key in support.keys:
            there.add_loader(key, partial(support.load, key))
        result = tuning.finetune(there, steps=2)
    assert result.after == pytest.approx(tuning.finetune(support, steps=2).after, abs=0.01)
