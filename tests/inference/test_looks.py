"""Close views, with a stand-in for the network that reports what is bright in its view."""

import numpy as np
import pytest
import torch

from monai_fss.inference.looks import CLOSE, PICTURE_LOOKS, SKIN_LOOKS, SLICE_LOOKS, Look, look_again
from monai_fss.networks.head import Prediction
from monai_fss.networks.views import to_input_size
from tests.masks import dice


def ellipse(shape, row, column, radius):
    """Its centre and its radius are shares of the sides."""
    rows, columns = ((np.arange(length) + 0.5) / length for length in shape)
    return torch.from_numpy(np.hypot(rows[:, None] - row, (columns - column) / 0.7) < radius)


def what_is_bright(views, presence=5.0):
    each = torch.ones(len(views), 1)
    return Prediction(10 * views[:, :1] - 5, presence * each, each, each[:, 0])


def looked_at(masks, looks, presence=5.0):
    """Return the prediction at 448 pixels, and the views that were taken after the first."""
    images, views = [255 * mask.byte().expand(3, -1, -1) for mask in masks], []
    first = what_is_bright(torch.cat([to_input_size(image[None] / 255) for image in images]), presence)
    return look_again(lambda batch: views.extend(batch) or what_is_bright(batch), images, first, looks, 448), views


@pytest.mark.parametrize(
    "looks", [(CLOSE,), SLICE_LOOKS, PICTURE_LOOKS, SKIN_LOOKS], ids=["close", "slice", "picture", "skin"]
)
@pytest.mark.parametrize(("shape", "place"), [((900, 1300), (0.3, 0.7)), ((1100, 500), (0.93, 0.06))])
def test_each_view_is_put_back_where_it_was_taken(looks, shape, place):
    prediction, views = looked_at([ellipse(shape, *place, 0.06)], looks)
    found, truth = prediction.outline[0, 0] > 0, ellipse((448, 448), *place, 0.06)
    assert len(views) == len(looks) and dice(found, truth) > 0.98
    assert (found.nonzero().float().mean(0) - truth.nonzero().float().mean(0)).abs().max() < 0.2
    assert prediction.presence.item() == pytest.approx(5) and prediction.quality.item() == pytest.approx(1)


def test_only_a_small_object_gets_a_close_view_which_is_about_twice_as_high():
    masks = [ellipse((600, 800), 0.4, 0.6, radius) for radius in (0.3, 0.05, 0)]
    prediction, (view,) = looked_at(masks, [CLOSE])
    assert (view[0] > 0.5).any(1).float().mean() == pytest.approx(1 / CLOSE.margin, abs=0.04)
    assert torch.equal(prediction.outline[::2], looked_at(masks, [])[0].outline[::2])


def test_a_close_view_shows_detail_that_the_first_lacks():
    mask = ellipse((1792, 1792), 0.5, 0.4, 0.05)
    mask[:, 716:720] = False  # a slit one pixel of the answer wide
    first, closer = (looked_at([mask], looks)[0].outline[0, 0, 224, 179] for looks in ([], [CLOSE]))
    assert closer < 0 < first


def test_what_is_surely_absent_is_not_looked_at():
    assert not looked_at([ellipse((600, 800), 0.4, 0.6, 0.05)], [CLOSE], presence=-9.0)[1]


def test_a_mirrored_view_that_finds_the_twin_object_is_ignored():
    def on_the_left(views):
        return what_is_bright(views * (torch.arange(224) < 112))

    twins = 255 * (ellipse((448, 448), 0.5, 0.3, 0.25) | ellipse((448, 448), 0.5, 0.7, 0.25)).byte()[None]
    first = on_the_left(to_input_size(twins[None] / 255))
    found = look_again(on_the_left, [twins], first, [Look(3.0, weight=5.0, mirrored=True)], 448).outline[0, 0] > 0
    assert dice(found, ellipse((448, 448), 0.5, 0.3, 0.25)) > 0.98
