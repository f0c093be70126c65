import pytest
import torch

from benchmarks.paper import cache_frozen_steps
from monai_fss.networks import PaperSegNet, PyramidEncoder
from monai_fss.networks.paper import box_masks, vote
from monai_fss.networks.spectral import mask_boxes


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return PaperSegNet(PyramidEncoder("resnet50.tv_in1k"), widths=(8, 8, 4, 4)).eval().requires_grad_(False)


def test_prototypes_have_the_papers_sizes_and_keep_only_the_masked_features(model):
    image, mask = torch.rand(1, 3, 400, 400), torch.zeros(1, 1, 400, 400)
    mask[..., :200] = 1
    prototypes = model.prototypes(image, mask)
    assert [level.shape[1:3] for level in prototypes] == [(256, 100), (512, 50), (1024, 25), (2048, 13)]
    for prototype, level in zip(prototypes, model.encoder(image), strict=True):
        half = level.shape[3] // 2
        torch.testing.assert_close(prototype[..., :half], level[..., :half])
        assert not prototype[..., -half:].any()


def test_without_annotation_the_spectral_box_takes_the_masks_place(model):
    support = torch.full((1, 3, 96, 96), 0.5)
    support[..., 16:48, 40:88] = torch.rand(3, 32, 48)
    query = torch.rand(1, 3, 96, 96)
    x0, y0, x1, y1 = model.spectral(model.encoder(support), support).box[0]
    box = torch.zeros(1, 1, 1, 96, 96)
    box[..., y0:y1, x0:x1] = 1
    assert 0 < box.mean() < 1
    torch.testing.assert_close(model(query, support[None]), model(query, support[None], box))
    assert not torch.allclose(model(query, support[None]), model(query, support[None], 1 - box))


def test_box_masks_undo_mask_boxes():
    boxes = torch.tensor([[1, 2, 7, 4], [0, 0, 9, 5], [0, 0, 0, 0]])
    assert mask_boxes(box_masks(boxes, 5, 9)[:, 0]).tolist() == boxes.tolist()


@pytest.mark.parametrize("shots", [1, 2, 4, 5])
def test_the_majority_wins_however_sure_the_others_are(shots):
    logits = torch.randn(shots, 500, generator=torch.Generator().manual_seed(shots)) ** 3
    margin = logits.sign().sum(0)
    assert torch.equal(vote(logits).sign()[margin != 0], margin.sign()[margin != 0])


def test_shots_predict_alone(model):
    query, support, masks = torch.rand(2, 3, 32, 32), torch.rand(2, 3, 3, 32, 32), torch.rand(2, 3, 1, 32, 32)
    alone = torch.stack([model(query, support[:, [shot]], masks[:, [shot]]) for shot in range(3)])
    torch.testing.assert_close(model(query, support, masks), alone.median(0).values)


def test_nothing_is_left_on_the_cpu():
    model = PaperSegNet(PyramidEncoder("resnet18.a1_in1k"), widths=(4, 4, 4, 4)).to("meta")
    images = torch.zeros(2, 3, 32, 32, dtype=torch.uint8, device="meta")
    assert model(images, images[:, None], images[:, None, :1]).shape == (2, 1, 32, 32)


def test_the_benchmarks_cache_changes_only_the_rounding(model):
    cached = PaperSegNet(PyramidEncoder("resnet50.tv_in1k"), widths=(8, 8, 4, 4)).eval().requires_grad_(False)
    cached.load_state_dict(model.state_dict())
    cache_frozen_steps(cached)
    images = torch.rand(3, 3, 48, 48, generator=torch.Generator().manual_seed(0))
    for order in ([0, 0], [2, 0], [1, 2]):
        query, support = images[order], images[order[::-1], None]
        torch.testing.assert_close(cached(query, support), model(query, support), atol=1e-3, rtol=0)
