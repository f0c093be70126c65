"""Weights of earlier releases, and the decoder that they load into."""

import copy

import pytest
import torch
from safetensors.torch import load_file

from monai_fss.acceleration import AcceleratedSegNet
from monai_fss.networks import FewShotDecoder, Prototype
from monai_fss.networks.colour_cues import colour_cues
from monai_fss.networks.earlier.decoder import EarlierDecoder
from monai_fss.networks.evidence import Evidence, standardise
from monai_fss.networks.head import head
from monai_fss.networks.migration import decoder_for
from monai_fss.networks.weights import unnest
from tests.decoders import seeded
from tests.earlier import FIRST_DECODER, assert_logits_of_release_0_3, scene, shipped_weights
from tests.masks import dice


@pytest.fixture
def exact(network):
    network = copy.deepcopy(network)
    network.encoder.fast = False
    with torch.no_grad():
        yield network


def test_weights_of_release_0_3_give_its_logits_and_use_the_head_only_for_their_own_prototype(exact):
    weights = shipped_weights("0.3")
    exact.load_state_dict(weights)
    assert exact.prototype.distilled
    assert_logits_of_release_0_3(exact(scene()), "0.3")
    weights["prototype.offset"] += 0.1
    exact.load_state_dict(weights)
    assert not exact.prototype.distilled


def test_weights_from_before_the_head_give_the_logits_that_they_gave(exact):
    weights = {name: each for name, each in shipped_weights("0.3").items() if not name.startswith("shortcut.")}
    fresh = AcceleratedSegNet(exact.encoder).eval()
    for older in (exact, fresh):
        older.load_state_dict(weights)
        assert_logits_of_release_0_3(older(scene()), "0.3 whole encoder")
    torch.testing.assert_close(exact.state_dict(), fresh.state_dict())  # or no run could keep an earlier one's masks


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_older_weights_find_a_lesion(exact, release):
    exact.load_state_dict(shipped_weights(release))
    assert dice(exact(scene()) > 0, scene()[:, :1] < 100) > 0.9


def test_one_network_takes_weights_of_either_generation_in_turn(exact):
    exact.decoder = FewShotDecoder((8, 8, 8, 8)).eval()
    exact.prototype = Prototype.from_sums(exact.summarise(scene(), scene()[:, :1] < 100, augment=False))
    weights, logits = copy.deepcopy(exact.state_dict()), exact(scene())
    exact.load_state_dict(shipped_weights("0.3"))
    assert exact.prototype.sums.pixels is None
    assert_logits_of_release_0_3(exact(scene()), "0.3")
    exact.load_state_dict(weights)
    torch.testing.assert_close(exact(scene()), logits)


def test_a_checkpoint_in_the_layout_of_release_0_3_loads_into_an_earlier_decoder(exact):
    """Users keep such files. These are their keys, which may never change."""
    exact.decoder = seeded(EarlierDecoder)
    exact.prototype = Prototype.from_sums(exact.summarise(scene(), scene()[:, :1] < 100, augment=False))
    sums = [f"sum_{name}" for name in ("weight", "x", "y", "xy", "present", "single", "xx", "channels")]
    names = ["readout", "offset", "context", "centre", "whitening", "single_object", *sums]
    weights = {f"prototype.{name}": exact.prototype.get_buffer(name) for name in names}
    weights["prototype.context"] = weights["prototype.context"][:, :3]
    loaded = AcceleratedSegNet(exact.encoder).eval()
    loaded.load_state_dict(weights | exact.decoder.state_dict(prefix="decoder."))
    assert isinstance(loaded.decoder, EarlierDecoder) and not loaded.decoder.training
    torch.testing.assert_close(loaded(scene()), exact(scene()))


def test_a_decoder_that_release_0_1_saved_gives_the_logits_that_it_gave():
    saved = load_file(FIRST_DECODER)
    weights, parts = unnest("decoder", saved), unnest("evidence", saved)
    decoder = decoder_for(weights, FewShotDecoder().eval())
    torch.nn.init.ones_(decoder.corrections[0].weight)  # as in a trained decoder that the old weights replace
    decoder.load_state_dict(weights)
    picture = parts.pop("picture")  # stored as the blocks take it, so this begins past the standardising
    logits = decoder._logits(Evidence(view=None, pixel_readout=None, **parts), picture)
    torch.testing.assert_close(logits, saved["logits"], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_colour_cues_find_the_edge_that_a_shifted_mask_misses(seed):
    generator = torch.Generator().manual_seed(seed)
    rows, columns = torch.meshgrid(torch.arange(112), torch.arange(112), indexing="ij")
    disc, shifted = ((rows - 56).square() + (columns - centre).square() < 30**2 for centre in (56, 62))
    colours = torch.rand(2, 3, 1, 1, generator=generator)
    picture = torch.where(disc, *colours) + 0.005 * torch.randn(3, 112, 112, generator=generator)
    cues = colour_cues(torch.nn.functional.avg_pool2d(shifted[None, None].float(), 4), standardise(picture[None], 0.02))
    wrong = disc != shifted
    assert ((cues[0] > 0) == disc)[:, wrong].float().mean(1).min() > 0.95


@pytest.mark.parametrize("chance", [0.0, 1.0])
def test_colour_cues_of_a_blank_picture_are_finite(chance):
    assert colour_cues(torch.full((1, 1, 7, 7), chance), torch.zeros(1, 3, 28, 28)).isfinite().all()


@pytest.mark.parametrize(("response", "found"), [(0.7, True), (0.1, False)])
def test_a_decoder_cannot_deny_a_clear_response(response, found):
    prototype = Prototype((2,) * 4, labels=2)
    prototype.offset[1] = response
    logits = head(list(torch.rand(4, 1, 2, 4, 4)), scene()[..., 40:96, 70:126], prototype, plain_decoder(-50)).logits
    assert (logits > 0).all((0, 2, 3)).tolist() == [False, found]


@pytest.mark.parametrize("differs_in", ["lightness", "hue", "grain"])
def test_a_blank_image_has_no_object_and_a_faint_object_is_not_blank(differs_in):
    image = torch.full((2, 3, 224, 224), 100.0)
    change = {"lightness": 8, "hue": torch.tensor([8, -8, 0]).view(3, 1, 1), "grain": torch.tensor([8, -8]).repeat(15)}
    image[1, :, 50:80, 50:80] += change[differs_in]
    logits = head(list(torch.rand(4, 2, 2, 16, 16)), image / 255, Prototype((2,) * 4), plain_decoder(50)).logits
    assert (logits.amax((1, 2, 3)) > 0).tolist() == [False, True]


def plain_decoder(bias):
    decoder = EarlierDecoder((4, 4, 4, 4)).eval()
    torch.nn.init.constant_(decoder.head.bias, bias)
    return decoder
