"""The add-or-replace rule, with the real encoder and the built-in prototype."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from monai_fss import Segmenter
from monai_fss.inference.unannotated import predict
from monai_fss.networks import FewShotDecoder, Prototype
from monai_fss.networks.prototype import mean_embedding
from monai_fss.networks.sums import hypercolumns
from monai_fss.support.dermoscopy import BuiltIn, Statistics
from monai_fss.support.selection import Record, Selection
from monai_fss.support.support_set import load_support
from monai_fss.transforms.loading import load_scan, to_tensor
from monai_fss.transforms.restore import restore_mask
from tests.masks import dice, picture

pytestmark = pytest.mark.slow


def case(folder, index):
    image = sorted((folder / "images").iterdir())[index]
    return image, picture(folder / "masks" / f"{image.stem}.png") > 128


def segment(network, image):
    scan = load_scan(image, 224)
    with torch.no_grad():
        return restore_mask(predict(network, to_tensor(scan)[None]).logits[0], scan.geometry.shape)[0]


def test_a_skin_mask_adds_to_the_built_in_prototype(shipped, shared_data):
    support = load_support(shipped, [case(shared_data / "isic2017/validation", 0)])
    assert support.with_built_in and shipped.prototype.built_in_share == pytest.approx(200 / 201)


def test_unlabelled_skin_hardly_moves_the_built_in_prototype(shipped, samples):
    before = segment(shipped, samples / "c.jpg")
    support = load_support(shipped, [(image, None) for image in sorted((samples / "images").iterdir())[:3]])
    assert support.with_built_in and not shipped.prototype.unannotated
    assert 0.999 < shipped.prototype.built_in_share < 1
    assert dice(segment(shipped, samples / "c.jpg"), before) > 0.97


def test_with_unannotated_supports_a_querys_own_spectral_mask_counts(shipped, samples):
    shipped.prototype, shipped.decoder = Prototype(), FewShotDecoder()  # together they say "nothing" everywhere
    assert not segment(shipped, samples / "a.png").any()
    shipped.prototype.unannotated = True
    assert dice(segment(shipped, samples / "a.png"), picture(samples / "a_mask.png")) > 0.8
    levels = shipped.encoder(to_tensor(load_scan(samples / "a.png", 224))[None])
    shipped.prototype.centre = mean_embedding(hypercolumns(levels), 384)[0]  # but none where the supports look the same
    assert not segment(shipped, samples / "a.png").any()


def test_the_background_of_skin_replaces_it_and_is_followed(shipped, shared_data):
    (image, lesion), (query, truth) = (case(shared_data / "isic2017/validation", index) for index in (0, 1))
    assert not load_support(shipped, [(image, ~lesion)]).with_built_in
    assert dice(segment(shipped, query), ~truth) > 0.8


def test_another_modality_replaces_it(shipped, shared_data):
    support = load_support(shipped, [case(shared_data / "cxr_lungs", 0)])
    query, truth = case(shared_data / "cxr_lungs", 1)
    assert not support.with_built_in and dice(segment(shipped, query), truth) > 0.85


def named(folder, *numbers):
    return [(folder / f"images/validation{n}.jpg", picture(folder / f"masks/validation{n}.png") > 128) for n in numbers]


def mean_dice(segmenter, cases):
    return np.mean([dice(segmenter(image).mask, truth) for image, truth in cases])


@pytest.mark.parametrize("worst", [(145, 109, 81), (109,), (54,)], ids=["three", "a nail", "a lip"])
def test_correcting_the_worst_masks_does_not_harm_the_rest(shipped, shared_data, worst):
    folder = shared_data / "isic2017/validation"
    rest = named(folder, *range(1, 50))
    before = mean_dice(Segmenter(network=shipped), rest)
    assert mean_dice(Segmenter(named(folder, *worst), network=shipped), rest) > before - 0.005


def test_a_small_unusual_lesion_gives_ordinary_dermoscopy_no_close_view(shipped, shared_data):
    load_support(shipped, named(shared_data / "isic2017/validation", 109))
    assert shipped.prototype.defers and not shipped.prototype.scale.looks_closer


def test_an_unusual_correction_still_serves_images_of_its_own_kind(shipped, shared_data):
    ((image, truth),) = named(shared_data / "isic2017/validation", 54)
    mirrored = [(np.fliplr(picture(image)), np.fliplr(truth))]
    assert mean_dice(Segmenter(network=shipped), mirrored) < 0.7
    assert mean_dice(Segmenter([(image, truth)], network=shipped), mirrored) > 0.8


def test_a_structure_inside_lesions_replaces_it(shipped, shared_data):
    def core(image, lesion):
        depth = ndimage.distance_transform_edt(lesion)
        return image, depth > np.quantile(depth[lesion], 0.85)

    lesions = named(shared_data / "isic2017/validation", *range(1, 6))
    assert not load_support(shipped, [core(*lesion) for lesion in lesions]).with_built_in
    assert not shipped.prototype.built_in_share and not shipped.prototype.defers


def test_both_of_two_real_lesions_are_kept(shipped, shared_data):
    root, segmenter = shared_data / "ph2/PH2Dataset/PH2 Dataset images", Segmenter(network=shipped)

    def read(folder, part, mode):
        return np.array(Image.open(next(folder.glob(f"{part}/*.bmp"))).convert(mode).resize((256, 192)))

    cases = [(read(case, "*Image", "RGB"), read(case, "*lesion", "L")) for case in sorted(root.iterdir())[:16]]
    for pair in zip(cases[::2], cases[1::2], strict=True):
        halves = np.hsplit(segmenter(np.hstack([image for image, _ in pair])).mask, 2)
        assert min(dice(half, truth) for half, (_, truth) in zip(halves, pair, strict=True)) > 0.5


@pytest.mark.parametrize(
    ("distance", "contrast", "clarity", "omitted", "adds"),
    [
        (0.6, 2.5, 1.0, [0.0], True),
        (0.6, 1.5, 0.0, [1.0] * 5, True),  # faint lesions that the built-in prototype misses
        (0.6, 1.5, 1.0, [0.5], True),  # one lesion that it overdraws
        (0.6, 1.5, 1.0, [0.5] * 5, False),  # a structure inside every lesion
        (0.6, -2.0, 0.0, [0.0], False),  # the skin round a faint lesion
        (1.2, 2.5, 1.0, [0.0], False),
    ],
)
def test_the_rule(network, distance, contrast, clarity, omitted, adds):
    supports = [Statistics(True, distance, contrast, clarity, share) for share in omitted]
    assert BuiltIn(network.prototype).blend(supports, 1, None).added is adds


def test_doubtful_skin_falls_back_on_the_built_in_prototype(network):
    records = {"a": Record("", (0,), "doubtful", "", Statistics(distance=0.6))}
    assert list(Selection(records, None, (), BuiltIn(network.prototype)).left_out) == ["a"]
