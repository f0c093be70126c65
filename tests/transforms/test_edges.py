"""Outlines on a picture that is far larger than its logits."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from monai_fss.transforms import restore
from monai_fss.transforms.restore import restore_mask, restore_probabilities

SHAPE = (1, 1500, 2000)


def depth(height, width, teeth):
    """How far inside a cog each point of a grid lies, in the picture's pixels."""
    rows, columns = np.ogrid[:height, :width]
    y, x = (rows + 0.5) * SHAPE[1] / height - 700, (columns + 0.5) * SHAPE[2] / width - 1100
    return 450 + teeth * np.sin(60 * np.arctan2(y, x)) - np.hypot(y, x)


@pytest.fixture(scope="module")
def cog():
    """Its mask, and logits that miss its teeth and lie 3 pixels too far out."""
    return depth(*SHAPE[1:], teeth=5) > 0, ((depth(224, 224, teeth=0) + 3) / 4).clip(-10, 10)[None]


def photograph(truth, inside, noise):
    pixels = np.where(truth[..., None], inside, (120, 120, 120))
    return (pixels + np.random.default_rng(0).integers(-noise, noise + 1, pixels.shape)).astype(np.uint8)


@pytest.mark.parametrize("inside", [(40, 40, 40), (200, 200, 200), (160, 80, 120)], ids=["dark", "light", "hue"])
def test_an_outline_moves_onto_a_clear_edge(cog, inside):
    truth, logits = cog
    pixels = photograph(truth, inside, 8)
    plain, followed = restore_mask(logits, SHAPE)[0], restore_mask(logits, SHAPE, pixels=pixels)[0]
    assert (followed != truth).sum() < 0.2 * (plain != truth).sum()
    assert np.array_equal(restore_probabilities(logits, SHAPE, pixels)[0, 0] > 0.5, followed)


def test_with_no_clear_edge_the_outline_stays(cog):
    truth, logits = cog
    followed = restore_mask(logits, SHAPE, pixels=photograph(truth, (124, 124, 124), 40))
    assert np.array_equal(followed, restore_mask(logits, SHAPE))


def test_a_spot_of_the_objects_colour_is_not_added_nor_a_glint_cut_out(cog):
    truth, logits = cog
    marked = truth.copy()
    marked[690:710, 1590:1610], marked[690:710, 1480:1500] = True, False
    followed = restore_mask(logits, SHAPE, pixels=photograph(marked, (40, 40, 40), 8))[0]
    assert ndimage.label(followed)[1] == 1 and followed[690:710, 1480:1500].all()


@pytest.mark.parametrize("shape", [(1, 301, 217), (1, 90, 120), (1, 23, 31)])
@pytest.mark.parametrize("band", [7, 1024])
def test_restoring_in_blocks_equals_resizing_the_whole(shape, band, monkeypatch):
    monkeypatch.setattr(restore, "BAND", band)
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(60, 50)), 2).astype(np.float32)
    logits = 4 * field / field.std() - 3
    whole = np.asarray(Image.fromarray(logits).resize(shape[:0:-1], Image.Resampling.BILINEAR))
    decided = abs(whole) > 1e-3
    assert np.array_equal(restore_mask(logits[None], shape)[0][decided], whole[decided] > 0)
    if band == 7 and shape[1] > 60:  # and so does following the edges, block by block, of a picture that has none
        followed = restore_mask(logits[None], shape, pixels=np.zeros((*shape[1:], 3), np.uint8))
        assert np.array_equal(followed[0][decided], whole[decided] > 0)
