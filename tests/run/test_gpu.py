"""The CUDA branches, on a pretended GPU."""

import nibabel
import numpy as np
import pytest
import torch

from monai_fss import Segmenter
from monai_fss.data import find_images
from monai_fss.inference import Box
from monai_fss.inference.proposals import Proposal
from monai_fss.label.next_sample import RepresentativeOrder
from monai_fss.transforms import SpectralMask
from tests.masks import dice, picture
from tests.pretend_gpu import pretend_gpu

pytestmark = pytest.mark.slow


def on_both(work, half=False):
    with pretend_gpu(half):
        there = work("cuda")
    return there, work("cpu")


@pytest.mark.parametrize(
    "slip",
    [
        lambda there: there + torch.ones(2),
        lambda there: there.sin()[:1].numpy(),
        lambda there: np.asarray(there),
        lambda there: torch.ones(2)[there.long()],
        lambda there: torch.nn.Linear(2, 2)(there),
        lambda there: torch.rand(2, device=there.device, generator=torch.Generator()),
    ],
)
def test_the_pretence_catches_a_tensor_on_the_wrong_device(slip):
    with pretend_gpu():
        there = torch.ones(2).to("cuda")
        assert torch.nn.Linear(2, 2).to("cuda")(there).is_cuda and not there.cpu().is_cuda
        with pytest.raises((RuntimeError, TypeError), match=r"device|GPU"):
            slip(there)


def test_a_folder_in_half_precision_gets_the_cpus_masks(samples, tmp_path):
    def masks(device):
        Segmenter(device=device, fast=False, output=tmp_path / device).segment_folder(samples / "c.jpg")
        return picture(tmp_path / device / "masks/c.png")

    assert dice(*on_both(masks, half=True)) > 0.995


@pytest.mark.parametrize(("hint", "preset"), [("a_mask.png", "accurate"), (None, "default"), ("box", "default")])
def test_each_kind_of_support_teaches_and_is_saved(samples, tmp_path, hint, preset):
    hint = Box(60, 40, 200, 150) if hint == "box" else hint and samples / hint
    negative = 255 - picture(samples / "a.png")  # unlike skin, so that it stands alone

    def mask(device):
        Segmenter([(negative, hint)], device=device, fast=False).support.save(tmp_path / device)
        return Segmenter(tmp_path / device, preset=preset, device=device, fast=False)(negative).mask

    there, here = on_both(mask)
    assert here.any() and dice(there, here) > 0.995


def test_a_volume_with_two_labels(tmp_path):
    depth, rows, columns = np.indices((3, 48, 48))
    truth = ((np.hypot(rows - 24, columns - 24) < 12 + depth) * (1 + (columns > 24))).astype(np.uint8).T
    noise = np.random.default_rng(0).normal(0, 5, truth.shape)
    pair = tmp_path / "scan.nii", tmp_path / "mask.nii"
    for path, values in zip(pair, (100 * truth + noise, truth), strict=True):
        nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), path)
    with pretend_gpu():
        mask = Segmenter([pair], device="cuda")(pair[0]).mask
    assert min(dice(mask == value, truth == value) for value in (1, 2)) > 0.85


def test_labels_proposal_clicks_and_next_sample(samples):
    negative, sources = 255 - picture(samples / "a.png"), find_images(samples / "images").sources[:3]
    with pretend_gpu():
        segmenter = Segmenter(device="cuda")
        pipeline = segmenter.pipeline
        assert dice(Proposal(pipeline, negative).result.mask, picture(samples / "a_mask.png")) > 0.8
        mask = segmenter(negative, foreground=[(128, 96)]).mask
        assert RepresentativeOrder(pipeline).choose(sources, []) in sources
    assert dice(mask, picture(samples / "a_mask.png")) > 0.8


def test_the_spectral_transform(samples):
    with pretend_gpu():
        mask = SpectralMask()(torch.from_numpy(picture(samples / "a.png")).permute(2, 0, 1).to("cuda"))
        assert mask.is_cuda and dice(mask.cpu()[0], picture(samples / "a_mask.png")) > 0.8
