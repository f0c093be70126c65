"""The add-or-replace rule, with the real encoder and the built-in prototype."""

import pytest
import torch

from monai_fss.inference.support import load_support
from monai_fss.inference.support_lesson import Facts
from monai_fss.inference.support_rules import built_in_explains, left_out
from monai_fss.networks import FewShotDecoder, Prototype
from monai_fss.networks.prototype import overall_look
from monai_fss.networks.sums import hypercolumns
from monai_fss.transforms.loading import load_scan, to_tensor
from monai_fss.transforms.restore import restore_mask
from tests.masks import dice, picture


def case(folder, index):
    image = sorted((folder / "images").iterdir())[index]
    return image, picture(folder / "masks" / f"{image.stem}.png") > 128


def segment(network, image):
    scan = load_scan(image, 224)
    with torch.no_grad():
        return restore_mask(network(to_tensor(scan)[None])[0], scan.geometry.shape)[0]


def test_a_skin_mask_adds_to_the_built_in_prototype(shipped, shared_data):
    support = load_support(shipped, [case(shared_data / "isic2017/validation", 0)])
    assert support.with_built_in and support.sums().sums.images == pytest.approx(21)


def test_unlabelled_skin_hardly_moves_the_built_in_prototype(shipped, samples):
    before = segment(shipped, samples / "c.jpg")
    support = load_support(shipped, [(image, None) for image in sorted((samples / "images").iterdir())[:3]])
    assert support.with_built_in and not shipped.prototype.unannotated
    assert 20 < support.sums().sums.images < 20.5
    assert dice(segment(shipped, samples / "c.jpg"), before) > 0.97


def test_with_unannotated_supports_a_querys_own_cut_has_a_say(shipped, samples):
    shipped.prototype, shipped.decoder = Prototype(), FewShotDecoder()  # together they say "nothing" everywhere
    assert not segment(shipped, samples / "a.png").any()
    shipped.prototype.unannotated = True
    assert dice(segment(shipped, samples / "a.png"), picture(samples / "a_mask.png")) > 0.8
    levels = shipped.encoder(to_tensor(load_scan(samples / "a.png", 224))[None])
    shipped.prototype.centre = overall_look(hypercolumns(levels), 384)[0]  # but none where the supports look the same
    assert not segment(shipped, samples / "a.png").any()


def test_the_background_of_skin_replaces_it_and_is_followed(shipped, shared_data):
    (image, lesion), (query, truth) = (case(shared_data / "isic2017/validation", index) for index in (0, 1))
    assert not load_support(shipped, [(image, ~lesion)]).with_built_in
    assert dice(segment(shipped, query), ~truth) > 0.8


def test_another_modality_replaces_it(shipped, shared_data):
    support = load_support(shipped, [case(shared_data / "cxr_lungs", 0)])
    query, truth = case(shared_data / "cxr_lungs", 1)
    assert not support.with_built_in and dice(segment(shipped, query), truth) > 0.85


@pytest.mark.parametrize(
    ("likeness", "dices", "contrast", "adds"),
    [
        (0.9, [0.9], 2.5, True),
        (0.9, [0.1], 1.5, True),  # one small lesion that the built-in prototype overdraws
        (0.9, [0.1] * 5, 1.5, False),  # a small structure inside every lesion
        (0.9, [0.6], -2.0, False),  # the skin round a large lesion
        (0.1, [0.9], 2.5, False),
    ],
)
def test_the_rule(likeness, dices, contrast, adds):
    assert built_in_explains([Facts("", (255,), "mask", "", likeness, each, contrast) for each in dices]) is adds


def test_doubtful_skin_falls_back_on_the_built_in_prototype():
    assert list(left_out({"a": Facts("", (0,), "doubtful", likeness=0.9)}, True, False)) == ["a"]
