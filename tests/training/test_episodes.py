import numpy as np
import pytest
import torch

from monai_fss.networks import Prototype, SupportSums
from monai_fss.networks.evidence import gather_evidence
from monai_fss.training import episodes
from monai_fss.training.episodes import LABELS, QUERIES, RUN, VIEWS, Episodes, draw_episodes
from monai_fss.training.evidence_pool import EvidencePool
from monai_fss.training.lesion_masks import settle_outlines
from monai_fss.training.lesions import Lesions
from monai_fss.training.stream import families
from monai_fss.training.synthetic.draws import Draws
from monai_fss.training.synthetic.lesions import vary_lesions
from monai_fss.training.synthetic.skin import lesion_image
from monai_fss.training.synthetic.textures import texture_bank
from tests.encoders import ColourEncoder
from tests.masks import dice
from tests.training.tiled_colours import tiled_colours

CPU = torch.device("cpu")


def drawn_lesions(count, size):
    pixels, masks = zip(*(lesion_image(seed, size) for seed in range(count)), strict=True)
    return torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2), torch.from_numpy(np.stack(masks))


@pytest.fixture(scope="module")
def kinds():
    images, masks = drawn_lesions(3, 96)
    return families(texture_bank(8, 64, 0, CPU), Lesions(images, masks[:, None], images, torch.zeros(3, 1)))


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(episodes, "SCENE_SIZE", 64)
    monkeypatch.setattr(episodes, "INPUT_SIZE", 56)


@pytest.mark.parametrize("name", list(families(None, None)))
def test_a_family_is_repeatable_and_its_objects_are_sometimes_absent(kinds, small, name):
    drawn = draw_episodes(kinds[name], 12, 0, CPU)
    first, again, other = (draw_episodes(kinds[name], 1, seed, CPU) for seed in (1, 1, 2))
    assert all(map(torch.equal, first, again, strict=True)) and not torch.equal(first.queries, other.queries)
    shapes = [(VIEWS, 3), (VIEWS, LABELS), (QUERIES, 3), (QUERIES, LABELS)]
    for maps, shape in zip(drawn[:4], shapes, strict=True):
        assert maps.shape == (12, *shape, 56, 56) and maps.min() > -1e-5 and maps.max() < 1 + 1e-5
    is_taught = drawn.support_masks.amax((1, 3, 4)) > 0.5
    is_shown = drawn.masks.amax((3, 4)).mT[is_taught] > 0.5
    assert is_taught.any(1).sum() > 8 and 0.3 < is_shown.float().mean() < 1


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


def test_training_solves_the_evidence_that_inference_gives():
    drawn, encoder = tiled_colours(0), ColourEncoder()
    pool = EvidencePool.solved(encoder, drawn, "pictures")
    five = torch.full((LABELS,), 5)
    sums = SupportSums.of_views(encoder(drawn.supports[0]), drawn.support_masks[0], five, five, 5)
    evidence, _ = gather_evidence(encoder(drawn.queries[0]), drawn.queries[0], Prototype.from_sums(sums))
    responses = pool.responses[0].flatten(1, 2).transpose(0, 1)
    torch.testing.assert_close(responses.float(), evidence.responses, atol=5e-3, rtol=0)
    torch.testing.assert_close(pool.affinity[0].flatten(0, 1).float(), evidence.affinity, atol=5e-3, rtol=0)
    torch.testing.assert_close(pool.context[0], evidence.context[0, :, : pool.context.shape[2]], atol=5e-3, rtol=0)


@pytest.mark.parametrize("turns", range(8))
def test_turning_an_example_equals_turning_its_supports_and_queries(turns):
    def example(drawn, orientation):
        batch, masks = EvidencePool.solved(ColourEncoder(), drawn, "volumes").batch(
            Draws([RUN] * 2, 112, 0), orientation
        )
        return batch._replace(prior=None), masks  # the prior's errors are drawn after the turn

    drawn = tiled_colours(0)
    turned = Episodes(
        *((maps.flip(-1) if turns >= 4 else maps).rot90(turns, (3, 4)) for maps in drawn[:4]), drawn.shots
    )
    torch.testing.assert_close(example(drawn, turns), example(turned, 0), atol=5e-3, rtol=0)
