import numpy as np
import pytest
import torch

from monai_fss.networks import Prototype, SupportSums
from monai_fss.networks.evidence import gather_evidence
from monai_fss.training.episodes import invented_classes
from monai_fss.training.evidence_pool import EvidencePool
from monai_fss.training.lesion_masks import settle_outlines
from monai_fss.training.synthetic.draws import Draws
from monai_fss.training.synthetic.lesions import vary_lesions
from monai_fss.training.synthetic.skin import lesion_image
from monai_fss.training.synthetic.textures import texture_bank
from tests.masks import dice


def scenes(seed):
    return invented_classes(Draws([2] * 24, 48, seed), texture_bank(8, 48, seed, "cpu"))


def drawn_lesions(count, size):
    pixels, masks = zip(*(lesion_image(seed, size) for seed in range(count)), strict=True)
    return torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2), torch.from_numpy(np.stack(masks))


@pytest.mark.parametrize("seed", range(3))
def test_scenes_are_repeatable_and_a_class_resembles_itself(seed):
    images, masks = scenes(seed)
    assert torch.equal(images, scenes(seed)[0]) and not torch.equal(images, scenes(seed + 1)[0])
    assert images.min() >= 0 and images.max() <= 1 and masks.unique().tolist() == [0, 1]
    first, second = masks[0::2], masks[1::2]
    assert (first != second).float().mean() < 0.7 * (first != second.roll(1, 0)).float().mean()


def test_a_varied_lesions_mask_follows_its_pigment():
    images, masks = drawn_lesions(6, 96)
    varied, moved = vary_lesions(images, masks[:, None], Draws([1] * 60, 96, 0))
    areas = moved.mean((1, 2, 3))
    assert areas.max() > 0.7 and areas[areas > 0].min() < 0.06
    darker = []
    for image, mask in zip(varied[(areas > 0) & (areas < 0.3)], moved[(areas > 0) & (areas < 0.3)], strict=True):
        around = torch.nn.functional.max_pool2d(mask, 11, 1, 5) - mask
        darker.append(image[2][mask[0] > 0].median() < image[2][around[0] > 0].median())
    assert len(darker) > 20 and np.mean(darker) > 0.95


def test_a_loose_outline_settles_on_the_lesion_and_an_empty_one_is_not_trusted():
    images, truths = drawn_lesions(4, 224)
    rough = torch.nn.functional.max_pool2d(truths.float(), 25, 1, 12) > 0
    rough[3] = False
    masks, trusted = settle_outlines(images, rough)
    assert trusted.tolist() == [True, True, True, False]
    for index in range(3):
        assert (
            dice(rough[index].numpy(), truths[index].numpy())
            < 0.85
            < 0.93
            < dice(masks[index].numpy(), truths[index].numpy())
        )


@pytest.mark.parametrize("turns", range(8))
def test_turning_an_example_equals_turning_its_supports_and_query(turns):
    torch.manual_seed(0)
    levels, images = list(torch.randn(4, 3, 8, 4, 4)), torch.rand(3, 3, 56, 56)
    masks = (torch.rand(3, 1, 56, 56) > 0.5).float()

    def pool(turn):
        turned, one = [turn(level) for level in levels], torch.ones(1)
        prototype = Prototype.from_sums(SupportSums.of_views(turned, turn(masks), one, one, 1))
        return EvidencePool.of(gather_evidence(turned, turn(images), prototype)[0], turn(masks), one.bool())

    expected = pool(lambda maps: (maps.flip(-1) if turns >= 4 else maps).rot90(turns, (2, 3))).batch(torch.arange(3), 0)
    torch.testing.assert_close(pool(lambda maps: maps).batch(torch.arange(3), turns), expected, atol=5e-3, rtol=0)
