import numpy as np
import pytest
import torch

from monai_fss.inference.inferer import FewShotInferer
from monai_fss.inference.support import load_support
from monai_fss.inference.volume_skipping import PICTURE_SIZE, masks_agree, plain_slices
from tests.masks import dice

DEPTH = 41


def phantom(radii, size=224, contrast=100):
    """(D, size, size) noisy slices of a body, with a bright disc of each radius, and the discs."""
    distance = np.hypot(*(np.indices((size, size)) / size - 0.5))
    discs = distance < np.asarray(radii)[:, None, None]
    noise = np.random.default_rng(0).normal(0, 2, discs.shape)
    return torch.from_numpy((20 + 70 * (distance < 0.45) + contrast * discs + noise).astype(np.uint8)), discs


@pytest.fixture
def segment(toy):
    """Gives a volume's mask at half its size, and how many slices the encoder saw."""
    pictures, discs = phantom([0.2])
    network = load_support(toy(), [(pictures[0].numpy(), discs[0])]).network

    def run(slices, fast=True, preset="default"):
        network.encoder.fast, network.encoder.encoded = fast, 0
        logits = FewShotInferer(preset)(slices.reshape(len(slices), -1, 224, 224).movedim(0, 3)[None], network)
        return logits.as_tensor()[0, 0].permute(2, 0, 1) > 0, network.encoder.encoded

    return run


def test_thin_slices_take_about_half_the_passes_for_the_same_mask(segment):
    slices, _ = phantom(np.linspace(0.2, 0.25, DEPTH))
    (quick, passes), (full, all_passes) = segment(slices), segment(slices, fast=False)
    assert all_passes == DEPTH and passes < 0.65 * DEPTH
    assert full.any() and dice(quick, full) > 0.995
    assert segment(slices, preset="accurate")[1] == 4 * DEPTH


def test_no_frame_of_a_colour_cine_is_skipped(segment):
    assert segment(phantom([0.2] * DEPTH)[0][:, None].expand(-1, 3, -1, -1))[1] == DEPTH


@pytest.mark.parametrize("first", [6, 7])
@pytest.mark.parametrize("thickness", [1, 2, 5])
def test_an_object_keeps_its_first_and_last_slice(segment, first, thickness):
    slices, discs = phantom(0.2 * np.isin(np.arange(DEPTH), range(first, first + thickness)))
    assert segment(slices)[0].any((1, 2)).tolist() == discs.any((1, 2)).tolist()


def test_a_plain_slice_is_predicted_after_all_where_its_neighbours_masks_differ(segment):
    slices = torch.cat([phantom([0.2], contrast=contrast)[0] for contrast in np.linspace(0, 100, 5)])
    assert plain_slices(slices[:, ::2, ::2]) == [1, 3]
    (quick, passes), (full, _) = segment(slices), segment(slices, fast=False)
    assert not full[0].any() and full[-1].any()
    assert passes > 3 and dice(quick, full) > 0.99


@pytest.mark.parametrize("index", [1, 9, DEPTH - 2])
@pytest.mark.parametrize("contrast", [-8, 8, 60])
def test_a_slice_with_a_small_faint_spot_of_its_own_is_not_plain(index, contrast):
    plain = plain_slices(phantom(0.04 * (np.arange(DEPTH) == index), PICTURE_SIZE, contrast)[0])
    assert index not in plain and len(plain) > DEPTH // 4


def test_unrelated_slices_are_not_plain():
    blocks = torch.randint(256, (DEPTH, 8, 8), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    assert plain_slices(blocks.repeat_interleave(14, 1).repeat_interleave(14, 2)) == []


@pytest.mark.parametrize("depth", [1, 2, 3, 4])
def test_the_end_slices_are_never_plain(depth):
    assert plain_slices(torch.zeros(depth, 8, 8, dtype=torch.uint8)) == ([1] if depth > 2 else [])


def test_a_small_label_is_heard_beside_a_large_one():
    below = torch.stack([torch.ones(56, 56), -torch.ones(56, 56)])
    above = below.clone()
    assert masks_agree(below, above)
    above[1, 0, 0] = 1
    assert not masks_agree(below, above)
