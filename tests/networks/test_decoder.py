from pathlib import Path

import pytest
import torch
from monai_fss.networks.colour_cues import colour_cues
from safetensors.torch import load_file

from monai_fss.networks import FewShotDecoder, Prototype
from monai_fss.networks.evidence import Evidence, standardise
from monai_fss.networks.head import head
from monai_fss.networks.weights import unnest

# A narrow decoder with random weights, some evidence and its logits, all written by release 0.1.0.
FIRST_RELEASE = Path(__file__).with_name("decoder_0.1.safetensors")


def test_a_decoder_that_release_0_1_saved_gives_the_logits_that_it_gave():
    saved = load_file(FIRST_RELEASE)
    decoder = FewShotDecoder((4, 4, 4, 4)).eval()
    torch.nn.init.ones_(decoder.corrections[0].weight)  # as in a trained decoder that the old weights replace
    decoder.load_state_dict(unnest("decoder", saved))
    torch.testing.assert_close(decoder(Evidence(**unnest("evidence", saved))), saved["logits"], atol=1e-4, rtol=1e-4)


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
    logits, _ = head(
        list(torch.rand(4, 1, 2, 4, 4)), torch.rand(1, 3, 56, 56), prototype, lambda _: -torch.ones(1, 2, 28, 28)
    )
    assert (logits > 0).all((0, 2, 3)).tolist() == [False, found]
