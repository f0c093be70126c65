"""Scores against masks that people drew. Each bound lies a little under the measured score, which follows it."""

import copy

import nibabel
import numpy as np
import pytest
from PIL import Image

from monai_fss import Segmenter
from tests.masks import dice, picture

pytestmark = pytest.mark.slow


def pairs(folder, count):
    return list(zip(*(sorted((folder / part).iterdir())[:count] for part in ("images", "masks")), strict=True))


def test_the_built_in_prototype_outlines_lesions(network, shared_data):
    segmenter, scores = Segmenter(network=network), []
    for case in sorted((shared_data / "ph2/PH2Dataset/PH2 Dataset images").iterdir())[::8]:
        image, truth = (next(case.glob(f"{part}/*.bmp")) for part in ("*Image", "*lesion"))
        scores.append(dice(segmenter(image).mask, Image.open(truth).convert("L")))
    assert len(scores) == 10 and np.mean(scores) > 0.90  # 0.915


def test_two_radiographs_are_enough_for_others(network, shared_data):
    cases = pairs(shared_data / "cxr_lungs", 8)
    segmenter = Segmenter(cases[:2], network=copy.deepcopy(network))
    scores = [dice(segmenter(image).mask, picture(truth) > 128) for image, truth in cases[2:]]
    assert np.mean(scores) > 0.90  # 0.917


def test_one_hippocampus_is_enough_for_another(network, shared_data):
    support, (image, truth) = pairs(shared_data / "hippocampus", 2)
    mask, truth = Segmenter([support], network=copy.deepcopy(network))(image).mask, nibabel.load(truth).get_fdata()
    assert min(dice(mask == value, truth == value) for value in (1, 2)) > 0.74  # 0.816 and 0.772
