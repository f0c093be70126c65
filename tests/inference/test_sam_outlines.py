"""SAM's part in the accurate preset."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from monai_fss import Segmenter
from monai_fss.inference import sam_outlines
from monai_fss.networks import sam
from tests.label.scenes import scene
from tests.masks import dice

PIXELS, TRUTH = scene(0)


def joined(mask):
    logits = torch.from_numpy(np.where(mask, 2.0, -2.0)).float()[None]
    return sam_outlines.with_sam(torch.from_numpy(PIXELS).permute(2, 0, 1), logits)[0].numpy() > 0


def test_a_rough_outline_moves_onto_its_object_and_no_other_is_added():
    rough = ndimage.binary_opening(np.roll(TRUTH == 2, 2, 0), iterations=12)
    assert dice(joined(rough), TRUTH == 2) > 0.95 > 0.9 > dice(rough, TRUTH == 2)


def test_an_object_that_sam_sees_otherwise_stays():
    ring = (TRUTH == 1) & ~ndimage.binary_erosion(TRUTH == 1, iterations=6)
    assert np.array_equal(joined(ring), ring) and not joined(TRUTH == 9).any()


@pytest.mark.parametrize(
    ("support", "preset", "expected"),
    [
        (None, "accurate", False),
        ((PIXELS, None), "accurate", False),
        ((PIXELS, TRUTH), "default", False),
        ((PIXELS, TRUTH), "accurate", True),
    ],
)
def test_sam_serves_only_the_accurate_preset_with_masks(monkeypatch, support, preset, expected):
    asked, decode = [], sam.Sam.decode
    monkeypatch.setattr(sam.Sam, "decode", lambda *arguments: asked.append(1) or decode(*arguments))
    assert Segmenter(support and [support], preset=preset, device="cpu")(PIXELS).mask.any()
    assert bool(asked) == expected
