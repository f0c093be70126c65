import torch

from monai_fss.networks import FewShotDecoder
from monai_fss.networks.evidence import Decoded
from monai_fss.training import DecoderLoss, EpisodeLearner, Muon
from monai_fss.training.episodes import RUN
from monai_fss.training.evidence_pool import EvidencePool
from monai_fss.training.synthetic.draws import Draws
from tests.encoders import ColourEncoder
from tests.training.tiled_colours import tiled_colours


def test_the_loss_falls_on_queries_that_were_not_trained_on():
    torch.manual_seed(0)
    learner, loss = EpisodeLearner(FewShotDecoder((16, 16, 8, 8))), DecoderLoss()
    seen, unseen = (EvidencePool.solved(ColourEncoder(), tiled_colours(seed), "pictures") for seed in (0, 1))
    draw, optimiser = Draws([RUN], 112, 0), Muon(learner.parameters(), lr=0.01, weight_decay=0)
    held_out, truth = unseen.batch(draw, 0)
    before = loss(learner(held_out), truth).item()
    for step in range(25):
        batch, masks = seen.batch(draw, step % 8)
        optimiser.zero_grad()
        loss(learner(batch), masks).backward()
        assert all(weight.grad is not None for weight in learner.parameters())
        optimiser.step()
    assert loss(learner(held_out), truth) < 0.6 * before


def test_the_loss_is_least_for_the_true_outline_presence_and_quality():
    masks = torch.zeros(2, 1, 32, 32)
    masks[0, :, 8:20, 4:24] = 1
    sure = torch.tensor([[10.0], [-10.0]])
    right = Decoded(20 * masks - 10, sure, sure)
    assert DecoderLoss()(right, masks) < 0.01
    for wrong in ({"outline": right.outline.roll(6, 2)}, {"presence": -sure}, {"quality": -sure}):
        assert DecoderLoss()(right._replace(**wrong), masks) > 0.5
