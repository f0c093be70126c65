import copy

import pytest
import torch
from skimage import data

from monai_fss.acceleration import accelerate
from monai_fss.inference import load_support
from monai_fss.networks import FewShotSegNet, PyramidEncoder
from monai_fss.networks.evidence import gather_evidence
from monai_fss.training.synthetic.skin import lesion_image
from monai_fss.transforms.loading import load_scan, to_tensor
from tests.masks import dice


def batch(pictures):
    return torch.stack([to_tensor(load_scan(picture, 224)).expand(3, -1, -1) for picture in pictures])


@pytest.fixture(scope="module")
def skin():
    return batch(lesion_image(seed)[0] for seed in range(100, 106))


def undistilled(network):
    network = copy.deepcopy(network)
    network.prototype.distilled, network.prototype.built_in_share = False, 0.0
    return network


def levels_asked(network, images):
    asked = []
    with torch.no_grad(), network.encoder.register_forward_hook(lambda _, __, levels: asked.append(len(levels))):
        network(images)
    return asked


@torch.no_grad()
def test_it_gives_the_whole_encoders_masks_from_half_of_it(network, skin):
    assert levels_asked(network, skin[:1]) == [2]
    whole = undistilled(network)(skin)
    assert min(map(dice, network(skin) > 0, whole > 0, strict=True)) > 0.96


@torch.no_grad()
def test_it_knows_what_is_not_skin(network, skin):
    others = batch([data.camera(), data.astronaut(), data.coffee(), data.immunohistochemistry()])
    assert network.predict(others).likeness.max() < 0.5 < network.predict(skin).likeness.min()


def test_any_support_reads_the_whole_encoder_until_it_is_removed(network, samples, skin):
    network = copy.deepcopy(network)
    support = load_support(network, [(samples / "a.png", samples / "a_mask.png")])
    assert support.with_built_in and levels_asked(network, skin[:1]) == [4]
    support.remove(*support.keys)
    support.apply()
    assert levels_asked(network, skin[:1]) == [2]


@torch.no_grad()
def test_it_still_answers_for_the_built_in_share_of_a_support(network, samples, skin, tmp_path):
    taught, loaded = copy.deepcopy(network), copy.deepcopy(network)
    load_support(taught, [(samples / "a.png", samples / "a_mask.png")]).save(tmp_path / "skin.fss")
    load_support(loaded, tmp_path / "skin.fss")
    assert taught.prototype.built_in_share == loaded.prototype.built_in_share == pytest.approx(200 / 201)
    amended, without = taught(skin), undistilled(taught)(skin)
    assert (loaded(skin) - amended).abs().mean() < 0.01 < 0.1 < (without - amended).abs().mean()


@torch.no_grad()
def test_with_all_the_share_it_answers_as_it_does_alone(network, skin):
    whole = undistilled(network)
    whole.prototype.built_in_share = 1.0
    levels = network.encode(skin)
    amended, alone = (gather_evidence(levels, skin, each.prototype, each.distilled)[0] for each in (whole, network))
    assert alone.pixel_readout is None and not amended.pixel_readout.any()
    torch.testing.assert_close(amended._replace(pixel_readout=None), alone, atol=1e-4, rtol=0)


def test_a_damaged_head_is_refused(network):
    weights = network.state_dict()
    del weights["distilled.embed.weight"]
    with pytest.raises(RuntimeError, match=r"distilled\.embed\.weight"):
        FewShotSegNet().load_state_dict(weights)


@pytest.mark.parametrize("fast", [False, True])
def test_the_first_levels_do_not_depend_on_how_many_are_asked_for(skin, fast):
    encoder = accelerate(PyramidEncoder(fast=fast))
    torch.testing.assert_close(encoder(skin[:1], 2), encoder(skin[:1])[:2])
