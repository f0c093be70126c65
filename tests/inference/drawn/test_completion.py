"""The walk and the reading of a drawing, on an encoder that sees only grey levels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_fss.inference.drawn.completion import complete
from monai_fss.inference.drawn.drawing import EMPTY
from monai_fss.networks.segnet import FewShotSegNet
from tests.encoders import ColourEncoder
from tests.inference.drawn.phantoms import SHAPE, ball, drawing_of, only
from tests.masks import dice

BALL = ball()
NETWORK = FewShotSegNet(ColourEncoder()).eval()


def completed(labels, drawn, **options):
    return complete(NETWORK, drawing_of(labels, drawn, **options)).mask


@pytest.mark.parametrize(
    "slices",
    [{0: [10]}, {0: [7, 10, 13]}, {0: [9, 10, 11]}, {1: [20]}, {2: [13, 18, 23]}, {0: [10], 1: [20], 2: [18]}],
    ids=str,
)
def test_any_slices_become_the_object_and_stay_as_they_were_drawn(slices):
    rough = BALL & (np.indices(SHAPE)[2] > 8)  # not quite the edge that the image has
    drawn = np.any([only(rough, *indices, axis=axis) for axis, indices in slices.items()], axis=0)
    assert drawing_of(BALL, drawn).slices == {1: slices}
    mask = completed(BALL, drawn) > 0
    assert dice(mask, BALL) > 0.9 and not mask[~ball(radius=15)].any()
    for axis, indices in slices.items():
        assert np.array_equal(mask.take(indices, axis), rough.take(indices, axis))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 2), st.sets(st.integers(-3, 3), min_size=1, max_size=4))
def test_slices_are_found_and_taken_for_part_of_an_object(axis, offsets):
    whole = ball((16, 20, 18), 13, (32, 44, 56), (1, 1, 1))
    indices = sorted((16, 20, 18)[axis] + offset for offset in offsets)
    drawing = drawing_of(whole, only(whole, *indices, axis=axis), (1, 1, 1))
    assert drawing.slices == {1: {axis: indices}} and drawing.is_partial()


@pytest.mark.parametrize(
    "whole",
    [BALL, ball(radius=3), ball((0, 20, 18)), ball(spacing=(7, 1, 1)), np.broadcast_to(BALL[10], SHAPE)],
    ids=["ball", "small", "cut by the volume's end", "in three thick slices", "in every slice"],
)
def test_a_whole_object_is_not_taken_for_part_of_one(whole):
    spacing = (7, 1, 1) if whole.any((1, 2)).sum() == 3 and whole.sum() > 200 else (2, 1, 1)
    assert not drawing_of(whole, whole, spacing).is_partial()


def test_each_label_has_its_own_slices():
    labels = BALL + 2 * ball((9, 24, 41), 10)
    drawn = only(labels == 1, 8) + 2 * only(labels == 2, 24, axis=1)
    mask = completed(labels, drawn)
    assert min(dice(mask == value, labels == value) for value in (1, 2)) > 0.9
    assert (mask[8] == 2).any() and (mask[:, 24] == 1).any()
    assert np.array_equal(mask[drawn > 0], drawn[drawn > 0])


def test_an_object_ends_though_another_like_it_follows():
    shape = (32, 44, 56)
    first, second = ball((7, 20, 18), shape=shape), ball((23, 20, 18), shape=shape)
    assert not completed(first | second, only(first, 7))[14:].any()
    both = completed(first | second, only(first | second, 7, 23)) > 0
    assert dice(both, first | second) > 0.9 and not both[14:17].any()


@pytest.mark.parametrize("mark", [np.s_[13, 2, 3:9], np.s_[13]], ids=["a stroke", "filled"])
def test_an_empty_slice_ends_the_object(mark):
    tube = np.broadcast_to(BALL[10], SHAPE)
    drawn = only(tube, 5).astype(np.uint16)
    assert completed(tube, drawn).any((1, 2)).all()
    drawn[mark] = EMPTY
    assert completed(tube, drawn).any((1, 2)).tolist() == [index < 13 for index in range(len(tube))]


def test_a_cine_is_followed_out_of_its_first_window():
    moving = np.stack([ball((0, 24, 12 + 2 * frame), 8, (1, 48, 96))[0] for frame in range(36)])
    mask = completed(moving, only(moving, 0), spacing=(0, 1, 1))
    assert min(dice(*pair) for pair in zip(mask > 0, moving, strict=True)) > 0.85


def test_thin_slices_cost_no_more_than_thick_ones():
    spacing, before = (0.1, 1, 1), NETWORK.encoder.encoded
    thin = ball((130, 20, 18), shape=(260, 44, 56), spacing=spacing)
    assert dice(completed(thin, only(thin, 130), spacing=spacing) > 0, thin) > 0.9
    assert NETWORK.encoder.encoded - before < 60
